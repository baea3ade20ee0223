"""A hold, as a real drain sees it. tests/workflows covers the holds on whole groups."""

from lab.waiting import until
from tests.stories import blocked_drain, unblock, until_held, until_released


def test_a_far_off_reclaim_ends_a_hold_at_once(broadcast):
    instance = blocked_drain(broadcast)
    broadcast.signal(instance, "hold")
    until_held(broadcast, instance)
    unblock(broadcast)

    broadcast.cloud.reservation_notice(instance.id, seconds_left=7200)

    assert until_released(broadcast, instance).outcome == "CONTINUE"
    until(lambda: broadcast.records("stuck")[0].evicted, "an eviction")
