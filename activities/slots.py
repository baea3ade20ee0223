"""Defines the activities with which the slot workflow checks on the runs."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from activities.model.errors import Unavailable
from activities.model.slots import (
    ANSWER_SIGNAL,
    CLAIM_QUERY,
    Answer,
    Claim,
    RollCall,
)

_RPC_TIMEOUT = timedelta(seconds=10)
_AT_ONCE = 16


@dataclass(frozen=True)
class SlotActivities:
    @activity.defn(name="roll_call")
    async def roll_call(self, request: RollCall) -> list[Claim]:
        """Collect the claims of all open runs, for a slot workflow that has started without any state."""
        client, semaphore = activity.client(), asyncio.Semaphore(_AT_ONCE)

        async def ask(workflow_id: str) -> Claim | None:
            run = client.get_workflow_handle(workflow_id)
            async with semaphore:
                with suppress(RPCError, WorkflowQueryFailedError):
                    claim: Claim = await run.query(CLAIM_QUERY, result_type=Claim, rpc_timeout=_RPC_TIMEOUT)
                    return claim
                # The query failed, so ask by signal, which waits until the run can handle it.
                with suppress(RPCError):
                    await run.signal(ANSWER_SIGNAL, Answer(ticket=0, repeat=True), rpc_timeout=_RPC_TIMEOUT)
            return None

        query = (
            f"WorkflowType = '{request.workflow_type}' AND ExecutionStatus = 'Running'"
            f" AND TaskQueue = '{activity.info().task_queue}'"
        )
        try:
            runs = sorted([run async for run in client.list_workflows(query)], key=lambda run: run.start_time)
        except RPCError as error:
            raise Unavailable(f"cannot list runs: {error}") from error
        claims = await asyncio.gather(*(ask(run.id) for run in runs))
        return [claim for claim in claims if claim and claim.state != "free"]

    @activity.defn(name="find_ended")
    async def find_ended(self, claims: list[Claim]) -> list[Claim]:
        """Return the claims whose run has ended, and so will never give its slot back."""
        return [claim for claim in claims if await _has_ended(claim)]


async def _has_ended(claim: Claim) -> bool:
    run = activity.client().get_workflow_handle(claim.workflow_id, run_id=claim.run_id)
    try:
        return (await run.describe(rpc_timeout=_RPC_TIMEOUT)).status != WorkflowExecutionStatus.RUNNING
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return True
        raise Unavailable(f"cannot describe {claim.workflow_id}: {error}") from error
