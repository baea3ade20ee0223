"""The lab's cluster behaves as the product's tests assume."""

import pytest

from lab.kube import KubeError, is_ready
from lab.waiting import until
from tests.lab.pod_requests import evict, pod_path


def test_a_budget_refuses_until_the_replacement_is_ready_elsewhere(site):
    group = site.group(2)
    terminating, other = group.instances
    site.deployment("web", 3, group, on=terminating, stop=1)
    site.budget("web", max_unavailable=1)
    first, second, _ = site.records("web", on=terminating)
    assert site.kube.kubectl("cordon", site.node_name(other)).returncode == 0
    assert site.kube.kubectl("cordon", site.node_name(terminating)).returncode == 0

    evict(site, first.name)
    with pytest.raises(KubeError, match="429"):
        evict(site, second.name)
    site.kube.kubectl("uncordon", site.node_name(other))

    until(lambda: any(map(is_ready, site.pods("web", on=other))), "the replacement")
    until(lambda: site.kube.get(pod_path(site, first.name)) is None, "the evicted pod to go")
    assert (first.evicted, first.killed, first.grace) == (True, False, 30)
    assert 1 <= first.stopped - first.sigterm < 30
    assert not second.evicted


def test_a_shorter_grace_cuts_a_slow_stop_short(site):
    [instance] = site.group().instances
    site.pod("slow", on=instance, stop=600, grace=600)
    [record] = site.records("slow")

    site.kube.delete(pod_path(site, "slow"))
    until(lambda: not is_ready(site.pods("slow")[0]), "the pod to turn unready")
    site.kube.delete(pod_path(site, "slow"), gracePeriodSeconds=1)

    until(lambda: not site.pods("slow"), "the pod to go")
    assert (record.grace, record.evicted) == (1, False)


def test_pods_can_finish_crash_and_belong_to_any_controller(site):
    group = site.group(2)
    site.pod("job", on=group.instances[0], annotations={"lab/run-seconds": "0.2"})
    crashing = site.pod("crashing", on=group.instances[0], annotations={"lab/crash-loop": "true"})
    site.daemonset("logs", group)
    site.statefulset("db", 2, group, on=group.instances[1])

    until(lambda: site.pods("job")[0]["status"]["phase"] == "Succeeded", "the job to finish")
    assert crashing["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert not is_ready(crashing)
    assert sorted(r.labels["app"] for r in site.records(on=group.instances[1])) == ["db", "db", "logs"]


def test_a_dead_kubelet_stops_no_pod_until_it_is_revived(site, lab):
    [instance] = site.group().instances
    site.pod("app", on=instance)
    [record] = site.records("app")

    lab.kubelets.kill(site.node_name(instance))
    site.kube.delete(pod_path(site, "app"))
    until(lambda: record.deleted and not is_ready(site.pods("app")[0]), "the pod to turn unready")
    assert site.node(instance)["status"]["conditions"][0]["status"] == "Unknown"
    assert record.sigterm is None

    lab.kubelets.revive(site.node_name(instance))
    until(lambda: not site.pods("app"), "the pod to go")
    assert is_ready(site.node(instance))


def test_an_instance_that_stops_kills_its_pods_and_leaves_its_node(site):
    [instance] = site.group(hook=False).instances
    site.pod("app", on=instance)

    site.cloud.terminate(instance.id)

    until(lambda: not is_ready(site.node(instance)), "the node to be lost")
    assert site.node(instance)["spec"]["providerID"] == instance.provider_id
    assert [(r.killed, r.sigterm) for r in site.records("app")] == [(True, None)]


def test_a_site_leaves_nothing_behind(lab):
    with lab.site() as site:
        group = site.group()
        [instance] = group.instances
        site.deployment("web", 2, group, stop=600)
        site.pod("kept", on=instance, metadata={"finalizers": ["lab/keep"]})
        site.run(site.client.start_workflow("Any", id=f"terminate-{instance.id}", task_queue="nobody"))
        until(lambda: site.runs(instance), "the run to be listed")

    assert site.pods() == []
    assert site.node(instance) is None
    assert site.describe(instance).status.name == "TERMINATED"
