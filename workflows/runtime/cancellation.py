"""Turns a request to cancel a workflow into a call to its `on_cancel`, so that it cannot unwind a run halfway."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from temporalio import workflow


class Cancellable(Protocol):
    def on_cancel(self) -> None: ...


W = TypeVar("W", bound=Cancellable)
In = TypeVar("In")
Out = TypeVar("Out")
Run = Callable[[W, In], Coroutine[Any, Any, Out]]


def outlives_cancellation(run: Run[W, In, Out]) -> Run[W, In, Out]:
    @functools.wraps(run)
    async def shielded(self: W, request: In) -> Out:
        task = asyncio.create_task(run(self, request))
        try:
            await workflow.wait_condition(task.done)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:  # The worker is dropping the run from its cache.
                raise
            self.on_cancel()
            await workflow.wait_condition(task.done)
        return task.result()

    return shielded
