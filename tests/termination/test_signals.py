"""What the operator's signals do to pods and to AWS. tests/workflows covers their payloads and orderings."""

from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    blocked_drain,
    is_cordoned,
    let_heartbeats_pass,
    signal_with_cli,
    unblock,
    until_idle,
    until_noted,
    until_status,
)


def test_abort_stops_evicting_and_abandons_the_hook(served):
    instance = blocked_drain(served)

    signal_with_cli(served, instance, "abort")

    assert served.result(instance)["result"] == "aborted"
    assert action(served, instance).outcome == "ABANDON"
    assert not served.records("stuck", on=instance)[0].evicted


def test_skip_gives_up_the_drain_and_continues(served):
    instance = blocked_drain(served)

    signal_with_cli(served, instance, "skip")

    assert served.result(instance)["result"] == "skipped"
    assert action(served, instance).outcome == "CONTINUE"


def test_hold_stops_evicting_and_keeps_the_instance_until_resume(served):
    instance = blocked_drain(served, **QUICK_HEARTBEATS)

    signal_with_cli(served, instance, "hold")
    until_idle(served, instance)
    unblock(served)
    let_heartbeats_pass(served, instance, 3)  # This is longer than a drain would wait before it asked again.

    assert served.status(instance)["held"]
    assert served.records("stuck", on=instance)[0].sigterm is None
    signal_with_cli(served, instance, "resume")
    assert served.result(instance)["result"] == "drained"
    assert served.records("stuck", on=instance)[0].evicted


def test_extend_adds_patience_and_force_ends_it(served):
    instance = blocked_drain(served, stop=1)

    signal_with_cli(served, instance, "extend")
    until_status(
        served, instance, lambda status: 1700 < status["patience_left"] <= 1800, "twice the patience"
    )
    signal_with_cli(served, instance, "force")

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
