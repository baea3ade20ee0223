"""Creates the long-lived workflows, Schedules and search attributes that a deployment needs in Temporal.

Every replica does this, so there is no set-up step.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.runtime import Runtime
from temporalio.service import RPCError, RPCStatusCode

from activities.model.errors import Misconfigured, Unavailable
from activities.model.slots import SlotsState
from activities.model.values import Value
from worker.schedules import set_schedule
from worker.search import register_search_attributes
from worker.temporal import CALL_TIMEOUT, Connector, Temporal
from workflows.runtime.contract import CLUSTER_GAUGES, SLOTS, JobRequest
from workflows.runtime.names import Names, slots_id

log = structlog.get_logger()

UPKEEP_INTERVAL = 5.0
# A server that has just started creates its namespaces a moment after it begins to answer.
NAMESPACE_ATTEMPTS = 5


async def enter_namespace(
    connector: Connector, runtime: Runtime, check: Callable[[Client], Awaitable[None]]
) -> Client:
    """Wait for Temporal, however long it takes, and check that we may work in the namespace."""
    said, missing = "", 0
    while True:
        try:
            client = await connector.connect(runtime)
            await check(client)
            return client
        except (Unavailable, RPCError) as error:
            missing += isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND
            if missing == NAMESPACE_ATTEMPTS:
                raise Misconfigured(
                    f"Temporal has no namespace {connector.namespace}; create it, or correct --temporal-namespace"
                ) from error
            if str(error) != said and not missing:
                log.warning("waiting for Temporal", cause=(said := str(error)))
            await asyncio.sleep(1)


async def check_sharing(client: Client, names: Names) -> None:
    """Refuse to start if another queue's deployment would use the same workflow ids in this namespace."""
    query = f"WorkflowType = '{SLOTS}' AND ExecutionStatus = 'Running'"
    async for other in client.list_workflows(query, rpc_timeout=timedelta(seconds=CALL_TIMEOUT)):
        cluster = await other.memo_value("cluster", "")
        if other.id != slots_id(names.task_queue) and cluster == (names.cluster or ""):
            raise Misconfigured(
                f"another queue uses the Temporal namespace {client.namespace} under the same cluster name;"
                f" give each its own --cluster-name or, if that queue is retired, terminate workflow {other.id}"
            )


async def keep_up(temporal: Temporal, schedules: Mapping[str, float]) -> None:
    """`schedules` gives the interval of each scheduled workflow, or 0 if it is turned off."""
    names, takeover, set_up = temporal.names, temporal.takeover_time, False
    await temporal.connected()
    while True:
        with suppress(Unavailable):
            slots = SlotsState(takeover_time=takeover)
            if await _start(temporal, SLOTS, slots_id(names.task_queue), slots, "Grants drain slots"):
                set_up = False
            gauges = JobRequest(takeover_time=takeover)
            await _start(
                temporal,
                CLUSTER_GAUGES,
                names.schedule_id(CLUSTER_GAUGES),
                gauges,
                "Keeps the cluster-wide gauges",
            )
            if not (set_up and temporal.searchable):
                async with temporal.calling() as client:
                    temporal.searchable = await register_search_attributes(client)
            # Schedules are written only at start, or when Temporal has lost its data. Otherwise replicas with
            # different settings would keep undoing each other during a rollout.
            if not set_up:
                for workflow_type, interval in schedules.items():
                    await set_schedule(temporal, workflow_type, interval)
                set_up = temporal.prepared = True
        await asyncio.sleep(UPKEEP_INTERVAL if set_up else 1)


async def _start(
    temporal: Temporal, workflow_type: str, workflow_id: str, request: Value, purpose: str
) -> bool:
    """Start the workflow unless it is running, and return whether it had to be started."""
    async with temporal.calling() as client:
        try:
            await client.start_workflow(
                workflow_type,
                request,
                id=workflow_id,
                task_queue=temporal.names.task_queue,
                task_timeout=timedelta(seconds=temporal.takeover_time),
                memo={"cluster": temporal.names.cluster or ""},
                static_summary=f"{purpose}, for as long as lifecycle-manager is installed",
            )
        except WorkflowAlreadyStartedError:
            return False
    return True
