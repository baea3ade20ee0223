"""What the chart renders, judged by real Helm and the real API server. No pod runs here."""

import json

import pytest
import yaml

from lab.shipped import CHART, rbac_rules
from lab.waiting import until

BASE = {
    "queueName": "hooks",
    "region": "us-east-1",
    "image": {"repository": "example"},
    "temporal": {"address": "127.0.0.1:7233"},
}
OWN_TEMPORAL = {"temporal": {"address": ""}, "temporalServer": {"enabled": True}}
ROLE = "arn:aws:iam::123456789012:role/lifecycle-manager"
TOLERATION = {"key": "system", "operator": "Exists"}
ARM = {"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]}
# Each lands in the worker's pod or container unchanged, under the name beside it.
PASSED_ON = {
    "nodeSelector": ("nodeSelector", {"pool": "system"}),
    "tolerations": ("tolerations", [TOLERATION]),
    "affinity": (
        "affinity",
        {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ARM]}}},
    ),
    "imagePullSecrets": ("imagePullSecrets", [{"name": "registry"}]),
    "extraEnvFrom": ("envFrom", [{"secretRef": {"name": "more"}}]),
}
EVERY_OPTION = {
    **{option: value for option, (_, value) in PASSED_ON.items()},
    "clusterName": "blue",
    "serviceAccount": {"roleArn": ROLE, "annotations": {"team": "platform"}},
    "temporal": {
        "apiKey": {"secretName": "key"},
        "tls": {"clientSecretName": "client", "caSecretName": "ca", "serverName": "temporal.example"},
    },
    "spread": {"nodes": "DoNotSchedule", "zones": "DoNotSchedule"},
    "podLabels": {"team": "platform", "app.kubernetes.io/name": "other"},
    "podAnnotations": {"team": "platform"},
    "serviceMonitor": {"enabled": True},
    "extraArgs": ["--with-deregister=false"],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "more", "configMap": {"name": "more"}}],
    "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
}


@pytest.fixture
def helm(lab, tmp_path):
    def run(*args, values):
        files = [tmp_path / "base.json", tmp_path / "values.json"]
        for file, content in zip(files, (BASE, values), strict=True):
            file.write_text(json.dumps(content))
        return lab.run("helm", *args, str(CHART), *(f"--values={file}" for file in files))

    return run


@pytest.fixture
def render(helm):
    def run(values, namespace="default", name="lifecycle-manager"):
        done = helm("template", name, f"--namespace={namespace}", values=values)
        assert done.returncode == 0, done.stderr
        return [each for each in yaml.safe_load_all(done.stdout) if each]

    return run


@pytest.fixture(scope="module")
def service_monitors(lab):
    """The Prometheus Operator's kind, with no more of a schema than the fields that the chart sets."""
    name, path = (
        "servicemonitors.monitoring.coreos.com",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    )

    def fields(**properties):
        return {"type": "object", "properties": properties}

    text = {"type": "string"}
    spec = fields(
        selector=fields(matchLabels={"type": "object", "additionalProperties": text}),
        endpoints={"type": "array", "items": fields(port=text, path=text, interval=text)},
    )
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": fields(spec=spec)},
    }
    names = {"kind": "ServiceMonitor", "plural": "servicemonitors"}
    definition = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": names,
        "versions": [version],
    }
    lab.kube.create(path, {"metadata": {"name": name}, "spec": definition})
    until(lambda: lab.kube.get("/apis/monitoring.coreos.com/v1/servicemonitors"), "the kind to be served")
    yield
    lab.kube.delete(f"{path}/{name}")


def only(objects, kind):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


def worker_pod(objects):
    return only(objects, "Deployment")["spec"]["template"]


def pod_of(controller):
    template, meta = controller["spec"]["template"], controller["metadata"]
    claims = [claim["metadata"]["name"] for claim in controller["spec"].get("volumeClaimTemplates", [])]
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**template["metadata"], "name": meta["name"], "namespace": meta["namespace"]},
        "spec": {**template["spec"], "volumes": template["spec"]["volumes"] + volumes},
    }


def create(kube, objects, *options):
    strictly = ("--validate=strict", "--warnings-as-errors", *options)
    return kube.kubectl("create", "-f", "-", *strictly, input=yaml.safe_dump_all(objects))


