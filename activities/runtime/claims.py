"""Delivers a run's claim on a slot beside an activity's own work."""

import asyncio
from contextlib import suppress

from temporalio import activity
from temporalio.service import RPCError

from activities.model.slots import CLAIM_SIGNAL, CarriedClaim

# The hook matters more than the claim, which the run sends itself if it is not confirmed in this time.
LONGEST_WAIT = 0.8


def start_delivery(carried: CarriedClaim | None) -> "asyncio.Task[bool]":
    """The task says whether Temporal has taken the claim. It goes on even if the activity fails."""
    return asyncio.create_task(_deliver(carried))


async def _deliver(carried: CarriedClaim | None) -> bool:
    if carried:
        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                await (
                    activity.client()
                    .get_workflow_handle(carried.slots_id)
                    .signal(CLAIM_SIGNAL, carried.claim)
                )
            return True
    return False
