"""The one place for activity timeouts and retries."""

import asyncio
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from workflows.runtime.names import waits_queue
from workflows.runtime.patches import Patch

In = TypeVar("In")
Out = TypeVar("Out")
Activity = Callable[[Any, In], Coroutine[Any, Any, Out]]

# Activities are retried for ever, because an API error is never a reason to give up. The delay is short and flat,
# because the usual cause is a dead worker. An activity that fails asks for a longer delay itself.
RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.1), backoff_coefficient=1)
CALL_TIMEOUT = timedelta(minutes=2)
# This is longer than AWS's 48 h, because the clocks end a wait and the heartbeat timeout finds a dead worker.
WAIT_TIMEOUT = timedelta(days=3)
# The local attempts of one workflow task share this much of its timeout. The SDK would split a longer task in two.
LOCAL_SHARE = 0.7
SHORTEST_LOCAL_ATTEMPT = 0.3


class Calls:
    def __init__(self, takeover_time: float) -> None:
        self.takeover_time = takeover_time
        self.is_lean = False  # A termination sets this, unless its history is older than `Patch.LEAN`.
        self._is_trying = False
        # This is the history's length, and the time, at the present workflow task's first local attempt.
        self._task = 0, 0.0

    def start(
        self,
        method: Activity[In, Out],
        request: In,
        summary: str | None = None,
        *,
        long: bool = False,
        give_up_after: float | None = None,
        silent_for: float | None = None,
    ) -> workflow.ActivityHandle[Out]:
        """Another worker takes the activity over once it has been `silent_for` so long, or for the takeover time."""
        return workflow.start_activity_method(
            method,
            request,
            task_queue=waits_queue(workflow.info().task_queue) if long else None,
            start_to_close_timeout=WAIT_TIMEOUT if long else CALL_TIMEOUT,
            schedule_to_close_timeout=timedelta(seconds=give_up_after) if give_up_after else None,
            heartbeat_timeout=timedelta(seconds=silent_for or self.takeover_time),
            retry_policy=RETRY,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary,
        )

    async def try_here(
        self, method: Activity[In, Out], request: In, summary: str | None = None
    ) -> Out | None:
        """Makes one short attempt as a local activity, which spares the server two tasks. Returns None if it fails.

        The run handles no signal meanwhile. The attempt is repeated if its workflow task is lost.
        """
        if self._is_trying:  # Two at once are known to break replay.
            return None
        if (length := workflow.info().get_current_history_length()) != self._task[0]:
            self._task = length, workflow.time()
        time_left = self._task[1] + LOCAL_SHARE * self.takeover_time - workflow.time()
        self._is_trying = True
        try:
            return await workflow.execute_local_activity_method(
                method,
                request,
                start_to_close_timeout=timedelta(seconds=max(SHORTEST_LOCAL_ATTEMPT, time_left)),
                retry_policy=RetryPolicy(maximum_attempts=1),
                summary=summary,
            )
        except FailureError:  # A local activity's error is raised bare, and its timeout as an ActivityError.
            return None
        finally:
            self._is_trying = False


def in_background(work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
    """Starts a task that nothing awaits, and logs its failure, which would otherwise go unseen."""

    def report(task: "asyncio.Task[None]") -> None:
        error = None if task.cancelled() else task.exception()
        # Activities are retried for ever, so an ActivityError only means that one was cancelled.
        if isinstance(error, Exception) and not isinstance(error, ActivityError):
            workflow.logger.error("a background task failed", exc_info=error)

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    return task


async def cancel_and_wait(handle: workflow.ActivityHandle[Out]) -> Out | None:
    """Cancels the activity if it still runs, and waits until it has stopped. Returns its result, if it has one."""
    if handle.done():
        return None if _was_cancelled(handle) and workflow.patched(Patch.CANCELLED_TWICE) else handle.result()
    handle.cancel()
    await workflow.wait_condition(handle.done)
    return None if _was_cancelled(handle) else handle.result()


def _was_cancelled(handle: workflow.ActivityHandle[Out]) -> bool:
    return handle.cancelled() or isinstance(handle.exception(), ActivityError)


async def wait_at_most(seconds: float, condition: Callable[[], bool], summary: str) -> bool:
    try:
        await workflow.wait_condition(condition, timeout=max(seconds, 0.001), timeout_summary=summary)
    except TimeoutError:
        return False
    return True
