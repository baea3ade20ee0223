"""The Temporal workers of one replica, tuned so that another replica takes over within seconds."""

import asyncio
import gc
import logging
import pkgutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from temporalio.worker import FixedSizeSlotSupplier, PollerBehaviorSimpleMaximum, Worker, WorkerTuner
from temporalio.worker.workflow_sandbox import SandboxRestrictions

import workflows as package
from activities.model.values import Value
from activities.replicas import ReplicaActivities
from activities.runtime.execution import HEARTBEATS_PER_TIMEOUT, ActivityInterceptor
from activities.runtime.uptime import Uptime
from worker.logs import CORE_LOGGER
from worker.server.admission import MOST_WORKFLOW_TASKS, Admission, WorkflowAdmission
from worker.server.replays import GuardedRunner, evict_query_copies
from worker.server.reset_guard import ResetGuard
from workflows.drain_slots import DrainSlots
from workflows.jobs import ClusterGauges, HookSync, Lookup, Restore, Sweep
from workflows.launch import Launch
from workflows.maintenance import Maintenance
from workflows.outbox import Outbox
from workflows.replicas import ProbeReplica
from workflows.roll import Roll
from workflows.runtime.names import replicas_queue, waits_queue
from workflows.termination import Termination

WORKFLOWS = (
    Termination,
    Launch,
    Maintenance,
    DrainSlots,
    Sweep,
    HookSync,
    Restore,
    Lookup,
    ClusterGauges,
    Outbox,
    Roll,
)
# Activities are coroutines that mostly wait, so the limit is far above any drain concurrency.
MOST_ACTIVITIES = 2000
# Each open poll of a frozen worker swallows a task for one takeover time, so a worker keeps few open.
POLLS = 2
# On SIGTERM a short activity gets this long to finish. The long waits are handed over at once.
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


def sandbox(*, reload_all: bool = False) -> GuardedRunner:
    """Each run gets its own, restricted copy of the module that defines its workflow.

    The modules that it imports keep no state and are shared, because reloading them takes a quarter of a worker's
    time in a burst. The replay tests set `reload_all`, which subjects those modules to the same restrictions.
    """
    shared = {"activities", "workflows.runtime.contract", "workflows.runtime.names"}
    if not reload_all:
        parts = {module.name for module in pkgutil.iter_modules(package.__path__, "workflows.")}
        shared |= parts - {each.__module__ for each in (*WORKFLOWS, ProbeReplica)}
    return GuardedRunner(SandboxRestrictions.default.with_passthrough_modules(*shared))


def _tuner(workflows: Admission | None = None, activities: Admission | None = None) -> WorkerTuner:
    plenty = FixedSizeSlotSupplier(100)
    return WorkerTuner.create_composite(
        workflow_supplier=workflows or plenty,
        activity_supplier=activities or plenty,
        local_activity_supplier=plenty,
        nexus_supplier=plenty,
    )


class Runner:
    def __init__(
        self,
        client: Client,
        task_queue: str,
        activities: Sequence[Callable[..., Any]],
        uptime: Uptime,
        takeover_time: float,
        workflows: Sequence[type] = WORKFLOWS,
        answers_others: Callable[[], bool] = lambda: True,
    ) -> None:
        def takes_work() -> bool:
            return not uptime.standby.is_set()

        Value.build_all()
        interceptor = ActivityInterceptor(uptime)
        shared: dict[str, Any] = {
            "activities": activities,
            "interceptors": [ResetGuard(), interceptor],
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(POLLS),
            "max_heartbeat_throttle_interval": timedelta(seconds=takeover_time / HEARTBEATS_PER_TIMEOUT),
        }
        runner = sandbox()
        self._workers = (
            Worker(
                client,
                task_queue=task_queue,
                workflows=workflows,
                workflow_runner=runner,
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2 * POLLS),
                nonsticky_to_sticky_poll_ratio=0.5,
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=takeover_time),
                tuner=_tuner(
                    WorkflowAdmission(takes_work, takeover_time, interceptor.local_attempts.seconds),
                    Admission(takes_work, MOST_ACTIVITIES),
                ),
                workflow_task_executor=ThreadPoolExecutor(MOST_WORKFLOW_TASKS, "workflow"),
                graceful_shutdown_timeout=SHUTDOWN_GRACE,
                **shared,
            ),
            Worker(
                client,
                task_queue=waits_queue(task_queue),
                tuner=_tuner(activities=Admission(takes_work, MOST_ACTIVITIES)),
                **shared,
            ),
            Worker(
                client,
                task_queue=replicas_queue(task_queue),
                workflows=[ProbeReplica],
                activities=[ReplicaActivities(uptime.read).probe_services],
                workflow_runner=runner,
                tuner=_tuner(Admission(answers_others, 2)),
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
                max_cached_workflows=0,
                no_remote_activities=True,
            ),
        )
        evict_query_copies(self._workers[0], runner)

    @property
    def running(self) -> bool:
        return all(worker.is_running for worker in self._workers)

    async def run(self) -> None:
        gc.collect()
        gc.freeze()  # The clients and models would otherwise be walked in every full collection.
        await asyncio.gather(*(worker.run() for worker in self._workers))

    async def shutdown(self) -> None:
        await asyncio.gather(*(worker.shutdown() for worker in self._workers))
