import base64
import json

import pytest

from lab.waiting import until
from tests.rolling.surges import (
    SURGE,
    apart,
    fewest_ready,
    path,
    restarts,
    until_as_it_began,
    until_detached,
    until_surging,
)
from tests.stories import draining_worker, errors, timeline, until_held, until_idle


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
    assert [restarts(served, app) for app in apps] == [0, 0, 0, 0]
    assert [fewest_ready(served, app) for app in apps] == [1, 1, 0, 1]
    until_as_it_began(served, "opted", 1)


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
    assert [fewest_ready(served, app) for app in ("strict", "declines")] == [2, 0]


def test_two_nodes_and_a_killed_worker_replace_each_pod_once_and_the_deployment_never_goes_down(site):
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
    assert (len(site.records("web")), fewest_ready(site, "web")) == (4, 2)
    until_as_it_began(site, "web", 2)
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
    until_as_it_began(served, "web", 1)
    assert served.records("web")[0].sigterm >= served.cloud.actions(instance.id)[0].started + 2


def test_a_deployment_whose_pod_comes_back_to_the_node_is_surged_only_once(served):
    group = served.group(2)
    instance = group.instances[0]
    served.deployment("pinned", 1, group, annotations=SURGE, spec={"nodeName": served.node_name(instance)})

    served.cloud.terminate(instance.id)

    served.result(instance)
    assert "its replacement came to the same node" in timeline(served.status(instance))
    assert restarts(served, "pinned") == 0


def test_replicas_that_cannot_share_a_node_get_by_with_one_spare_node(served):
    group = served.group(3)
    served.deployment("web", 2, group, start=1, annotations=SURGE, spec=apart("web"))
    served.budget("web", min_available="100%")
    instance = next(each for each in group.instances if served.pods("web", on=each))

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    until_as_it_began(served, "web", 2)
    assert (len(served.records("web")), fewest_ready(served, "web")) == (3, 2)


@pytest.mark.policy(surgeTimeout=60)
def test_an_affinity_that_the_old_pod_itself_blocks_ends_the_wait_early(served):
    group = served.group(2)
    served.deployment("web", 1, group, annotations=SURGE, spec=apart("web", "lab/group"))
    instance = next(each for each in group.instances if served.pods("web", on=each))

    served.cloud.terminate(instance.id)

    assert served.result(instance, 30)["result"] == "drained"
    assert "its affinity leaves no place while the old pod runs" in timeline(served.status(instance))
    until_as_it_began(served, "web", 1)


@pytest.mark.policy(surgeTimeout=60)
def test_a_full_quota_ends_the_wait_early_and_the_budget_still_lets_the_pod_go(served):
    group = served.group(2)
    instance = group.instances[0]
    served.deployment("web", 1, group, on=instance, annotations=SURGE)
    served.budget("web", max_unavailable=1)
    quotas, full = f"/api/v1/namespaces/{served.namespace}/resourcequotas", {"pods": "1"}
    served.kube.create(quotas, {"metadata": {"name": "pods"}, "spec": {"hard": full}})
    # The lab has no quota controller to count the pods.
    served.kube.patch(f"{quotas}/pods/status", {"status": {"hard": full, "used": full}})

    served.cloud.terminate(instance.id)

    assert served.result(instance, 30)["result"] == "drained"
    assert "exceeded quota" in timeline(served.status(instance))
    assert served.records("web")[0].evicted
    assert restarts(served, "web") == 0


def test_a_hold_and_an_abort_each_hand_the_pod_back_and_leave_no_pending_one(served):
    group = served.group(1)
    group.retain_on_abandon = True
    instance = group.instances[0]
    served.deployment("web", 1, group, annotations=SURGE)
    (before,) = served.pods("web")
    served.cloud.terminate(instance.id)

    for signal in ("hold", "abort"):
        until_detached(served, "web")
        served.signal(instance, signal)

        (after,) = until_as_it_began(served, "web", 1)
        for field in ("uid", "labels", "annotations"):
            assert after["metadata"][field] == before["metadata"][field]
        if signal == "hold":
            until_held(served, instance)
            served.signal(instance, "resume")


