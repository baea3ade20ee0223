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


class Calls:
    def __init__(self, takeover_time: float) -> None:
        self._heartbeat_timeout = timedelta(seconds=takeover_time)

    def start(
        self,
        method: Activity[In, Out],
        request: In,
        summary: str | None = None,
        *,
        long: bool = False,
        give_up_after: float | None = None,
    ) -> workflow.ActivityHandle[Out]:
        return workflow.start_activity_method(
            method,
            request,
            task_queue=waits_queue(workflow.info().task_queue) if long else None,
            start_to_close_timeout=WAIT_TIMEOUT if long else CALL_TIMEOUT,
            schedule_to_close_timeout=timedelta(seconds=give_up_after) if give_up_after else None,
            heartbeat_timeout=self._heartbeat_timeout,
            retry_policy=RETRY,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary,
        )

    async def try_here(self, method: Activity[In, Out], request: In) -> Out | None:
        """Makes one short attempt as a local activity, which spares the server two tasks. Returns None if it fails.

        The run handles no signal meanwhile. Never run two at once, which is known to break replay.
        """
        try:
            return await workflow.execute_local_activity_method(
                method,
                request,
                start_to_close_timeout=self._heartbeat_timeout * 0.7,
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        except FailureError:  # A local activity's error is raised bare, and its timeout as an ActivityError.
            return None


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
