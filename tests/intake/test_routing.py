"""Which run hears of an event that EventBridge brings, whichever replica receives it."""

import json
import time
from datetime import UTC, datetime, timedelta

from lab.waiting import until
from tests.stories import action, until_queue_is_empty, until_step
from workflows.runtime.names import Names


def causes_heard(site, target):
    signals = (event.workflow_execution_signaled_event_attributes for event in site.history(target).events)
    return [json.loads(s.input.payloads[0].data)["cause"] for s in signals if s.signal_name == "notice"]


def start_as_another_replica(site, instance):
    account = site.queue.arn.split(":")[4]
    start = site.client.start_workflow(
        "Terminate",
        {"instance_id": instance.id},
        id=f"terminate-{instance.id}",
        task_queue=Names(account=account, region=site.cloud.region, queue=site.queue.name).task_queue,
        start_signal="notice",
        start_signal_args=[{"cause": "manual", "instance_id": instance.id, "time": time.time()}],
    )
    site.run(start)


def test_a_state_change_reaches_a_run_that_has_no_node_and_that_this_replica_never_saw(broadcast):
    instance = broadcast.cloud.add_instance(broadcast.group(0, hook=False).name, join=False)
    start_as_another_replica(broadcast, instance)
    until_step(broadcast, instance, "find-node")

    broadcast.cloud.client("ec2").terminate_instances(InstanceIds=[instance.id])

    until(lambda: "down" in causes_heard(broadcast, instance), "the run to hear of the state change", 20)


def test_a_hook_with_our_name_that_targets_another_queue_is_left_to_that_queues_reader(broadcast):
    theirs = broadcast.cloud.create_queue(f"{broadcast.name}-theirs")
    instance = broadcast.group(1, target=theirs.arn).instances[0]

    broadcast.cloud.terminate(instance.id)

    until(lambda: broadcast.cloud.queue_depth(theirs) == 2, "the test notification and the hook's")
    until_queue_is_empty(broadcast)
    assert broadcast.describe(instance) is None
    assert (action(broadcast, instance).outcome, action(broadcast, instance).heartbeats) == (None, [])


def test_a_health_event_that_comes_after_its_closure_starts_no_timer(broadcast):
    instance = broadcast.group(1).instances[0]
    timer, window = f"maintenance-{instance.id}", datetime.now(UTC) + timedelta(hours=72)
    arns = []
    for _ in range(2):  # The second closure's timer has to carry the first closure forward.
        arns.append(broadcast.cloud.health_event([instance.id], window, "closed"))
        until_queue_is_empty(broadcast)
        assert broadcast.result(timer, timeout=20)["result"] == "gone"
    latest = broadcast.describe(timer).run_id

    for arn in arns:
        broadcast.cloud.health_event([instance.id], window, arn=arn)

    until_queue_is_empty(broadcast)
    assert broadcast.describe(timer).run_id == latest