def test_a_scale_down_or_a_deletion_during_the_surge_removes_the_old_pod_without_force(served):
    group = served.group(1)
    instance = group.instances[0]
    for app in ("scaled", "deleted"):
        served.deployment(app, 1, group, annotations=SURGE)
        served.budget(app, min_available=1)
    served.cloud.terminate(instance.id)
    for app in ("scaled", "deleted"):
        until_detached(served, app)

    served.kube.patch(path(served, "scaled"), {"spec": {"replicas": 0}})
    served.kube.delete(path(served, "deleted"))

    assert served.result(instance, 30)["result"] == "drained"
    until(lambda: not served.pods(), "every pod to go")


def test_a_rollout_during_the_surge_keeps_the_old_pod_until_a_new_one_is_ready(served):
    group = served.group(1)
    instance = group.instances[0]
    served.deployment("web", 1, group, annotations=SURGE)
    served.cloud.terminate(instance.id)
    until_detached(served, "web")

    change = {"revisionHistoryLimit": 0, "template": {"metadata": {"labels": {"release": "2"}}}}
    served.kube.patch(path(served, "web"), {"spec": change})
    served.cloud.add_instance(group.name)

    assert served.result(instance)["result"] == "drained"
    until(lambda: [p["metadata"]["labels"].get("release") for p in served.pods()] == ["2"], "the rollout")
    assert fewest_ready(served, "web") >= 1


def test_admission_that_denies_or_rewrites_the_change_to_the_pod_falls_back_to_a_restart(served):
    group = served.group(2)
    instance = group.instances[0]
    for app in ("denied", "rewritten"):
        served.deployment(app, 1, group, on=instance, annotations=SURGE, start=2)

    def answer(request):
        if request.name.startswith("denied"):
            return "deny"
        labels = {
            "op": "replace",
            "path": "/metadata/labels",
            "value": request.old_object["metadata"]["labels"],
        }
        patch = base64.b64encode(json.dumps([labels]).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch}

    with served.webhook(answer, resource="pods", operations=("UPDATE",), code=404, message="change freeze"):
        served.cloud.terminate(instance.id)
        assert served.result(instance)["result"] == "drained"

    said = timeline(served.status(instance))
    assert "guard.example.com" in said and "change freeze" in said and "rewrote the request" in said
    for app in ("denied", "rewritten"):
        assert fewest_ready(served, app) == 1
        until(lambda: len(served.pods(app)) == 1, "one replica to remain")  # noqa: B023


def test_deployments_that_cannot_be_listed_hold_up_no_other_pod_and_their_own_only_for_a_while(make_site):
    site = make_site(intercept=True)
    site.kubernetes_fault("GET", "/deployments", times=None)
    site.worker("--sweep-interval", "0", "--surge-timeout", "2")
    group = site.group(1)
    instance = group.instances[0]
    site.deployment("web", 1, group)
    site.pod("bare", on=instance)

    site.cloud.terminate(instance.id)

    assert site.result(instance)["result"] == "drained"
    assert site.records("bare")[0].sigterm < site.records("web")[0].sigterm
    assert "it cannot be read" in timeline(site.status(instance))


def test_a_change_that_hangs_in_admission_holds_up_no_other_pod_and_is_undone_if_it_lands_late(served):
    group = served.group(1)
    instance = group.instances[0]
    served.deployment("web", 1, group, annotations=SURGE)

    with served.webhook("hang", resource="pods", operations=("UPDATE",), timeout=30) as hook:
        served.cloud.terminate(instance.id)
        until(lambda: hook.requests, "the change to the pod")
        served.pod("late", on=instance, wait=False)
        until(lambda: not served.pods("late"), "the other pod to go", 20)
        served.signal(instance, "hold")
        until_idle(served, instance)
        hook.behaviour = "allow"
        until(lambda: len(hook.requests) > 1, "the undo")

    until_as_it_began(served, "web", 1)
    served.signal(instance, "abort")
