import pytest

from lab.waiting import until
from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    blocked_drain,
    blocked_node,
    is_cordoned,
    let_heartbeats_pass,
    outcomes,
    timeline,
    unblock,
    until_blocked,
    until_idle,
    until_noted,
    until_status,
)

with_each_payload = pytest.mark.parametrize(
    "payload", [None, '"see ticket 7"', '{"reason": "see ticket 7"}'], ids=["none", "string", "object"]
)


def signal_with_cli(site, instance, name, payload):
    command = ["workflow", "signal", "-w", f"terminate-{instance.id}", "--name", name]
    sent = site.temporal(*command, *(["-i", payload] if payload else []))
    assert sent.returncode == 0, sent.stderr
    until_noted(site, instance, f"signal {name} (see ticket 7):" if payload else f"signal {name}:")


@with_each_payload
def test_abort_stops_evicting_and_abandons_the_hook(served, payload):
    instance = blocked_drain(served)

    signal_with_cli(served, instance, "abort", payload)

    assert served.result(instance)["result"] == "aborted"
    assert action(served, instance).outcome == "ABANDON"
    assert not served.records("stuck", on=instance)[0].evicted


@with_each_payload
def test_skip_gives_up_the_drain_and_continues(served, payload):
    instance = blocked_drain(served)

    signal_with_cli(served, instance, "skip", payload)

    assert served.result(instance)["result"] == "skipped"
    assert action(served, instance).outcome == "CONTINUE"


@with_each_payload
def test_hold_stops_evicting_and_keeps_the_instance_until_resume(served, payload):
    instance = blocked_drain(served, **QUICK_HEARTBEATS)

    signal_with_cli(served, instance, "hold", payload)
    until_idle(served, instance)
    unblock(served)
    let_heartbeats_pass(served, instance, 3)  # Longer than a drain would wait before asking again.

    assert served.status(instance)["held"]
    assert served.records("stuck", on=instance)[0].sigterm is None
    signal_with_cli(served, instance, "resume", payload)
    assert served.result(instance)["result"] == "drained"
    assert served.records("stuck", on=instance)[0].evicted


@with_each_payload
def test_extend_adds_patience_and_force_ends_it(served, payload):
    instance = blocked_drain(served, stop=1)

    signal_with_cli(served, instance, "extend", payload)
    until_status(
        served, instance, lambda status: 1700 < status["patience_left"] <= 1800, "twice the patience"
    )
    signal_with_cli(served, instance, "force", payload)

    assert served.result(instance)["result"] == "forced"
    record = served.records("stuck", on=instance)[0]
    assert (record.evicted, record.killed, record.grace) == (False, False, 30)


def test_an_aborted_instance_that_its_group_retains_stays_cordoned(served):
    instance = blocked_drain(served)
    served.cloud.group(instance.group).retain_on_abandon = True

    served.signal(instance, "abort")
    until_noted(served, instance, "completed with ABANDON")
    served.signal(instance, "skip")

    assert served.result(instance)["result"] == "aborted"
    assert is_cordoned(served, instance)


def test_no_payload_or_name_wedges_a_run_or_goes_unseen(served):
    instance = blocked_drain(served)

    served.signal(instance, "abrot")
    served.signal(instance, "skip", {"step": "drian"})
    served.signal(instance, "extend", {"duration": "soon"})
    served.signal(instance, "notice", 7)
    served.signal(instance, "resume", b"\xff\x00", "a second argument")
    served.signal(instance, "resume", "x" * 200_000)
    served.signal(instance, "hold", [[[1]], None])

    status = until_status(served, instance, lambda status: status["held"], "the last signal")
    notes = [line for line in timeline(status).splitlines() if line.startswith("signal")]
    assert ["refused" in note for note in notes] == [True] * 4 + [False] * 3
    assert max(map(len, notes)) < 500
    assert status["step"] == "drain"


@pytest.mark.parametrize(("order", "answer"), [("skip", "CONTINUE"), ("abort", "ABANDON")])
def test_an_order_does_not_apply_to_a_hook_that_joins_after_it(make_site, order, answer):
    site = make_site()
    site.worker("--sweep-interval", "0")  # A sweep would find the late hook early.
    instance = blocked_node(site)
    site.cloud.put_hook(instance.group, name="late", target=site.queue.arn)
    site.cloud.terminate(instance.id, notify=False)
    first, late = site.cloud.actions(instance.id)
    site.cloud.send(site.queue, first.message)
    until_blocked(site, instance)

    # The late hook joins the same run because the first one's completion is held up.
    with site.cloud.fault("down", site.access_key, "CompleteLifecycleAction"):
        site.signal(instance, order)
        site.cloud.send(site.queue, late.message)
        until_noted(site, instance, "hook late is open")
    until(lambda: first.outcome, "the first hook to end")

    assert first.outcome == answer
    if order == "skip":
        until_blocked(site, instance)
        assert late.outcome is None
        unblock(site)
        assert site.result(instance)["result"] == "drained"
    else:  # AWS ends the other hooks itself. We answer nothing for it in the operator's name.
        site.result(instance)
        completed = site.cloud.calls_to("CompleteLifecycleAction", site.access_key)
        answers = {(c.params["LifecycleHookName"], c.params["LifecycleActionResult"]) for c in completed}
        assert ("late", "ABANDON") not in answers


def test_cancelling_the_workflow_with_a_hook_open_holds_it(served):
    instance = blocked_drain(served, **QUICK_HEARTBEATS)

    assert served.temporal("workflow", "cancel", "-w", f"terminate-{instance.id}").returncode == 0

    until_status(served, instance, lambda status: status["held"], "the hold")
    let_heartbeats_pass(served, instance, 1)
    assert outcomes(served, instance) == {"lifecycle-manager": None}
    unblock(served)
    served.signal(instance, "resume")
    assert served.result(instance)["result"] == "drained"
