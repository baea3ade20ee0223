"""Decides when a replica polls Temporal for another task. The SDK asks for a permit before each poll.

A task's timeout starts when a worker takes it. A replica that takes more than it can finish in time has them all
time out and replayed, and then never catches up. Tasks that it leaves with the server lose nothing by waiting.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from activities.runtime.tasks import wait_for_event

FEWEST_WORKFLOW_TASKS, MOST_WORKFLOW_TASKS = 1, 12
# After this long without a task, the limit starts low again, since the node may have become busy meanwhile.
IDLE_AFTER = 2.0
_RECHECK = 0.25


@dataclass
class _Permit(SlotPermit):
    used_at: float | None = None
    waited_before: float = 0


class Admission(CustomSlotSupplier):
    """Gives out permits while `is_open` holds and fewer than `limit` tasks are in hand.

    A poll that is already open still brings its task.
    """

    def __init__(
        self, is_open: Callable[[], bool], limit: float, waited: Callable[[], float] = lambda: 0
    ) -> None:
        """`waited` gives the seconds so far for which tasks have waited on other services."""
        self._waited = waited
        self.limit = limit
        self._is_open = is_open
        self._in_hand = 0
        self._loop = asyncio.get_running_loop()
        self._freed = asyncio.Event()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while (permit := self.try_reserve_slot(ctx)) is None:
            self._freed.clear()
            await wait_for_event(self._freed, _RECHECK)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        return _Permit() if self._in_hand < self.limit and self._is_open() else None

    # The SDK calls the next two from its own threads.
    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        ctx.permit.used_at, ctx.permit.waited_before = time.monotonic(), self._waited()
        self._loop.call_soon_threadsafe(self._begin)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        if isinstance(ctx.permit, _Permit) and ctx.permit.used_at is not None:
            seconds, waited = time.monotonic() - ctx.permit.used_at, self._waited() - ctx.permit.waited_before
            self._loop.call_soon_threadsafe(self._end, seconds, waited)

    def _begin(self) -> None:
        self._in_hand += 1

    def _end(self, seconds: float, waited: float = 0) -> None:
        self._in_hand -= 1
        self._freed.set()


class WorkflowAdmission(Admission):
    """Takes one more workflow task at once for each that ends quickly, and half as many after a slow one.

    A task that waits for AWS or Kubernetes in a local activity is no sign of a busy worker, until it nears its timeout.
    """

    def __init__(
        self, is_open: Callable[[], bool], task_timeout: float, waited: Callable[[], float] = lambda: 0
    ) -> None:
        super().__init__(is_open, FEWEST_WORKFLOW_TASKS, waited)
        self._task_timeout = task_timeout
        self._ended_at = 0.0

    def _begin(self) -> None:
        if not self._in_hand and time.monotonic() > self._ended_at + IDLE_AFTER:
            self.limit = FEWEST_WORKFLOW_TASKS
        super()._begin()

    def _end(self, seconds: float, waited: float = 0) -> None:
        self._ended_at, timeout = time.monotonic(), self._task_timeout
        if seconds - waited > timeout / 3 or seconds > timeout / 2:
            self.limit = max(FEWEST_WORKFLOW_TASKS, self.limit / 2)
        elif seconds - waited < timeout / 10 and seconds < timeout / 3:
            self.limit = min(MOST_WORKFLOW_TASKS, self.limit + 1)
        super()._end(seconds)