@pytest.mark.usefixtures("service_monitors")
@pytest.mark.parametrize("values", [{}, EVERY_OPTION, OWN_TEMPORAL], ids=["plain", "options", "own-temporal"])
def test_a_restricted_namespace_accepts_every_object_and_pod(site, release, helm, render, values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    objects = render(values, release.namespace, name="a-release-whose-name-is-as-long-as-helm-will-permit-x")
    objects.remove(account := only(objects, "ServiceAccount"))
    assert create(site.kube, [account]).returncode == 0  # A pod is admitted only once its account exists.
    default = f"/api/v1/namespaces/{release.namespace}/serviceaccounts/default"
    until(lambda: site.kube.get(default), "the account of Temporal's pod")
    pods = [pod_of(each) for each in objects if each["kind"] in ("Deployment", "StatefulSet")]

    accepted = create(site.kube, objects + pods, "--dry-run=server")

    assert accepted.returncode == 0, accepted.stderr
    del pods[0]["spec"]["securityContext"]
    assert "violates PodSecurity" in create(site.kube, pods[:1], "--dry-run=server").stderr


def test_options_reach_the_pod(render):
    objects = render(EVERY_OPTION)

    pod = worker_pod(objects)
    [container] = pod["spec"]["containers"]
    for field, value in PASSED_ON.values():
        assert (pod["spec"] | container)[field] == value
    assert "--cluster-name=blue" in container["args"]
    assert container["args"][-1] == "--with-deregister=false"
    assert container["env"][-1] == {"name": "TZ", "value": "UTC"}
    assert container["volumeMounts"][-1]["name"] == pod["spec"]["volumes"][-1]["name"] == "more"
    assert pod["metadata"]["labels"]["team"] == pod["metadata"]["annotations"]["team"] == "platform"
    assert pod["metadata"]["labels"]["app.kubernetes.io/name"] == "lifecycle-manager"
    annotations = only(objects, "ServiceAccount")["metadata"]["annotations"]
    assert annotations == {"eks.amazonaws.com/role-arn": ROLE, "team": "platform"}


def test_the_roles_bind_an_existing_account_to_the_labs_rules(render):
    objects = render({"serviceAccount": {"create": False, "name": "mine"}}, "ops")

    assert "ServiceAccount" not in {each["kind"] for each in objects}
    assert worker_pod(objects)["spec"]["serviceAccountName"] == "mine"
    for kind, key in (("ClusterRole", "cluster"), ("Role", "defaultNamespace")):
        assert only(objects, kind)["rules"] == rbac_rules()[key]
        subjects = only(objects, f"{kind}Binding")["subjects"]
        assert subjects == [{"kind": "ServiceAccount", "name": "mine", "namespace": "ops"}]


def test_a_change_of_config_rolls_the_pods(render):
    before, after = (render({"config": {"drainTimeout": seconds}}) for seconds in (60, 1_000_000))

    assert worker_pod(before) != worker_pod(after)
    [file] = only(after, "ConfigMap")["data"].values()
    assert file == "drainTimeout: 1000000"


def test_its_own_temporal_goes_last_beside_what_the_config_names(render):
    objects = render({**OWN_TEMPORAL, "config": {"evictLast": ["dns"]}}, "ops")

    args = worker_pod(objects)["spec"]["containers"][0]["args"]
    name = only(objects, "StatefulSet")["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/name"]
    assert {f"--evict-last=ops:app.kubernetes.io/name={name}", "--evict-last=dns"} <= set(args)
    assert "--temporal-address=lifecycle-manager-temporal.ops.svc:7233" in args
    assert (
        name
        != only(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"]["app.kubernetes.io/name"]
    )


def test_the_service_monitor_selects_a_port_of_the_service(render):
    objects = render({"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}})

    monitor, service = only(objects, "ServiceMonitor"), only(objects, "Service")
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= worker_pod(objects)["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"queueName": ""}, "queueName"),
        ({"queueName": "arn:aws:sqs:us-east-1:123456789012:hooks"}, "queueName"),
        ({"region": "us-east-1a"}, "region"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": "three"}, "replicas"),
        ({"image": {"repository": ""}}, "repository"),
        ({"config": {"queueName": "other"}}, "queueName"),
        ({"config": {"evict-last": ["dns"]}}, "evict-last"),
        ({"serviceAccount": {"roleArn": "lifecycle-manager"}}, "roleArn"),
        ({"serviceAccount": {"create": False, "roleArn": ROLE}}, "roleArn"),
        ({"temporal": {"address": "http://127.0.0.1:7233"}}, "address"),
        ({"temporal": {"address": ""}}, "temporalServer.enabled"),
        ({"temporalServer": {"enabled": True}}, "temporal.address"),
    ],
)
def test_a_bad_value_is_refused_by_name(helm, values, named):
    done = helm("template", values=values)

    assert done.returncode != 0
    assert named in done.stderr
