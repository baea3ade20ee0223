"""Several events for one instance: how they join one run, and what each does to the others."""

import time

from lab.waiting import until
from tests.stories import until_blocked, until_noted, until_status, until_step
from tests.workflows.world import timer_of

HOUR = 3600


def test_several_hooks_on_one_instance_join_one_run(world):
    instance = world.instance()
    instance.hold("drain")
    first = world.hook(instance)
    instance.until_running("drain")

    second = world.hook(instance, "second")

    until_noted(world, instance, "hook second is open")
    assert instance.answers() == []
    instance.release("drain")
    assert world.result(instance)["result"] == "drained"
    assert first.answers == second.answers == ["CONTINUE"]
    assert len(instance.calls_to("drain")) == 1


def test_a_message_that_comes_while_its_swept_hook_is_being_completed_is_not_completed_again(world):
    instance = world.instance()
    instance.hold("complete")
    hook = instance.open_hook()
    world.send(hook.without_token)
    instance.until_running("complete")

    world.send(hook.event)

    until_status(world, instance, lambda s: [n["state"] for n in s["notices"]][1:] == ["open"], "the message")
    instance.release("complete")
    assert world.result(instance)["result"] == "drained"
    assert hook.answers == ["CONTINUE"]


def test_a_spot_notice_passes_the_queue_and_its_hook_joins_the_same_run(world):
    policy = {"max_group_drain_concurrency": 1}
    first, spot = world.blocked_drain(policy=policy), world.instance(policy=policy)
    spot.block_drain()

    world.spot(spot)
    assert until_blocked(world, spot)["step"] == "drain"
    hook = world.hook(spot)
    until(lambda: hook.heartbeats, "the hook to be heartbeated")
    spot.release("drain")

    assert world.result(spot)["result"] == "drained"
    titles = [notice["title"] for notice in world.status(spot)["notices"]]
    assert titles == ["spot notice", "hook lifecycle-manager"]
    assert (hook.outcome, first.actions[0].outcome) == ("CONTINUE", None)
    first.release("drain")
    until(lambda: first.actions[0].outcome, "the first instance to be released")


def test_a_hook_that_fires_after_a_reclaim_is_not_abandoned_for_that_deadline(world):
    instance = world.instance(policy={"max_termination_grace_period": 0})
    instance.block_drain()
    warning = world.spot(instance, seconds_left=10)
    until_blocked(world, instance)
    world.stop_worker()
    until(lambda: time.time() > warning.deadline, "the reclaim")
    instance.identity["is_down"] = True
    hook = instance.open_hook()
    world.send(hook.without_token)

    world.start_worker()

    assert until(lambda: hook.outcome, "the hook to end") == "CONTINUE"


def test_a_termination_that_follows_a_recommendation_finds_the_node_drained(world):
    instance = world.instance(policy={"rebalance_drain": "1h"})
    world.rebalance(instance)
    until_step(world, instance, "stand-by")
    assert instance.was_drained()

    hook = world.hook(instance)

    assert world.result(instance)["result"] == "drained"
    assert hook.answers == ["CONTINUE"]
    assert instance.node_deleted


def test_a_recommendation_does_not_use_up_the_time_limit_of_the_termination_that_follows(world):
    clocks = {"drain_timeout": 1, "drain_retries": 1, "max_termination_grace_period": 9}
    instance = world.instance(policy={"rebalance_drain": "1h", "max_time_to_process": 18, **clocks})
    instance.block_drain()
    instance.spends = {"work": 12, "patience": 1}
    world.rebalance(instance)
    until_blocked(world, instance)

    world.hook(instance)

    assert world.result(instance)["result"] == "forced"
    work = instance.calls_to("drain")[-1].input
    assert work.limits.work - work.spent.work == 18


def test_the_timer_follows_its_event_and_fires_the_lead_time_before_the_window(world):
    instance = world.instance(policy={"maintenance_lead": "5h"})
    world.maintenance(instance, time.time() + 72 * HOUR)
    until_step(world, timer_of(instance), "window")
    due = int(time.time()) + 3

    world.maintenance(instance, due + 5 * HOUR)

    assert world.result(timer_of(instance))["result"] == "replaced"
    [replacement] = instance.calls_to("retire")
    assert replacement.started >= due
    assert world.result(instance)["result"] == "drained"
