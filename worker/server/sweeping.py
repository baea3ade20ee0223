"""Decides who sweeps when. Temporal Cloud bills four actions for each run of a Schedule.

So the replica that keeps the gauges makes most sweeps itself, and the Schedule only one in many. That job can take
most of a minute to leave a dead replica, so shorter intervals are left to the Schedule.
"""

import asyncio
import math
import time

import structlog
from temporalio import activity

from activities.model.errors import Unavailable
from activities.sweep import SweepActivities
from worker.schedules import SHORTEST_RUN_TIMEOUT, is_paused
from worker.temporal import Temporal
from workflows.jobs import GAUGES_TAKEOVER
from workflows.runtime.contract import SWEEP

log = structlog.get_logger()

SCHEDULED_ONE_IN = 60
RETRY_DELAY = 3.0


def scheduled_interval(interval: float) -> float:
    return round(interval) * SCHEDULED_ONE_IN if interval > GAUGES_TAKEOVER else interval


async def keep_sweeping(temporal: Temporal, sweep: SweepActivities, interval: float) -> None:
    """Sweep at the multiples of the interval that the Schedule leaves out. This runs in the gauges' activity."""
    if scheduled_interval(interval) == interval:
        return
    # A retry makes up for a sweep that its predecessor may have missed.
    after = time.time() - GAUGES_TAKEOVER * (activity.info().attempt > 1)
    while True:
        number = math.floor(after / round(interval)) + 1
        await asyncio.sleep((due := number * round(interval)) - time.time())
        if number % SCHEDULED_ONE_IN:
            try:
                await asyncio.wait_for(_sweep(temporal, sweep), max(SHORTEST_RUN_TIMEOUT, interval))
            except TimeoutError:
                log.warning("a sweep did not finish in time")
        after = max(due, time.time())


async def _sweep(temporal: Temporal, sweep: SweepActivities) -> None:
    said = False
    while True:
        try:
            if not await is_paused(temporal, SWEEP):
                await sweep.sweep(None)
            return
        except Unavailable as error:
            if not said:
                log.warning("step will be retried", step="sweep", cause=str(error))
            said = True
        await asyncio.sleep(RETRY_DELAY)
