"""What a deployment has in Temporal, and the removal of what would otherwise stay there for ever."""

from collections.abc import Collection
from datetime import timedelta

from temporalio.service import RPCError, RPCStatusCode

from activities.hooks.plan import Action
from activities.model.values import spell_time
from worker.commands.enrollment.report import Report
from worker.schedules import set_schedule
from worker.temporal import Temporal
from workflows.runtime.contract import CLUSTER_GAUGES, MAINTENANCE, SLOTS, STATUS_QUERY, Status

WORKER_ANSWERS_IN = timedelta(seconds=5)
_UNANSWERED = (RPCStatusCode.CANCELLED, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.FAILED_PRECONDITION)


class Remains:
    def __init__(self, temporal: Temporal, report: Report, *, dry_run: bool) -> None:
        self._temporal = temporal
        self._report = report
        self._dry_run = dry_run
        self._workers_are_gone = False

    async def open_runs(self, types: Collection[str]) -> list[str]:
        """By task queue and type, so that a forgotten --cluster-name hides none."""
        query = f"TaskQueue = '{self._temporal.names.task_queue}' AND ExecutionStatus = 'Running'"
        async with self._temporal.calling() as client:
            return sorted(
                [run.id async for run in client.list_workflows(query) if run.workflow_type in types]
            )

    async def remove_schedule(self, job: str) -> None:
        name = self._temporal.names.schedule_id(job)
        async with self._temporal.calling() as client:
            try:
                await client.get_schedule_handle(name).describe()
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return
                raise
        if not self._dry_run:
            await set_schedule(self._temporal, job, 0)
        self._report.add(Action.REMOVE, "schedule", name)

    async def end_timers(self) -> None:
        """They can last for days, so they are not awaited. The report is the operator's list of what is due."""
        for name in await self.open_runs([MAINTENANCE]):
            answer = await self._ask(name)
            window = Status.model_validate(answer).deadline if answer else None
            when = f" at {spell_time(window)}" if window else ""
            await self._end(name, f"replace the instance yourself before its maintenance{when}")

    async def end_housekeeping(self) -> None:
        """A living worker would start these again within seconds, and the Schedules with them."""
        for slots in await self.open_runs([SLOTS]):
            if await self._ask(slots) is not None:
                advice = "workers still run; repeat `unenroll` once they are gone"
                for name in await self.open_runs([SLOTS, CLUSTER_GAUGES]):
                    self._report.add(Action.KEEP, "workflow", name, advice)
                return
        for name in await self.open_runs([SLOTS, CLUSTER_GAUGES]):
            await self._end(name)

    async def _ask(self, name: str) -> object:
        """Its status, or None if no worker answers. That takes seconds to learn, so it is learnt once."""
        if self._workers_are_gone:
            return None
        async with self._temporal.calling() as client:
            try:
                return await client.get_workflow_handle(name).query(
                    STATUS_QUERY, rpc_timeout=WORKER_ANSWERS_IN
                )
            except RPCError as error:
                if error.status not in _UNANSWERED:
                    raise
        self._workers_are_gone = True
        return None

    async def _end(self, name: str, detail: str = "") -> None:
        if not self._dry_run:
            async with self._temporal.calling() as client:
                try:
                    await client.get_workflow_handle(name).terminate(reason="unenroll")
                except RPCError as error:
                    if error.status == RPCStatusCode.NOT_FOUND:  # It has just ended by itself.
                        return
                    raise
        self._report.add(Action.REMOVE, "workflow", name, detail)
