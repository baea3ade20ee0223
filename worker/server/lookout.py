"""Runs the sweep inside the worker while Temporal is away, and gives the hooks that it finds to the lifeline.

This finds hooks whose message is gone and that no Node records. Those are launch hooks, and hooks that were handed
over just before the outage by a worker that has since died.
"""

import asyncio
from contextlib import suppress

from activities.model.errors import Unavailable
from activities.sweep import SweepActivities
from worker.temporal import LOOK_TIMEOUT, Temporal


async def look_out(temporal: Temporal, sweep: SweepActivities, interval: float) -> None:
    if not interval:
        await asyncio.Future()
    while True:
        if not await _answers(temporal):
            with suppress(Unavailable):
                await sweep.cover_open_hooks()
        await asyncio.sleep(interval)


async def _answers(temporal: Temporal) -> bool:
    try:
        await asyncio.wait_for(temporal.probe(), LOOK_TIMEOUT)
    except (Unavailable, TimeoutError):
        return False
    return True
