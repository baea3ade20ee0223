"""Delivers a run's claim on a slot beside an activity's own work."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from temporalio import activity
from temporalio.service import RPCError

from activities.model.slots import CLAIM_SIGNAL, CarriedClaim
from activities.runtime.execution import remember

# The hook matters more than the claim, which the run sends itself if it is not confirmed in this time.
LONGEST_WAIT = 0.8
# This heartbeat detail spares a retry the delivery. It is false, because any true one means that a hook was completed.
DELIVERED = ""


@asynccontextmanager
async def carrying(carried: CarriedClaim | None) -> AsyncIterator["asyncio.Task[bool]"]:
    """After the block, the task says whether Temporal has taken the claim. It is delivered even if the block fails."""
    delivery = asyncio.create_task(_deliver(carried))
    try:
        yield delivery
    except Exception:
        await delivery
        raise
    await delivery


async def _deliver(carried: CarriedClaim | None) -> bool:
    if carried is None:
        return False
    with suppress(RPCError, TimeoutError):
        if DELIVERED not in activity.info().heartbeat_details:
            slots = activity.client().get_workflow_handle(carried.slots_id)
            await asyncio.wait_for(slots.signal(CLAIM_SIGNAL, carried.claim), LONGEST_WAIT)
        remember(DELIVERED)
        return True
    return False
