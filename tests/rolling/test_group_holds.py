import pytest

from lab.waiting import until
from tests.stories import blocked_drain, timeline, unblock, until_noted, until_released, until_status


@pytest.fixture
def instance(broadcast):
    instance = blocked_drain(broadcast)
    yield instance
    tell_group(broadcast, instance, "resume")
    if not instance.actions[0].outcome:
        broadcast.signal(instance, "abort")


def tell_group(site, instance, order, reason=""):
    slots = f"{site.describe(instance).task_queue}.slots"
    site.signal(slots, order, {"group": instance.group, "reason": reason})


def until_held(site, instance, held=True):
    until_status(site, instance, lambda status: status["held"] == held, f"held to be {held}")


def test_a_second_hold_stops_a_run_that_was_let_through_and_its_own_hold_outlasts_the_groups(
    broadcast, instance
):
    tell_group(broadcast, instance, "hold")
    until_held(broadcast, instance)
    broadcast.signal(instance, "resume")
    until_held(broadcast, instance, False)

    tell_group(broadcast, instance, "hold", "again")
    assert until_noted(broadcast, instance, "held: again")["held"]
    broadcast.signal(instance, "hold", "mine")
    tell_group(broadcast, instance, "resume")

    assert until_noted(broadcast, instance, "stays on its own hold")["held"]


@pytest.mark.policy(capacityWait="10m")
def test_skipping_a_step_does_not_let_a_run_out_of_its_groups_hold(broadcast, instance):
    tell_group(broadcast, instance, "hold")
    until_held(broadcast, instance)
    other = broadcast.cloud.group(instance.group).instances[0]
    broadcast.lab.kubelets.join_delay[instance.group] = 3600
    broadcast.cloud.terminate(other.id, replace=True)
    until_noted(broadcast, other, "step: capacity")

    broadcast.signal(other, "resume")
    broadcast.signal(other, "skip")

    until_held(broadcast, other)
    assert "step: drain" not in timeline(broadcast.status(other))


def test_a_far_off_reclaim_ends_a_hold_at_once(broadcast, instance):
    broadcast.signal(instance, "hold")
    until_held(broadcast, instance)
    unblock(broadcast)

    broadcast.cloud.reservation_notice(instance.id, seconds_left=7200)

    assert until_released(broadcast, instance).outcome == "CONTINUE"
    until(lambda: broadcast.records("stuck")[0].evicted, "an eviction")
