"""How our activities run under Temporal: heartbeats, expected failures, and the reports of a long wait."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.model.errors import Denied, Unavailable
from activities.model.progress import Checkpoint, Progress, Spent, Stopwatch, Waited
from activities.model.requests import InstanceRef, Timed
from activities.runtime import metrics
from activities.runtime.tasks import alongside
from activities.runtime.uptime import Uptime

log = structlog.get_logger()

PROGRESS_SIGNAL = "progress"
TROUBLE_SIGNAL = "trouble"
TELLING_ATTEMPTS = (8, 512)  # After about 4 s and 20 min.
HEARTBEATS_PER_TIMEOUT = 3
LONGEST_RETRY_DELAY = 3.0
LOCAL_SHARE = 0.6
# A wait that is merely slow reports after this long, so that a quick drain adds nothing to the history.
QUIET_TIME = 2.0
QUIET_TIME_WHILE_PODS_STOP = 8.0

# What the running activity sends with each heartbeat. A retry starts from the last one that arrived.
_details: ContextVar[list[Callable[[], object]]] = ContextVar("details")
_waits: set[Stopwatch] = set()
metrics.BLOCKED.set_function(lambda: sum(wait.progress.blocked for wait in _waits))


class ActivityInterceptor(Interceptor):
    """Heartbeats every activity, so that a dead worker's are retried at once, and quietens expected failures."""

    def __init__(self, uptime: Uptime) -> None:
        self._uptime = uptime

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._uptime)


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, uptime: Uptime) -> None:
        super().__init__(next)
        self._uptime = uptime

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        structlog.contextvars.bind_contextvars(workflow_id=info.workflow_id, **_subject(input))
        _details.set([])
        if info.is_local:
            return await self._try_briefly(input, info)
        try:
            self._uptime.check_awake()
            async with alongside(_keep_beating(info)):
                return await super().execute_activity(input)
        except Unavailable as error:
            if info.attempt & (info.attempt - 1) == 0:  # Attempts 1, 2, 4, 8...: an outage stays readable.
                say = log.error if isinstance(error, Denied) else log.warning
                say("step will be retried", step=info.activity_type, attempt=info.attempt, cause=str(error))
            if info.attempt in TELLING_ATTEMPTS and input.args and isinstance(input.args[0], InstanceRef):
                await _tell_run(TROUBLE_SIGNAL, f"{info.activity_type} keeps failing: {error}")
            delay = min(LONGEST_RETRY_DELAY, 0.2 * info.attempt) * random.uniform(0.5, 1)
            raise _expected(str(error), delay) from None
        except asyncio.CancelledError:
            if _cancel_requested():
                raise
            raise _expected("handed over to another worker", 0.01) from None

    async def _try_briefly(self, input: ExecuteActivityInput, info: activity.Info) -> Any:
        """A scheduled attempt follows a failure, and reports it. Temporal's own timeout would log warnings."""
        assert info.start_to_close_timeout
        try:
            self._uptime.check_awake()
            async with asyncio.timeout(info.start_to_close_timeout.total_seconds() * LOCAL_SHARE):
                return await super().execute_activity(input)
        except (Unavailable, TimeoutError, asyncio.CancelledError) as error:
            raise ApplicationError(
                str(error) or "not done in time", category=ApplicationErrorCategory.BENIGN
            ) from None


def _subject(input: ExecuteActivityInput) -> dict[str, object]:
    request = input.args[0] if input.args else None
    node = getattr(request, "node", None)
    return {"instance": getattr(request, "instance_id", None), "node": getattr(node, "name", node)}


def _expected(message: str, retry_in: float) -> ApplicationError:
    _beat()
    delay = timedelta(seconds=retry_in)
    return ApplicationError(message, category=ApplicationErrorCategory.BENIGN, next_retry_delay=delay)


def _cancel_requested() -> bool:
    details = activity.cancellation_details()
    return details is not None and (details.cancel_requested or details.paused or details.reset)


def _beat() -> None:
    activity.heartbeat(*([read() for read in _details.get()] or activity.info().heartbeat_details))


async def _keep_beating(info: activity.Info) -> None:
    while info.heartbeat_timeout:
        await asyncio.sleep(info.heartbeat_timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT)
        _beat()


async def run_wait(uptime: Uptime, work: Timed, wait: Callable[[Stopwatch], Awaitable[Waited]]) -> Waited:
    """Run a long wait so that its clocks survive a retry or an interruption, and the workflow can show it."""
    saved = activity.info().heartbeat_details
    stopwatch = Stopwatch(
        work.limits, Spent.model_validate(saved[0]) if saved else work.spent, uptime.seconds
    )
    _details.get().append(lambda: stopwatch.spent)
    _waits.add(stopwatch)
    try:
        with uptime.measuring():
            async with alongside(_report(stopwatch, work.turn)):
                return await wait(stopwatch)
    except asyncio.CancelledError:
        details = activity.cancellation_details()
        if details and details.cancel_requested:
            return stopwatch.ended("interrupted")
        raise
    finally:
        _waits.discard(stopwatch)


async def _tell_run(signal: str, payload: object) -> bool:
    info = activity.info()
    assert info.workflow_id
    run = activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    with suppress(RPCError):
        await run.signal(signal, payload, rpc_timeout=timedelta(seconds=5))
        return True
    return False


async def _report(stopwatch: Stopwatch, turn: int) -> None:
    quiet_since, reported, pause = time.monotonic(), (Progress(), stopwatch.spent.forced), 0.5
    while True:
        await asyncio.sleep(0.5)
        # Which pods were forced is news even when the list of pods reads the same.
        progress, forced = stopwatch.progress, stopwatch.spent.forced
        all_leave = progress.pods and all(pod.state in ("evicting", "stopping") for pod in progress.pods)
        is_slow = time.monotonic() > quiet_since + (QUIET_TIME_WHILE_PODS_STOP if all_leave else QUIET_TIME)
        if not progress.waiting_for:
            quiet_since = quiet_since and time.monotonic()
        if (progress, forced) == reported or not (progress.blocked or forced or is_slow):
            continue
        checkpoint = Checkpoint(turn=turn, time=time.time(), progress=progress, spent=stopwatch.spent)
        if await _tell_run(PROGRESS_SIGNAL, checkpoint):
            reported, quiet_since = (progress, forced), 0
            # Ever less often, so that a pod which flaps for two days cannot fill the history.
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, 120)
