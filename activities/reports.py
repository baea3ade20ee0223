"""Defines the activities that report on runs, through metrics, Node events and the webhook."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import structlog
from temporalio import activity
from temporalio.api.workflowservice.v1 import CountWorkflowExecutionsRequest
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from activities.model.errors import Misconfigured
from activities.model.requests import InstanceRef
from activities.model.rolls import ROLL, RollGauges
from activities.model.slots import SlotsState
from activities.model.values import Value, plain
from activities.outbound.outbox import post_or_queue
from activities.outbound.webhook import News
from activities.runtime import metrics
from activities.runtime.rpc import read_once
from activities.runtime.tasks import alongside
from activities.services import Services

log = structlog.get_logger()

GAUGES_INTERVAL = 5.0
_RPC_TIMEOUT = timedelta(seconds=5)


class RunMetrics(InstanceRef):
    kind: str
    result: str
    summary: str
    group: str | None = None
    succeeded: bool | None = None  # This is None if the run had nothing to do.
    seconds: float = 0
    steps: dict[str, float] = {}
    outcomes: dict[str, bool] = {}


class GaugesRequest(Value):
    workflow_type: str
    slots_id: str
    task_queue: str
    is_resting: bool = False  # Version 1 asks for a heartbeat every few seconds.


@dataclass(frozen=True)
class ReportActivities:
    services: Services
    keep_sweeping: Callable[[], Coroutine[Any, Any, None]] = lambda: asyncio.sleep(0)

    @activity.defn(name="tally")
    async def tally(self, tally: RunMetrics) -> None:
        if tally.node and tally.succeeded is not None:
            # The cordon step posts this event. Post it here if that step did not run.
            if tally.kind == "terminate" and "cordon" not in tally.steps:
                await self.services.events.emit(tally, "LifecycleHookReceived", "the node is not cordoned")
            reason = "LifecycleHookProcessed" if tally.succeeded else "LifecycleHookFailed"
            await self.services.events.emit(tally, reason, tally.summary, asgName=tally.group)
        # Update the metrics last and with no await between them, so that a cancelled attempt counts nothing.
        metrics.RUNS.labels(tally.kind, tally.result).inc()
        for step, seconds in tally.steps.items():
            metrics.STEP_SECONDS.labels(step).observe(seconds)
        for outcome in tally.outcomes.items():
            metrics.STEP_OUTCOMES[outcome].inc()
        if tally.succeeded is None:
            metrics.REJECTED_EVENTS.inc()
        elif tally.kind == "terminate":
            (metrics.SUCCESSFUL_EVENTS if tally.succeeded else metrics.FAILED_EVENTS).inc()
            metrics.RECENT_DURATIONS.append(tally.seconds)

    @activity.defn(name="notify")
    async def notify(self, news: News) -> None:
        try:
            await post_or_queue(self.services.webhook, news)
        except Misconfigured as error:
            log.warning("the webhook refused an event", node=news.node, cause=str(error))
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(str(error), non_retryable=True, category=benign) from None

    @activity.defn(name="census")
    async def census(self, request: GaugesRequest) -> None:
        """Keep the cluster-wide gauges current. Only one replica runs this, so their sum over replicas is right."""
        if not request.is_resting:
            return  # This ends the workflow, and the workers start one that costs less.
        slots = _SlotsReader(request.slots_id)
        try:
            async with alongside(self.keep_sweeping()):
                while True:
                    await _count(request, slots)
                    await asyncio.sleep(GAUGES_INTERVAL)
        finally:
            _set_gauges(0, SlotsState())
            _set_roll_gauges([])


class _SlotsReader:
    """Temporal Cloud bills a query but not a description, so the slots are queried only if their history has grown."""

    def __init__(self, slots_id: str) -> None:
        self._handle = activity.client().get_workflow_handle(slots_id)
        self._version = "", 0
        self._state = SlotsState()

    async def read(self) -> SlotsState:
        described = await self._handle.describe(rpc_timeout=_RPC_TIMEOUT)
        if (version := (described.run_id, described.history_length)) != self._version:
            self._state = await self._handle.query("status", result_type=SlotsState, rpc_timeout=_RPC_TIMEOUT)
            self._version = version
        return self._state


async def _count(request: GaugesRequest, reader: _SlotsReader) -> None:
    try:
        slots = await reader.read()
    except (RPCError, WorkflowQueryFailedError):
        return  # The gauges keep their last values until Temporal answers.
    metrics.LAST_CONTACT.labels("temporal").set_to_current_time()
    _set_gauges(await _count_terminations(request, slots), slots)
    with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
        async with asyncio.timeout(_RPC_TIMEOUT.total_seconds()):
            _set_roll_gauges(await _read_rolls(request))
    # A roll's hold outlasts a refresh that is cancelled or fails, and so must its alert.
    for hold in slots.holds:
        if hold.group and (hold.by or "").endswith(f"roll-{hold.group}"):
            metrics.ROLL_STOPPED.labels(plain(hold.group, 255)).set(1)


async def _read_rolls(request: GaugesRequest) -> list[RollGauges]:
    client = activity.client()
    query = f"WorkflowType = '{ROLL}' AND ExecutionStatus = 'Running' AND TaskQueue = '{request.task_queue}'"
    rolls = [client.get_workflow_handle(run.id) async for run in client.list_workflows(query)]
    return list(await asyncio.gather(*(roll.query("status", result_type=RollGauges) for roll in rolls)))


def _set_roll_gauges(rolls: Sequence[RollGauges]) -> None:
    for gauge in (metrics.ROLL_NODES, metrics.ROLL_FORCED, metrics.ROLL_SECONDS_LEFT, metrics.ROLL_STOPPED):
        gauge.clear()
    for roll in rolls:
        group = plain(roll.group, 255)
        for state, count in {"done": roll.done, "draining": roll.draining, "left": roll.left}.items():
            metrics.ROLL_NODES.labels(group, state).set(count)
        metrics.ROLL_FORCED.labels(group).set(roll.forced_drains)
        metrics.ROLL_STOPPED.labels(group).set(roll.stopped is not None)
        if roll.seconds_left is not None:
            metrics.ROLL_SECONDS_LEFT.labels(group).set(roll.seconds_left)


async def _count_terminations(request: GaugesRequest, slots: SlotsState) -> int:
    client = activity.client()
    query = (
        f"WorkflowType = '{request.workflow_type}' AND ExecutionStatus = 'Running'"
        f" AND TaskQueue = '{request.task_queue}'"
    )
    count = CountWorkflowExecutionsRequest(namespace=client.namespace, query=query)
    try:
        async with asyncio.timeout(_RPC_TIMEOUT.total_seconds()):
            reply = await read_once(client.workflow_service.count_workflow_executions, count)
    except (RPCError, TimeoutError):
        # Temporal's visibility store can fail alone. The runs that hold or await a slot are still known.
        return len(slots.claims or ())
    return reply.count


def _set_gauges(terminating: int, slots: SlotsState) -> None:
    metrics.TERMINATING.set(terminating)
    metrics.WAITING.set(sum(claim.state == "waiting" for claim in slots.claims or ()))
    metrics.HELD_GROUPS.clear()  # Remove the series of the holds that have ended.
    for hold in slots.holds:
        by = "forced_drains" if hold.automatic else "operator"
        metrics.HELD_GROUPS.labels(plain(hold.group or "*", 255), by).set(1)
