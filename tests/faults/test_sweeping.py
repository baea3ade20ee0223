"""Most sweeps are made beside the gauges, and not by the Schedule."""

from lab.waiting import until
from tests.stories import errors, until_released


def test_a_lost_hook_is_found_within_the_interval_with_no_run_of_the_schedule(site):
    instance = site.group(1).instances[0]
    site.worker("--sweep-interval", "46")

    site.cloud.terminate(instance.id, notify=False)

    until(lambda: site.describe(instance), "the sweep to start a run", 120)
    assert until_released(site, instance).outcome == "CONTINUE"
    [schedule] = site.run(schedules(site.client))
    assert schedule.spec.intervals[0].every.total_seconds() == 46 * 60
    assert errors(site) == []


async def schedules(client):
    ids = [each.id async for each in await client.list_schedules()]
    return [(await client.get_schedule_handle(each).describe()).schedule for each in ids]
