"""Delivers AWS Health events to an instance's maintenance timer.

Health events come late, twice and out of order. Workers keep no state, so the memo of the instance's latest timer
records which events are closed and which windows an operator has declined. Each new timer starts with that memo.
"""

import asyncio
from collections.abc import Sequence
from weakref import WeakValueDictionary

from activities.model.events import Cause, InstanceEvent
from worker.temporal import Temporal
from workflows.runtime.contract import CLOSED_MEMO, DECLINED_MEMO

# A new timer carries this many of the newest entries of each list.
MOST_REMEMBERED = 20


def is_settled(event: InstanceEvent, closed: Sequence[str], declined: Sequence[str]) -> bool:
    """Whether a timer has nothing to learn from this event."""
    return event.health_key in closed or (event.cause == Cause.MAINTENANCE and event.window in declined)


class MaintenanceTimers:
    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def deliver(self, event: InstanceEvent) -> None:
        """A closure starts a timer too, so that it is remembered even if it has overtaken its event."""
        # An event and its closure can come in one batch. The second must read the memo that the first has left.
        async with self._locks.setdefault(event.instance_id, asyncio.Lock()):
            while not await self._try_to_deliver(event):
                pass

    async def _try_to_deliver(self, event: InstanceEvent) -> bool:
        """Return False if the timer ended after its memo was read."""
        latest = await self._temporal.latest_run(event)
        memo = await latest.memo() if latest else {}
        closed, declined = memo.get(CLOSED_MEMO, []), memo.get(DECLINED_MEMO, [])
        if is_settled(event, closed, declined):
            return True
        if latest and not latest.close_time:
            # If the timer has just ended, signal-with-start would start one without what it added to its memo.
            return await self._temporal.tell_run(event, latest.id, latest.run_id)
        carried = {CLOSED_MEMO: closed[-MOST_REMEMBERED:], DECLINED_MEMO: declined[-MOST_REMEMBERED:]}
        await self._temporal.hand_over(event, memo=carried)
        return True
