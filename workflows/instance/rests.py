"""Lets a wait that has nothing to do go on in an activity that seldom heartbeats.

Temporal is slow to notice that the worker of such an activity has died. So the run does not depend on that worker:
it ends the rest itself when there may be work again, and then waits no longer than the takeover time for an answer.
"""

from collections.abc import Callable
from typing import TypeVar

from temporalio import workflow

from activities.model.progress import REST_FACTOR, Pace, Waited
from workflows.core.clocks import Clocks
from workflows.runtime.calls import Calls, cancel_and_wait, wait_at_most
from workflows.runtime.patches import Patch

W = TypeVar("W", bound=Waited)


class Rests:
    def __init__(self, calls: Calls, clocks: Clocks) -> None:
        self.silent_for = REST_FACTOR * calls.takeover_time
        self._is_unanswered = False  # The last activity was resting, and has not answered its cancellation.
        self._takeover_time = calls.takeover_time
        self._calls = calls
        self._clocks = clocks
        self._is_allowed = True
        self._is_woken = False
        self._ends_at: float | None = None

    def wake(self) -> None:
        self._is_woken = True

    def next_attempt(self) -> dict[str, object]:
        """Returns the fields of `Timed` for the activity that is about to start."""
        fields: dict[str, object] = {"pace": self._pace(), "takes_over": self._is_unanswered}
        self._is_woken = self._is_unanswered = False
        return fields

    def _pace(self) -> Pace:
        if self._clocks.near_ceiling or not self._is_allowed:
            return "brisk"
        return "resting" if workflow.time() < (self._ends_at or 0) and not self._is_woken else "may rest"

    def record(self, waited: Waited | None) -> None:
        self._ends_at = None
        if waited and waited.rest_for:
            self._is_allowed = self._calls.is_lean or workflow.patched(Patch.RESTS)
            self._ends_at = workflow.time() + waited.rest_for + self._takeover_time

    def forget(self) -> None:
        """A new step does not inherit the rest of the one before."""
        self._ends_at, self._is_unanswered = None, False

    async def outcome(self, handle: workflow.ActivityHandle[W], is_over: Callable[[], bool]) -> W | None:
        await wait_at_most(
            (self._ends_at or 0) - workflow.time(),
            lambda: is_over() or self._is_woken or self._clocks.near_ceiling,
            "until the wait may have work again",
        )
        if not handle.done():
            handle.cancel()
            self._is_unanswered = not await wait_at_most(
                self._takeover_time, handle.done, "until the wait has stopped"
            )
        if self._is_unanswered:
            handle.add_done_callback(lambda late: late.cancelled() or late.exception())
            return None
        return await cancel_and_wait(handle)
