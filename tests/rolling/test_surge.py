import math

import pytest

from lab.kube import KubeError
from lab.waiting import until
from tests.stories import draining_worker, errors, timeline, until_status

SURGE = {"lifecycle-manager/surge": "true"}


def path(site, name):
    return f"/apis/apps/v1/namespaces/{site.namespace}/deployments/{name}"


def restarts(site, name):
    sets = site.kube.list(
        f"/apis/apps/v1/namespaces/{site.namespace}/replicasets", labelSelector=f"app={name}"
    )
    return len(sets) - 1


def fewest_ready(site, app):
    """Return the fewest pods that were ready at any moment when one of the app's pods was told to stop."""
    records = site.records(app)
    return min(
        sum((other.ready or math.inf) <= gone.sigterm < (other.sigterm or math.inf) for other in records)
        for gone in records
        if gone.sigterm
    )


def until_surging(site, instance):
    return until_status(
        site, instance, lambda status: any(pod["state"] == "surging" for pod in status["pods"]), "a surge"
    )


def test_only_a_deployment_that_opts_in_and_would_go_down_gets_its_replacement_first(served):
    group = served.group(2)
    instance, other = group.instances
    served.deployment("opted", 1, group, on=instance, start=1, annotations=SURGE)
    served.deployment("by-pod", 1, group, on=instance, start=1, pod_annotations=SURGE)
    served.deployment("plain", 1, group, on=instance, start=1)
    served.deployment("spread", 1, group, on=instance, annotations=SURGE)
    served.pod("spread-too", on=other, labels={"app": "spread"})

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    apps = ("opted", "by-pod", "plain", "spread")
    assert [restarts(served, app) for app in apps] == [1, 1, 0, 0]
    assert [fewest_ready(served, app) for app in apps] == [1, 1, 0, 1]
    assert served.kube.get(path(served, "opted"))["spec"]["replicas"] == 1


@pytest.mark.policy(surgeAll=True)
def test_by_policy_a_budget_that_never_allows_is_got_past_without_force(served):
    group = served.group(2)
    instance, other = group.instances
    served.deployment("strict", 1, group, on=instance, start=1)
    served.pod("strict-too", on=other, labels={"app": "strict"})
    served.budget("strict", min_available=2)
    served.deployment("declines", 1, group, on=instance, annotations={"lifecycle-manager/surge": "false"})

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    assert (fewest_ready(served, "strict"), restarts(served, "declines")) == (2, 0)


def test_two_nodes_and_a_killed_worker_restart_a_deployment_once_and_it_never_goes_down(site):
    site.workers(2, "--sweep-interval", "0")
    group = site.group(2)
    terminating = group.instances
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    spec = {"topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": {"app": "web"}}}]}
    site.deployment("web", 2, group, annotations=SURGE, spec=spec)
    site.budget("web", max_unavailable=0)
    assert all(site.pods("web", on=instance) for instance in terminating)

    for instance in terminating:  # With no node left, the new pod stays Pending.
        site.kube.patch(f"/api/v1/nodes/{site.node_name(instance)}", {"spec": {"unschedulable": True}})
    for instance in terminating:
        site.cloud.terminate(instance.id)
    for instance in terminating:
        assert "web is starting its replacement" in until_surging(site, instance)["pods"][0]["reason"]
    draining_worker(site, terminating[0]).kill()
    draining_worker(site, terminating[0])
    site.cloud.add_instance(group.name)

    assert [site.result(instance)["result"] for instance in terminating] == ["drained"] * 2
    assert (restarts(site, "web"), fewest_ready(site, "web")) == (1, 2)
    assert errors(site) == []


def test_where_a_surge_cannot_work_the_status_says_why_and_the_drain_is_ordinary(served):
    group = served.group(2)
    instance = group.instances[0]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    served.kube.create(
        f"/api/v1/namespaces/{served.namespace}/persistentvolumeclaims",
        {"metadata": {"name": "data"}, "spec": claim},
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    # The scheduler would wait for the claim to be bound.
    spec = {"volumes": volumes, "nodeName": served.node_name(instance)}
    served.deployment("volume", 1, group, annotations=SURGE, spec=spec)
    changes = {
        "recreate": {"strategy": {"type": "Recreate", "rollingUpdate": None}},
        "paused": {"paused": True},
    }
    for name, change in changes.items():
        served.deployment(name, 1, group, on=instance, annotations=SURGE)
        served.kube.patch(path(served, name), {"spec": change})

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    said = timeline(served.status(instance))
    for name, why in {
        "volume": "its volume data is ReadWriteOnce",
        "recreate": "its strategy is Recreate",
        "paused": "its rollout is paused",
    }.items():
        assert f"{name} is drained without a surge: {why}" in said
        assert (restarts(served, name), served.records(name)[0].evicted) == (0, True)


@pytest.mark.policy(surgeTimeout=2)
def test_when_the_new_pod_never_gets_ready_the_old_one_is_evicted_after_the_timeout(served):
    group = served.group(1)
    instance = group.instances[0]
    served.deployment("web", 1, group, annotations=SURGE)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    assert "no new pod got Ready in time" in timeline(served.status(instance))
    until(lambda: restarts(served, "web") == 1, "the restart to show")
    assert served.records("web")[0].sigterm >= served.cloud.actions(instance.id)[0].started + 2


def test_a_deployment_whose_pod_comes_back_to_the_node_is_restarted_only_once(served):
    group = served.group(2)
    instance = group.instances[0]
    served.deployment("pinned", 1, group, annotations=SURGE, spec={"nodeName": served.node_name(instance)})

    served.cloud.terminate(instance.id)

    served.result(instance)
    assert "a restart did not move it" in timeline(served.status(instance))
    assert restarts(served, "pinned") == 1


def test_a_restart_that_an_admission_policy_refuses_falls_back_to_eviction(served):
    group = served.group(2)
    instance = group.instances[0]
    served.deployment("frozen", 1, group, on=instance, annotations=SURGE)
    rule = {
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["deployments"],
    }
    here = {"matchLabels": {"kubernetes.io/metadata.name": served.namespace}}
    specs = {
        "policies": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [{"expression": "false", "message": "change freeze"}],
        },
        "policybindings": {"policyName": served.namespace, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        body = {"metadata": {"name": served.namespace}, "spec": spec}
        served.kube.create(f"/apis/admissionregistration.k8s.io/v1/validatingadmission{kind}", body)

    def is_frozen():
        try:
            served.kube.patch(path(served, "frozen") + "?dryRun=All", {"spec": {"minReadySeconds": 1}})
        except KubeError:
            return True

    until(is_frozen, "the policy to apply")
    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    assert "change freeze" in timeline(served.status(instance))
    assert served.records("frozen")[0].evicted
