import json

import pytest

from lab.waiting import until
from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    blocked_drain,
    calls_about,
    draining_worker,
    epoch,
    errors,
    let_heartbeats_pass,
    pending,
    unblock,
    until_idle,
    until_noted,
    until_queue_is_empty,
    until_status,
)


def patience_saved(site, instance):
    """Return the patience that the drain has spent, as of its last heartbeat to Temporal."""
    drain = pending(site, instance, "drain")
    saved = drain.heartbeat_details.payloads if drain else ()
    return json.loads(saved[0].data)["patience"] if saved else 0


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_heartbeats_evictions_and_patience_go_on_when_the_draining_worker_ends(site, end):
    site.workers(2)
    instance = blocked_drain(site, **QUICK_HEARTBEATS)
    until(lambda: patience_saved(site, instance) > 5, "some patience to be spent")

    code = getattr(draining_worker(site, instance), end)()

    assert code == {"stop": 0, "kill": -9}[end]
    draining_worker(site, instance)
    let_heartbeats_pass(site, instance, 2)
    site.signal(instance, "extend", 0)  # This signal brings the clocks from the activity into the status.
    until_status(
        site, instance, lambda status: status["patience_left"] < 895, "the patience to have carried over"
    )
    unblock(site)
    assert site.result(instance)["result"] == "drained"
    assert action(site, instance).outcome == "CONTINUE"
    assert errors(site) == []


def test_a_frozen_worker_is_replaced_and_does_no_harm_when_it_wakes(site):
    site.workers(2)
    instance = blocked_drain(site, heartbeat_timeout=15, global_timeout=36000)
    frozen = draining_worker(site, instance)

    frozen.freeze()
    until(lambda: pending(site, instance, "drain").last_worker_identity != frozen.identity, "the takeover")
    site.signal(instance, "hold")
    until_idle(site, instance)
    unblock(site)
    frozen.thaw()
    let_heartbeats_pass(site, instance, 2)

    assert site.records("stuck", on=instance)[0].sigterm is None
    site.signal(instance, "resume")
    assert site.result(instance)["result"] == "drained"
    assert len(calls_about(site, "CompleteLifecycleAction", instance)) == 1
    assert errors(site) == []


def test_a_message_that_keeps_coming_makes_one_run_with_one_heartbeat_loop(served):
    instance = blocked_drain(served)

    for _ in range(5):
        served.cloud.send(served.queue, action(served, instance).message)
        until_queue_is_empty(served)

    assert len(served.status(instance)["notices"]) == 1
    assert len(served.runs(instance)) == 1
    assert len(action(served, instance).heartbeats) == 1


def test_the_sweep_finds_an_instance_whose_message_never_came_and_dates_it(site):
    topic = site.cloud.create_topic(site.name, [site.queue])
    ours = site.group(1, hook_name="by-sns", target=topic, global_timeout=5000).instances[0]
    theirs = site.group(1, hook_name="their-backup", target=None).instances[0]
    site.pod("job", on=ours, annotations={"karpenter.sh/do-not-disrupt": "true"})
    for instance in (theirs, ours):
        site.cloud.terminate(instance.id, notify=False)

    site.worker("--sweep-interval", "2")

    until_noted(site, ours, "hook by-sns is open")
    deadline = site.status(ours)["deadline"]
    assert abs(epoch(deadline) - (action(site, ours).started + 5000)) <= 1
    site.cloud.send(site.queue, action(site, ours).message)  # The message was not lost after all, only late.
    until_queue_is_empty(site)
    site.kube.delete(f"/api/v1/namespaces/{site.namespace}/pods/job")
    assert site.result(ours)["result"] == "drained"
    assert len(calls_about(site, "CompleteLifecycleAction", ours)) == 1
    assert site.describe(theirs) is None and action(site, theirs).heartbeats == []


def test_the_sweep_finds_a_lost_hook_even_though_the_instance_has_a_run(site):
    site.cloud.route_events(site.queue)
    site.worker("--sweep-interval", "2", "--rebalance-drain", "1h")
    instance = site.group(1).instances[0]
    site.cloud.rebalance_notice(instance.id)
    until_noted(site, instance, "step: stand-by")
    site.cloud.unroute_events(site.queue)

    site.cloud.terminate(instance.id, notify=False)

    assert site.result(instance)["result"] == "drained"
    assert action(site, instance).outcome == "CONTINUE"
