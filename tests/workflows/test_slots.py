"""How runs queue for drain slots, and how holds on whole groups reach them."""

import json

from lab.waiting import until
from tests.stories import timeline, until_held, until_noted, until_status

ONE_IN_THE_CLUSTER = {"max_drain_concurrency": 1}
ONE_IN_THE_GROUP = {"max_group_drain_concurrency": 1}


def sibling(world, holder):
    return world.instance(holder.group, dict(holder.policy))


def queue_behind(world, holder):
    """Terminate another instance of the holder's group, and wait until it says what it waits behind."""
    instance = sibling(world, holder)
    world.hook(instance)
    status = until_status(world, instance, lambda status: status["behind"], "it to be queued")
    assert (status["step"], status["behind"]) == ("slot", [holder.node.name])
    return instance


def tell_group(world, instance, name, reason=""):
    world.signal(world.slots, name, {"group": instance.group, "reason": reason})


def test_a_groups_limit_holds_up_only_that_group_and_a_hold_returns_the_slot(world):
    holder = world.blocked_drain(policy=ONE_IN_THE_GROUP)
    waiting = queue_behind(world, holder)
    elsewhere = world.instance("others", ONE_IN_THE_GROUP)

    world.hook(elsewhere)

    assert world.result(elsewhere)["result"] == "drained"
    assert waiting.cordoned and waiting.actions[0].heartbeats
    assert f"1 for group {holder.group}" in world.status(waiting)["summary"]
    world.signal(holder, "hold")
    assert world.result(waiting)["result"] == "drained"


def test_a_run_near_its_ceiling_or_told_to_skip_passes_the_queue(world):
    holder = world.blocked_drain(policy=ONE_IN_THE_GROUP)
    told, urgent = queue_behind(world, holder), sibling(world, holder)

    world.hook(urgent, global_timeout=300)
    world.signal(told, "skip")

    assert [world.result(instance)["result"] for instance in (urgent, told)] == ["drained"] * 2
    assert world.status(holder)["step"] == "drain"


def test_a_waiting_run_that_hears_hold_and_resume_together_still_takes_its_slot(world):
    holder = world.blocked_drain(policy=ONE_IN_THE_CLUSTER)
    waiting = queue_behind(world, holder)
    world.stop_worker()

    world.signal(waiting, "hold")
    world.signal(waiting, "resume")
    world.start_worker()
    world.signal(holder, "abort")

    assert world.result(waiting)["result"] == "drained"


def test_a_run_that_misses_the_roll_call_is_asked_for_its_claim_and_gives_it(world):
    holder = world.blocked_drain(policy=ONE_IN_THE_CLUSTER)
    waiting = queue_behind(world, holder)
    # A run with input that cannot be read answers no query.
    silent = f"terminate-{world.instance().id}"
    world.run(world.client.start_workflow("Terminate", "unreadable", id=silent, task_queue=world.task_queue))
    until(lambda: world.runs(silent), "it to be listed")

    def signals(target):
        events = world.history(target).events
        received = [event.workflow_execution_signaled_event_attributes for event in events]
        return [json.loads(each.input.payloads[0].data) for each in received if each.signal_name]

    world.terminate_workflow(world.slots)
    world.start_slots()
    [question] = until(lambda: signals(silent), "the question")
    assert signals(world.slots) == []
    for instance in (holder, waiting):
        world.signal(instance, "slot", question)

    until(lambda: len(signals(world.slots)) == 2, "both claims")
    assert {claim["label"]: claim["state"] for claim in signals(world.slots)} == {
        holder.node.name: "holding",
        waiting.node.name: "waiting",
    }


def test_a_second_hold_stops_a_run_that_was_let_through_and_its_own_hold_outlasts_the_groups(world):
    instance = world.blocked_drain()
    tell_group(world, instance, "hold")
    until_held(world, instance)
    world.signal(instance, "resume")
    until_held(world, instance, False)

    tell_group(world, instance, "hold", "again")
    assert until_noted(world, instance, "held: again")["held"]
    world.signal(instance, "hold", "mine")
    tell_group(world, instance, "resume")

    assert until_noted(world, instance, "stays on its own hold")["held"]


def test_skipping_a_step_does_not_let_a_run_out_of_its_groups_hold(world):
    instance = world.blocked_drain(policy={"capacity_wait": "10m"})
    tell_group(world, instance, "hold")
    until_held(world, instance)
    other = sibling(world, instance)
    other.hold("wait_for_capacity")
    world.hook(other)
    until_noted(world, other, "step: capacity")

    world.signal(other, "resume")
    world.signal(other, "skip")

    until_held(world, other)
    assert "step: drain" not in timeline(world.status(other))


def test_a_carried_claim_that_arrives_after_its_release_does_not_keep_a_slot(world):
    """A frozen worker can deliver the claim that its heartbeat carried when the run has long since drained."""
    instance = world.instance(policy=ONE_IN_THE_CLUSTER)
    instance.hold("delete_node")
    world.hook(instance)
    instance.until_running("delete_node")
    late = instance.calls_to("heartbeat")[0].input.carried.claim

    world.signal(world.slots, "claim", late)

    world.hook(other := sibling(world, instance))
    assert world.result(other)["result"] == "drained"


def test_a_carried_claim_that_a_newer_one_has_overtaken_is_ignored(world):
    holder = world.blocked_drain(policy=ONE_IN_THE_CLUSTER)
    world.signal(holder, "hold")
    until(lambda: not world.status(world.slots)["claims"], "the slot to come back")
    world.signal(holder, "resume")
    holder.until_running("drain")
    first = holder.calls_to("heartbeat")[0].input.carried.claim

    world.signal(world.slots, "claim", first.model_copy(update={"state": "free"}))

    queue_behind(world, holder)


def test_a_completion_that_keeps_failing_does_not_keep_the_slot(world):
    stuck = world.instance(policy=ONE_IN_THE_CLUSTER)
    stuck.hold("complete")
    world.hook(stuck)
    stuck.until_running("complete")

    world.hook(other := sibling(world, stuck))

    assert world.result(other)["result"] == "drained"
