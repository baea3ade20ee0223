"""Keeps a resting activity in touch with Temporal by describing its workflow, which Temporal Cloud does not bill.

An activity hears of its cancellation only in the reply to a heartbeat, so a resting one sends a heartbeat as soon as
the description shows that one is wanted.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.service import RPCError

from activities.model.errors import Unavailable
from activities.model.progress import REST_FACTOR, Spent

# A resting activity heartbeats after this share of its timeout.
SILENT_SHARE = 0.8
LOOKS_PER_TAKEOVER = 3


async def heartbeat_when_asked(heartbeat: Callable[[], None]) -> None:
    """Raise `Unavailable` once Temporal has not answered for the takeover time, since the run may have moved on."""
    info, answered_at = activity.info(), time.monotonic()
    assert info.heartbeat_timeout
    takeover_time = info.heartbeat_timeout.total_seconds() / REST_FACTOR
    while True:
        await asyncio.sleep(takeover_time / LOOKS_PER_TAKEOVER)
        try:
            pending = await _pending(takeover_time)
        except (RPCError, TimeoutError) as error:
            if time.monotonic() > answered_at + takeover_time:
                raise Unavailable(f"Temporal did not answer: {str(error) or 'timed out'}") from None
            continue
        answered_at = time.monotonic()
        started = [
            each for each in pending if each.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        ]
        if not any((each.activity_id, each.attempt) == (info.activity_id, info.attempt) for each in started):
            heartbeat()


async def spent_by_predecessor(known: Spent) -> Spent:
    """Return the clocks from the last heartbeat of the resting activity that this one takes over from."""
    info, found = activity.info(), [known]
    with suppress(RPCError, TimeoutError):
        for each in await _pending(timeout=1):
            if each.activity_type.name == info.activity_type and each.heartbeat_details.payloads:
                found += await activity.client().data_converter.decode(
                    each.heartbeat_details.payloads[:1], [Spent]
                )
    return max(found, key=lambda spent: (spent.rests, spent.work + spent.stalled))


async def _pending(timeout: float) -> Sequence[PendingActivityInfo]:
    info = activity.info()
    assert info.workflow_id
    run = activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    described = await asyncio.wait_for(run.describe(rpc_timeout=timedelta(seconds=timeout)), timeout)
    return described.raw_description.pending_activities
