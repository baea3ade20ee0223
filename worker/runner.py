"""The Temporal workers of one replica, tuned so that another replica takes over within seconds."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.execution import HEARTBEATS_PER_TIMEOUT, Supervision
from activities.uptime import Uptime
from activities.values import Value
from worker.logs import CORE_LOGGER
from worker.replays import GuardedRunner
from workflows.chores import Census, HookSync, Restore, Sweep
from workflows.launch import Launch
from workflows.lookup import Lookup
from workflows.maintenance import Maintenance
from workflows.names import waits_queue
from workflows.slots import DrainSlots
from workflows.termination import Termination

WORKFLOWS = (Termination, Launch, Maintenance, DrainSlots, Sweep, HookSync, Restore, Lookup, Census)
# Activities are coroutines that mostly wait, so the limit is far above any drain concurrency.
MOST_ACTIVITIES = 2000
# Each open poll of a frozen worker swallows a task for one takeover time, so there are few.
POLLS = 2
# A call that is under way gets this long to finish on SIGTERM. A wait is handed over at once.
SHUTDOWN_GRACE = timedelta(seconds=1)


def make_runtime(metrics_address: str) -> Runtime:
    logs = LoggingConfig(
        filter=TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=LogForwardingConfig(logger=logging.getLogger(CORE_LOGGER)),
    )
    metrics = PrometheusConfig(
        metrics_address, counters_total_suffix=True, unit_suffix=True, durations_as_seconds=True
    )
    return Runtime(telemetry=TelemetryConfig(logging=logs, metrics=metrics))


def sandbox() -> SandboxedWorkflowRunner:
    """Workflow code is reloaded and restricted for each run. Modules that only define values are shared."""
    shared = ("activities", "workflows.contract", "workflows.names")
    return GuardedRunner(SandboxRestrictions.default.with_passthrough_modules(*shared))


class Runner:
    def __init__(
        self,
        client: Client,
        task_queue: str,
        activities: Sequence[Callable[..., Any]],
        uptime: Uptime,
        takeover_time: float,
        workflows: Sequence[type] = WORKFLOWS,
    ) -> None:
        Value.build_all()
        shared: dict[str, Any] = {
            "activities": activities,
            "interceptors": [Supervision(uptime)],
            "max_concurrent_activities": MOST_ACTIVITIES,
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(POLLS),
            "max_heartbeat_throttle_interval": timedelta(seconds=takeover_time / HEARTBEATS_PER_TIMEOUT),
        }
        self._workers = (
            Worker(
                client,
                task_queue=task_queue,
                workflows=workflows,
                workflow_runner=sandbox(),
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2 * POLLS),
                nonsticky_to_sticky_poll_ratio=0.5,
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=takeover_time / 3),
                graceful_shutdown_timeout=SHUTDOWN_GRACE,
                **shared,
            ),
            Worker(client, task_queue=waits_queue(task_queue), **shared),
        )

    @property
    def running(self) -> bool:
        return all(worker.is_running for worker in self._workers)

    async def run(self) -> None:
        await asyncio.gather(*(worker.run() for worker in self._workers))

    async def shutdown(self) -> None:
        await asyncio.gather(*(worker.shutdown() for worker in self._workers))
