"""The operator's signals, in every form that the `temporal` program can send them."""

import pytest

from lab.waiting import until
from tests.stories import (
    signal_with_cli,
    timeline,
    until_blocked,
    until_held,
    until_noted,
    until_status,
    until_step,
)
from tests.workflows.world import launch_of

with_each_payload = pytest.mark.parametrize(
    "payload", [None, '"see ticket 7"', '{"reason": "see ticket 7"}'], ids=["none", "string", "object"]
)


@with_each_payload
@pytest.mark.parametrize(
    ("name", "result", "answer"), [("abort", "aborted", "ABANDON"), ("skip", "skipped", "CONTINUE")]
)
def test_abort_and_skip_stop_the_drain_and_answer_the_hook(world, payload, name, result, answer):
    instance = world.blocked_drain()

    signal_with_cli(world, instance, name, payload)

    assert world.result(instance)["result"] == result
    assert instance.actions[0].answers == [answer]
    assert [call.result.end for call in instance.calls_to("drain")] == ["interrupted"]


@with_each_payload
def test_hold_stops_the_drain_and_keeps_the_instance_until_resume(world, payload):
    instance = world.blocked_drain(heartbeat_timeout=1)
    [hook] = instance.actions

    signal_with_cli(world, instance, "hold", payload)
    instance.until_stopped("drain")
    instance.release("drain")
    hook.let_heartbeats_pass(3)

    assert world.status(instance)["held"]
    assert len(instance.calls_to("drain")) == 1 and not instance.was_drained()
    signal_with_cli(world, instance, "resume", payload)
    assert world.result(instance)["result"] == "drained"
    assert instance.was_drained()


@with_each_payload
def test_extend_adds_patience_and_force_ends_it(world, payload):
    instance = world.blocked_drain()

    signal_with_cli(world, instance, "extend", payload)
    until_status(world, instance, lambda status: 1700 < status["patience_left"] <= 1800, "twice the patience")
    signal_with_cli(world, instance, "force", payload)

    assert world.result(instance)["result"] == "forced"
    assert instance.calls_to("drain")[-1].input.limits.patience == 0


def test_no_payload_or_name_wedges_a_run_or_goes_unseen(world):
    instance = world.blocked_drain()

    world.signal(instance, "abrot")
    world.signal(instance, "skip", {"step": "drian"})
    world.signal(instance, "extend", {"duration": "soon"})
    world.signal(instance, "notice", 7)
    world.signal(instance, "resume", b"\xff\x00", "a second argument")
    world.signal(instance, "resume", "x" * 200_000)
    world.signal(instance, "hold", [[[1]], None])

    status = until_held(world, instance)
    notes = [line for line in timeline(status).splitlines() if line.startswith("signal")]
    assert ["refused" in note for note in notes] == [True] * 4 + [False] * 3
    assert max(map(len, notes)) < 500
    assert status["step"] == "drain"


def join_a_hook_after(world, signal):
    """The late hook joins the same run because the first hook's completion is held up."""
    instance = world.blocked_drain()
    instance.hold("complete")
    world.signal(instance, signal)
    world.hook(instance, "late")
    until_noted(world, instance, "hook late is open")
    instance.release("complete")
    until(lambda: instance.actions[0].outcome, "the first hook to end")
    return instance, *instance.actions


def test_skip_does_not_apply_to_a_hook_that_joins_after_it(world):
    instance, first, late = join_a_hook_after(world, "skip")

    assert first.outcome == "CONTINUE"
    instance.until_running("drain")
    until_blocked(world, instance)
    assert late.outcome is None
    instance.release("drain")
    assert world.result(instance)["result"] == "drained"


def test_abort_does_not_apply_to_a_hook_that_joins_after_it(world):
    instance, first, late = join_a_hook_after(world, "abort")

    assert first.outcome == "ABANDON"
    world.result(instance)
    # AWS ends the other hooks itself, so the run answers nothing for them in the operator's name.
    assert "ABANDON" not in late.answers


def test_cancelling_the_workflow_with_a_hook_open_holds_it(world):
    instance = world.blocked_drain(heartbeat_timeout=1)
    [hook] = instance.actions

    assert world.temporal("workflow", "cancel", "-w", f"terminate-{instance.id}").returncode == 0

    until_held(world, instance)
    hook.let_heartbeats_pass(1)
    assert hook.answers == []
    instance.release("drain")
    world.signal(instance, "resume")
    assert world.result(instance)["result"] == "drained"


def test_an_operator_can_skip_a_gate_that_keeps_failing(world):
    instance = world.instance(gates=[{"name": "inventory", "when": "before-drain", "on_failure": "abandon"}])
    instance.hold("gate")
    hook = world.hook(instance)
    instance.until_running("gate")

    world.signal(instance, "skip")

    assert world.result(instance)["result"] == "skipped"
    assert (hook.answers, instance.was_drained()) == (["CONTINUE"], True)


@pytest.mark.parametrize(
    ("name", "result", "answer"), [("skip", "skipped", "CONTINUE"), ("abort", "aborted", "ABANDON")]
)
def test_an_operator_can_admit_or_refuse_an_unready_instance(world, name, result, answer):
    instance = world.instance()
    instance.hold("wait_for_ready")
    hook = world.launch(instance)
    until_step(world, launch_of(instance), "ready")

    world.signal(launch_of(instance), name)

    assert world.result(launch_of(instance))["result"] == result
    assert hook.answers == [answer]
