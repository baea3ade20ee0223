"""Sweeps in place of the Schedule, each run of which Temporal Cloud bills as four actions.

The replica that keeps the gauges does this, and keeps putting the Schedule off. If no replica does, as after a
rollback, the Schedule starts again by itself. The job can take most of a minute to leave a dead replica, so shorter
intervals are left to the Schedule.
"""

import asyncio
import math
import time

import structlog
from temporalio import activity

from activities.model.errors import Unavailable
from activities.sweep import SweepActivities
from worker.schedules import SHORTEST_RUN_TIMEOUT, put_off
from worker.temporal import Temporal
from workflows.jobs import GAUGES_TAKEOVER
from workflows.runtime.contract import SWEEP

log = structlog.get_logger()

PUT_OFF_FOR_SWEEPS = 10  # Each change to the Schedule costs four actions.
RETRY_DELAY = 3.0


async def keep_sweeping(temporal: Temporal, sweep: SweepActivities, interval: float) -> None:
    """Sweep at each multiple of the interval, as the Schedule would. This runs in the gauges' activity."""
    if interval <= GAUGES_TAKEOVER:
        return
    # A retry makes up for a sweep that its predecessor may have missed.
    after = time.time() - GAUGES_TAKEOVER * (activity.info().attempt > 1)
    await asyncio.sleep(RETRY_DELAY)  # In a new namespace, the Schedule is made just after this job starts.
    await _take_over(temporal, interval)
    while True:
        due = (math.floor(after / round(interval)) + 1) * round(interval)
        await asyncio.sleep(due - time.time())
        try:
            await asyncio.wait_for(_sweep(temporal, sweep, interval), max(SHORTEST_RUN_TIMEOUT, interval))
        except TimeoutError:
            log.warning("a sweep did not finish in time")
        after = max(due, time.time())


async def _take_over(temporal: Temporal, interval: float) -> bool:
    return await put_off(temporal, SWEEP, at_least=1.5 * interval, by=(PUT_OFF_FOR_SWEEPS + 0.5) * interval)


async def _sweep(temporal: Temporal, sweep: SweepActivities, interval: float) -> None:
    said = False
    while True:
        try:
            if await _take_over(temporal, interval):
                await sweep.sweep(None)
            return
        except Unavailable as error:
            if not said:
                log.warning("step will be retried", step="sweep", cause=str(error))
            said = True
        await asyncio.sleep(RETRY_DELAY)
