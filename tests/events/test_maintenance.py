from datetime import UTC, datetime, timedelta

from lab.waiting import until
from tests.stories import epoch, timeline, until_step


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).replace(microsecond=0)


def timer(instance):
    return f"maintenance-{instance.id}"


def test_one_event_gives_each_instance_a_timer_that_an_operator_can_cancel_or_hurry(broadcast):
    group = broadcast.group(3)
    spared, hurried, waiting = instances = group.instances
    broadcast.pod("app", on=hurried)
    window = in_hours(72)

    arn = broadcast.cloud.health_event([each.id for each in instances], window)

    for instance in instances:
        assert epoch(until_step(broadcast, timer(instance), "window")["deadline"]) == window.timestamp()
    broadcast.run(broadcast.client.get_workflow_handle(timer(spared)).cancel())
    broadcast.signal(timer(hurried), "skip")
    assert broadcast.result(timer(spared))["result"] == "aborted"
    assert broadcast.result(timer(hurried))["result"] == "replaced"
    assert broadcast.result(hurried)["result"] == "drained"
    assert broadcast.records("app")[0].evicted
    broadcast.cloud.health_event([waiting.id], window, "closed", arn)
    assert broadcast.result(timer(waiting))["result"] == "gone"
    assert "called off" in timeline(broadcast.status(timer(waiting)))
    assert [each.is_leaving for each in instances] == [False, True, False]
    assert len(group.capacity) == 3


def test_a_cancelled_timer_stays_cancelled_when_its_event_comes_again_but_not_when_the_window_moves(
    broadcast,
):
    instance, witness = broadcast.group(2).instances
    window = in_hours(72)
    arn = broadcast.cloud.health_event([instance.id], window)
    until_step(broadcast, timer(instance), "window")
    broadcast.signal(timer(instance), "abort", "the database moves on Friday")
    broadcast.result(timer(instance))

    broadcast.cloud.health_event([instance.id, witness.id], window, arn=arn)

    until_step(broadcast, timer(witness), "window")
    until(lambda: broadcast.cloud.queue_depth(broadcast.queue) == 0, "the event to be handled")
    assert broadcast.status(timer(instance))["result"] == "aborted"
    broadcast.cloud.health_event([instance.id], in_hours(48), arn=arn)
    until_step(broadcast, timer(instance), "window")
    for each in (instance, witness):
        broadcast.signal(timer(each), "abort")


def test_an_instance_with_no_hook_is_drained_before_it_is_replaced(broadcast):
    instance = broadcast.group(2, hook=False).instances[0]
    broadcast.pod("app", on=instance, stop=1)

    broadcast.cloud.health_event([instance.id], in_hours(1))

    assert broadcast.result(instance)["result"] == "drained"
    assert (broadcast.records("app")[0].evicted, broadcast.records("app")[0].killed) == (True, False)
    assert instance.is_dead
