"""The replica that keeps the gauges sweeps in place of the Schedule."""

from datetime import UTC, datetime, timedelta

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter

from lab.waiting import until
from tests.stories import errors, until_released
from worker.schedules import put_off, set_schedule
from worker.temporal import Temporal
from workflows.runtime.contract import SWEEP
from workflows.runtime.names import Names

INTERVAL = timedelta(seconds=46)


def schedule_of(site):
    async def ids(client):
        return [each.id async for each in await client.list_schedules()]

    return site.client.get_schedule_handle(until(lambda: site.run(ids(site.client)), "the Schedule")[0])


def until_put_off(site, schedule):
    return until(lambda: site.run(schedule.describe()).schedule.spec.start_at, "the Schedule to be put off")


def test_a_lost_hook_is_found_with_no_run_of_the_schedule_which_would_soon_start_again(site):
    instance = site.group(1).instances[0]
    site.worker("--sweep-interval", "46")
    until_put_off(site, schedule := schedule_of(site))
    runs = site.run(schedule.describe()).info.num_actions
    site.worker("--sweep-interval", "46")  # A replica that starts does not bring the Schedule back.

    site.cloud.terminate(instance.id, notify=False)

    until(lambda: site.describe(instance), "the sweep to start a run", 120)
    assert until_released(site, instance).outcome == "CONTINUE"
    described = site.run(schedule.describe())
    assert (described.info.num_actions, described.schedule.spec.intervals[0].every) == (runs, INTERVAL)
    assert described.info.next_action_times[0] < datetime.now(UTC) + 12 * INTERVAL
    assert errors(site) == []


def test_a_schedule_that_is_paused_or_removed_stops_the_sweeps(site):
    async def story(client):
        temporal = Temporal(Names(account="123456789012", region="us-east-1", queue=site.queue.name), 3)
        temporal.use(Client(**client.config() | {"data_converter": pydantic_data_converter}))
        handle = client.get_schedule_handle(temporal.names.schedule_id(SWEEP))
        await set_schedule(temporal, SWEEP, 60)
        answers = [await put_off(temporal, SWEEP, at_least=60, by=300)]
        for change in (handle.pause, handle.delete):
            await change()
            answers.append(await put_off(temporal, SWEEP, at_least=60, by=300))
        return answers

    assert site.run(story(site.client)) == [True, False, False]
