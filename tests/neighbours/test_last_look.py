"""Other actors change a node after its drain, or replace its Node."""

import pytest

from lab.waiting import until
from tests.stories import (
    action,
    blocked_drain,
    errors,
    is_cordoned,
    scale_out,
    timeline,
    unblock,
    until_noted,
    until_status,
    until_step,
)


def test_pods_that_land_while_a_balancer_drains_are_evicted_before_the_release(served, balancer):
    group = served.group(2)
    instance = group.instances[0]
    balancer(group.instances, delay=8)
    served.cloud.terminate(instance.id)
    until_step(served, instance, "balancers")

    with served.uncordoner(instance, pods=4):
        assert served.result(instance)["result"] == "drained"

    records = served.records("landed")
    assert [(record.evicted, record.killed) for record in records] == [(True, False)] * 4
    assert action(served, instance).ended > max(record.stopped for record in records)


def test_a_pod_that_lands_while_aws_refuses_the_completion_is_evicted_first(served):
    instance = served.group(1).instances[0]

    with served.cloud.fault("down", served.access_key, "CompleteLifecycleAction"):
        served.cloud.terminate(instance.id)
        until_step(served, instance, "complete")
        served.pod("late", on=instance, wait=False)
        until(lambda: any(record.evicted for record in served.records("late")), "the pod to be evicted")

    assert served.result(instance)["result"] == "drained"
    assert "pods are on the node again" in timeline(served.status(instance))


def test_a_pod_that_lands_between_a_spot_drain_and_the_reclaim_gets_its_sigterm(broadcast):
    instance = broadcast.group(1, hook=False).instances[0]
    broadcast.cloud.spot_notice(instance.id)
    until_step(broadcast, instance, "delete-node")

    with broadcast.uncordoner(instance, pods=1):
        until(lambda: any(record.evicted for record in broadcast.records("landed")), "the pod to be evicted")

    until(lambda: is_cordoned(broadcast, instance), "the cordon to return")


def test_a_controller_that_always_uncordons_does_not_keep_the_instance(served):
    instance = served.group(1).instances[0]
    served.pod("app", on=instance, stop=2)

    with served.uncordoner(instance, times=None):
        served.cloud.terminate(instance.id)
        assert served.result(instance)["result"] == "drained"

    assert action(served, instance).outcome == "CONTINUE"


@pytest.mark.parametrize("name", [None, "renamed"])
def test_a_node_that_registers_again_in_mid_drain_is_cordoned_and_drained_too(served, name):
    instance = blocked_drain(served)

    served.lab.kubelets.register_again(served.node_name(instance), name=name and f"{served.name}-{name}")

    until(lambda: is_cordoned(served, instance), "the new Node to be cordoned")
    unblock(served)
    served.result(instance)
    assert action(served, instance).outcome == "CONTINUE"


def test_a_new_instance_that_takes_the_nodes_name_during_an_outage_is_untouched(site):
    site.worker("--sweep-interval", "0", "--node-join-wait", "0")
    instance = blocked_drain(site)

    with site.outage("kubernetes"):
        successor = site.namesake(instance)
        site.pod("innocent", on=successor)

    assert site.result(instance)["result"] == "no node"
    assert site.records("innocent")[0].sigterm is None
    assert not is_cordoned(site, successor) and site.node(successor)
    assert errors(site) == []


def test_the_last_look_makes_no_request_when_nothing_has_changed(make_site):
    site = make_site(intercept=True)
    site.worker("--sweep-interval", "0")
    instance = site.group(1).instances[0]
    site.pod("app", on=instance)

    with site.cloud.fault("down", site.access_key, "CompleteLifecycleAction"):
        site.cloud.terminate(instance.id)
        until_status(site, instance, lambda status: status["step"] == "complete", "the drain to end")
        drained = len(site.requests)
        until_noted(site, instance, "complete keeps failing")  # Each of those attempts has taken a last look.
        reads = [r for r in site.requests[drained:] if r.method == "GET" and r.query != "limit=1"]

    assert [read.path for read in reads if "watch=true" not in read.query] == []
    assert site.result(instance)["result"] == "drained"


def test_without_temporal_the_lifeline_drains_a_node_that_it_may_not_cordon_and_keeps_it_empty(site):
    site.cloud.route_events(site.queue)
    site.worker("--sweep-interval", "0")
    instance = site.group(1, hook=False).instances[0]
    site.pod("app", on=instance)

    with site.outage("temporal"), site.webhook("deny", resource="nodes", operations=("UPDATE",)):
        site.cloud.spot_notice(instance.id)
        until(lambda: site.records("app")[0].stopped, "the pod to stop")
        site.pod("late", on=instance, wait=False)
        until(lambda: any(record.evicted for record in site.records("late")), "the late pod to be evicted")

    assert site.records("app")[0].evicted


def test_a_launch_whose_node_stops_being_ready_before_the_completion_waits_for_it_again(served):
    group = served.group(0)
    served.lab.kubelets.startup_taints[group.name] = {"node.cilium.io/agent-not-ready": None}
    instance = scale_out(served, group)
    launch, kubelets = f"launch-{instance.id}", served.lab.kubelets
    until_step(served, launch, "ready")
    with served.cloud.fault("down", served.access_key, "CompleteLifecycleAction"):
        until(lambda: served.node(instance), "its Node")
        kubelets.remove_taint(served.node_name(instance), "node.cilium.io/agent-not-ready")
        until_step(served, launch, "complete")

        kubelets.hang(served.node_name(instance))
        until_noted(served, launch, "the Node is no longer ready")

    assert action(served, instance).outcome is None
    kubelets.revive(served.node_name(instance))
    assert served.result(launch)["result"] == "launched"
