import time

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from lab.waiting import until
from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    activities_in,
    blocked_drain,
    blocked_node,
    calls_about,
    errors,
    let_heartbeats_pass,
    metric,
    outcomes,
    scale_out,
    unblock,
    until_queue_is_empty,
    until_released,
    until_status,
    until_step,
)

PATIENCE = ("--drain-timeout", "12", "--drain-retries", "1")


def until_patience_runs_again(site, instance):
    """With an hour added, the patience left shows how much was spent before."""
    site.signal(instance, "extend", "1h")
    return until_status(
        site, instance, lambda s: s["patience_ends"] and s["patience_left"] > 3000, "patience"
    )


@pytest.mark.parametrize("hang", [False, True], ids=["refusing", "silent"])
def test_with_the_api_server_away_instances_are_held_and_then_drained_with_patience_intact(site, hang):
    site.worker(*PATIENCE)
    later = site.group(1, **QUICK_HEARTBEATS).instances[0]
    site.pod("app", on=later)
    draining = blocked_drain(site, **QUICK_HEARTBEATS)

    with site.outage("kubernetes", hang=hang):
        site.cloud.terminate(later.id)
        let_heartbeats_pass(site, later, 6)
        assert [action(site, instance).outcome for instance in (draining, later)] == [None, None]

    assert until_patience_runs_again(site, draining)["patience_left"] > 3600
    unblock(site)
    assert [site.result(instance)["result"] for instance in (draining, later)] == ["drained"] * 2
    assert errors(site) == []


def test_with_temporal_away_no_hook_expires_and_no_budget_is_overridden(site):
    first = site.worker(*PATIENCE)
    arriving = site.group(1, **QUICK_HEARTBEATS).instances[0]
    running = blocked_drain(site, **QUICK_HEARTBEATS)

    with site.outage("temporal"):
        site.cloud.terminate(arriving.id)
        let_heartbeats_pass(site, arriving, 4)
        second = site.worker(*PATIENCE, wait=False)
        until(lambda: second.probe("/healthz") and metric([second], "lifeline_notices") == 2, "the newcomer")
        first.kill()
        let_heartbeats_pass(site, arriving, 4)
        assert [action(site, instance).outcome for instance in (running, arriving)] == [None, None]
        assert metric([second], "lifeline_actions_total", action="heartbeat") >= 4

    assert site.result(arriving)["result"] == "drained"
    assert site.records("stuck", on=running)[0].sigterm is None
    unblock(site)
    assert site.result(running)["result"] == "drained"
    assert [action(site, instance).outcome for instance in (running, arriving)] == ["CONTINUE"] * 2
    assert errors(site) == []


def test_a_worker_that_starts_while_temporal_is_away_finds_a_launch_that_only_a_dead_one_knew_of(site):
    first = site.worker("--sweep-interval", "0")
    group = site.group(1)
    site.lab.kubelets.never_ready.add(group.name)
    instance = scale_out(site, group, heartbeat_timeout=24)
    until_step(site, f"launch-{instance.id}", "ready")
    until_queue_is_empty(site)

    with site.outage("temporal"):
        first.kill()
        site.worker("--sweep-interval", "1", wait=False)
        let_heartbeats_pass(site, instance, 2)
    site.lab.kubelets.revive(site.node_name(instance))

    assert until_released(site, instance).outcome == "CONTINUE"
    assert len(calls_about(site, "CompleteLifecycleAction", instance)) == 1


def test_a_spot_notice_or_a_hooks_ceiling_while_temporal_is_away_drains_the_node_all_the_same(site):
    site.cloud.route_events(site.queue)
    site.worker()
    instance = blocked_node(site, grace=10, hook=False)
    site.pod("free", on=instance)
    hooked = site.group(1, global_timeout=600).instances[0]
    site.pod("hooked", on=hooked)

    with site.outage("temporal", hang=True):
        site.cloud.terminate(hooked.id)
        reclaim = site.cloud.spot_notice(instance.id, seconds_left=30)
        until(lambda: all(record.stopped for record in site.records(on=instance)), "the pods to stop")
        until(lambda: site.records("hooked")[0].evicted, "the other node to be drained")

    free, stuck = site.records("free")[0], site.records("stuck", on=instance)[0]
    assert free.evicted and not stuck.killed
    assert stuck.sigterm >= reclaim - 10 - 5.01


def test_the_hook_of_a_wedged_run_is_kept_alive_and_finishes_once_that_run_is_terminated(site):
    worker = site.worker("--sweep-interval", "1")
    instance, unheard = site.group(2, heartbeat_timeout=18).instances
    # Input that this release cannot read fails every workflow task, as a history from another release can.
    unreadable = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b'{"from": "the future"}'))
    queue = f"lifecycle-manager.{site.cloud.account}.{site.cloud.region}.{site.queue.name}"
    wedged = [
        site.run(
            site.client.start_workflow("Terminate", unreadable, id=f"terminate-{each.id}", task_queue=queue)
        )
        for each in (instance, unheard)
    ]

    site.cloud.terminate(instance.id)
    site.cloud.terminate(unheard.id, notify=False)  # As if the worker that got its message had died.
    until(lambda: time.time() > action(site, unheard).started + 19, "the hooks' timeout to pass")

    assert [outcomes(site, each) for each in (instance, unheard)] == [{"lifecycle-manager": None}] * 2
    assert metric([worker], "lifeline_actions_total", action="heartbeat") >= 2
    for run in wedged:
        site.run(run.terminate())
    assert [until_released(site, each).outcome for each in (instance, unheard)] == ["CONTINUE"] * 2


def test_a_step_whose_local_attempt_fails_is_scheduled(served):
    instance = served.group(1).instances[0]

    with served.cloud.fault("down", served.access_key, "DescribeTargetGroups", times=1):
        served.cloud.terminate(instance.id)
        assert served.result(instance)["result"] == "drained"

    assert "deregister" in activities_in(served, instance)


def test_aws_away_throttling_or_losing_replies_holds_the_instance_and_repeats_nothing(site):
    site.worker()
    instance = site.group(1).instances[0]
    site.pod("app", on=instance)

    def fault(kind, name):
        return site.cloud.fault(kind, site.access_key, name, times=2)

    with (
        fault("down", "RecordLifecycleActionHeartbeat") as down,
        fault("throttle", "DescribeLifecycleHooks") as throttled,
        fault("lose_reply", "CompleteLifecycleAction") as lost,
    ):
        site.cloud.terminate(instance.id)
        assert site.result(instance)["result"] == "drained"

    assert (down.hits, throttled.hits, lost.hits) == (2, 2, 2)
    assert action(site, instance).outcome == "CONTINUE" and site.node(instance) is None
    assert [call.error for call in calls_about(site, "CompleteLifecycleAction", instance)].count(None) == 1
    assert errors(site) == []
