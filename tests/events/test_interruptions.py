import json

import pytest

from lab.waiting import until
from tests.stories import (
    action,
    blocked_drain,
    blocked_node,
    is_cordoned,
    metric,
    outcomes,
    pending,
    timeline,
    unblock,
    until_blocked,
    until_queue_is_empty,
    until_released,
    until_step,
)


@pytest.mark.parametrize("notice", ["spot_notice", "reservation_notice"])
def test_a_blocked_pod_gets_sigterm_its_grace_before_the_reclaim(broadcast, notice):
    instance = blocked_node(broadcast, grace=4, hook=False)

    reclaim = getattr(broadcast.cloud, notice)(instance.id, seconds_left=16)

    until(lambda: broadcast.records("stuck")[0].stopped, "the pod to stop")
    record = broadcast.records("stuck")[0]
    assert record.sigterm >= reclaim - 4 - 5  # Its grace, and the time for its volumes.
    assert (record.evicted, record.killed) == (False, False)
    assert 1 <= record.grace <= 4


@pytest.mark.policy(maxDrainConcurrency=1)
def test_a_spot_notice_passes_the_queue_and_its_hook_joins_the_same_run(broadcast):
    group = broadcast.group(3)
    first, spot, _ = group.instances
    for app, instance in {"stuck": first, "slow": spot}.items():
        broadcast.deployment(app, 1, group, on=instance)
        broadcast.budget(app, max_unavailable=0)
    broadcast.cloud.terminate(first.id)
    until_blocked(broadcast, first)

    broadcast.cloud.spot_notice(spot.id)
    assert until_blocked(broadcast, spot)["step"] == "drain"
    broadcast.cloud.terminate(spot.id)
    until(lambda: action(broadcast, spot).heartbeats, "the hook to be heartbeated")
    unblock(broadcast, "slow")

    assert broadcast.result(spot)["result"] == "drained"
    assert [notice["title"] for notice in broadcast.status(spot)["notices"]] == [
        "spot notice",
        "hook lifecycle-manager",
    ]
    assert (action(broadcast, spot).outcome, action(broadcast, first).outcome) == ("CONTINUE", None)
    unblock(broadcast)
    until_released(broadcast, first)


def test_a_spot_instance_that_will_stop_keeps_its_node(broadcast):
    instance = broadcast.group(1, hook=False).instances[0]
    broadcast.pod("app", on=instance)

    broadcast.cloud.spot_notice(instance.id, action="stop")

    assert broadcast.result(instance)["result"] == "drained"
    assert broadcast.records("app")[0].evicted
    assert is_cordoned(broadcast, instance)


def test_an_instance_that_is_gone_ends_the_waiting(broadcast):
    instance = blocked_drain(broadcast)

    broadcast.cloud.client("ec2").terminate_instances(InstanceIds=[instance.id])

    assert until_released(broadcast, instance).outcome == "CONTINUE"
    broadcast.result(instance)
    assert "the instance is off" in timeline(broadcast.status(instance))
    assert broadcast.node(instance) is None


def test_recommendations_by_default_and_other_clusters_warnings_are_left_alone(broadcast):
    instance, stranger = broadcast.group(1).instances[0], "i-0123456789abcdef0"
    until_queue_is_empty(broadcast)
    before = metric(broadcast.started_workers, "messages_total", outcome="not_ours")

    broadcast.cloud.rebalance_notice(instance.id)
    broadcast.cloud.spot_notice(stranger)

    until(
        lambda: metric(broadcast.started_workers, "messages_total", outcome="not_ours") == before + 2,
        "both to be counted",
    )
    assert (broadcast.describe(instance), broadcast.describe(stranger)) == (None, None)


@pytest.mark.policy(rebalanceDrain=6)
def test_a_recommendation_that_nothing_follows_is_drained_and_then_undone(broadcast, balancer):
    group = broadcast.group(2)
    instance = group.instances[0]
    targets = balancer(group.instances, delay=0)
    broadcast.pod("app", on=instance)

    broadcast.cloud.rebalance_notice(instance.id)

    broadcast.result(instance)
    assert broadcast.records("app")[0].evicted
    assert not is_cordoned(broadcast, instance)
    assert broadcast.cloud.calls_to("DeregisterTargets")[-1].params["TargetGroupArn"] == targets
    assert broadcast.cloud.targets(targets)[instance.id, 80] == "healthy"


@pytest.mark.policy(rebalanceDrain=5, drainTimeout=1, drainRetries=1)
def test_a_recommendation_overrides_no_budget(broadcast):
    instance = blocked_node(broadcast)

    broadcast.cloud.rebalance_notice(instance.id)

    assert broadcast.result(instance)["result"] == "timed out"
    assert broadcast.records("stuck")[0].sigterm is None
    assert not is_cordoned(broadcast, instance)


@pytest.mark.policy(rebalanceDrain="1h")
def test_a_termination_that_follows_a_recommendation_finds_the_node_drained(broadcast):
    instance = broadcast.group(2).instances[0]
    broadcast.pod("app", on=instance)
    broadcast.cloud.rebalance_notice(instance.id)
    until_step(broadcast, instance, "stand-by")

    broadcast.cloud.terminate(instance.id)

    assert broadcast.result(instance)["result"] == "drained"
    assert outcomes(broadcast, instance) == {"lifecycle-manager": "CONTINUE"}
    assert broadcast.node(instance) is None


def test_a_spot_drain_does_not_wait_for_ec2(broadcast):
    instance = broadcast.group(1, hook=False).instances[0]
    broadcast.pod("app", on=instance)

    with broadcast.cloud.fault("down", broadcast.access_key, "DescribeInstances"):
        broadcast.cloud.spot_notice(instance.id)
        until(lambda: broadcast.records("app")[0].evicted, "the pod to be evicted")


@pytest.mark.policy(
    rebalanceDrain="1h", drainTimeout=1, drainRetries=1, maxTerminationGracePeriod=9, maxTimeToProcess=18
)
def test_a_recommendation_does_not_use_up_the_time_limit_of_the_termination_that_follows(broadcast):
    instance = blocked_node(broadcast, stop=8)
    broadcast.cloud.rebalance_notice(instance.id)
    until_blocked(broadcast, instance)
    until(lambda: spent_work(broadcast, instance) > 11, "time to pass")

    broadcast.cloud.terminate(instance.id)

    assert broadcast.result(instance)["result"] == "forced"


def spent_work(site, instance):
    beats = pending(site, instance, "drain").heartbeat_details.payloads
    return json.loads(beats[0].data)["work"] if beats else 0
