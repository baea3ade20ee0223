"""Withdraws from the groups and from Temporal, in an order that leaves no instance waiting for a worker."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import click
from temporalio.service import RPCError, RPCStatusCode

from activities.aws.clients import Aws
from activities.aws.patient import PatientAws
from activities.aws.provisioning import queue_attributes
from activities.aws.queue import Queue, find_queue
from activities.errors import Unavailable
from activities.hooks.apply import Planner, apply_plan
from activities.hooks.groups import Groups
from activities.hooks.plan import Action, plan_unenrolment
from activities.hooks.switch import stop_syncing
from activities.values import plain
from worker.connections import names_for, open_aws
from worker.hooks.report import Report
from worker.schedules import set_schedule
from worker.settings import Settings
from worker.temporal import Connector, Temporal
from workflows.contract import HOOK_SYNC, STATUS_QUERY, SWEEP
from workflows.names import slots_id

RUNS_POLL = 1.0
# Each look at a group is two calls against a limit that the whole account shares.
GROUPS_POLL = 5.0
WORKER_ANSWERS_IN = timedelta(seconds=5)
HOLDING_KINDS = ("terminate", "launch")


async def unenrol(settings: Settings, report: Report, *, dry_run: bool, timeout: float) -> None:
    aws = open_aws(settings, PatientAws)
    queue = await find_queue(aws, settings.queue_name)
    temporal = Temporal(names_for(queue, settings), settings.takeover_time)
    temporal.use(await Connector(settings).connect())
    planner = partial(
        plan_unenrolment,
        rules=settings.groups,
        queue=queue.name,
        queue_arn=(await queue_attributes(aws, queue))["QueueArn"],
    )
    withdrawal = _Withdrawal(aws, queue, temporal, planner, report, time.monotonic() + timeout)
    await (withdrawal.preview() if dry_run else withdrawal.run())


class _Withdrawal:
    def __init__(
        self, aws: Aws, queue: Queue, temporal: Temporal, planner: Planner, report: Report, deadline: float
    ) -> None:
        self._aws = aws
        self._queue = queue
        self._groups = Groups(aws)
        self._temporal = temporal
        self._planner = planner
        self._report = report
        self._deadline = deadline
        self._said = ""

    async def preview(self) -> None:
        for run in await self._open_runs():
            self._report.add(Action.WAIT, "run", run, "it has to finish first")
        for group in await self._groups.chosen(lambda _: True):
            self._report.add_hooks(self._planner(group))
        for chore in (HOOK_SYNC, SWEEP):
            await self._remove_schedule(chore, dry_run=True)
        await self._end_slots(dry_run=True)

    async def run(self) -> None:
        await self._open_runs()  # Nothing changes unless Temporal lets us in.
        await stop_syncing(self._aws, self._queue)
        await self._remove_schedule(HOOK_SYNC, dry_run=False)
        await self._wait_for_runs()
        await self._remove_hooks()
        await self._wait_for_runs()  # Those that began meanwhile.
        await self._remove_schedule(SWEEP, dry_run=False)  # Until now it found the instances that we awaited.
        await self._end_slots(dry_run=False)

    async def _open_runs(self) -> list[str]:
        # By kind alone, so that a forgotten --cluster-name hides no run. The task queue makes them ours.
        endings = {run: run.rpartition("-i-")[0] for run in await self._temporal.open_run_ids()}
        return sorted(run for run, head in endings.items() if head.endswith(HOLDING_KINDS))

    async def _wait_for_runs(self) -> None:
        while runs := await self._open_runs():
            await self._pause(RUNS_POLL, runs)

    async def _remove_hooks(self) -> None:
        groups = await self._groups.chosen(lambda _: True)
        while groups:
            waiting = []
            for group in groups:
                changes = await apply_plan(self._groups, group, self._planner)
                actions = {change.action for change in changes}
                if Action.WAIT in actions and Action.FAILED not in actions:
                    waiting.append(group.name)
                    changes = [change for change in changes if change.writes]
                self._report.add_hooks(changes)
            if waiting:
                await self._pause(GROUPS_POLL, [f"the instances that wait in {name}" for name in waiting])
            groups = [again for name in waiting if (again := await self._groups.named(name))]

    async def _pause(self, seconds: float, awaited: list[str]) -> None:
        what = plain(", ".join(awaited))
        if time.monotonic() >= self._deadline:
            raise Unavailable(
                f"still waiting for {what}; see that the workers run, look at `status`, and run `unenroll` again"
            )
        if what != self._said:
            click.echo(f"waiting for {what}", err=True)
            self._said = what
        await asyncio.sleep(seconds)

    async def _remove_schedule(self, chore: str, *, dry_run: bool) -> None:
        name = self._temporal.names.schedule_id(chore)
        async with self._temporal.calling() as client:
            try:
                await client.get_schedule_handle(name).describe()
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return
                raise
        if not dry_run:
            await set_schedule(self._temporal, chore, 0)
        self._report.add(Action.REMOVE, "schedule", name)

    async def _end_slots(self, *, dry_run: bool) -> None:
        """A living worker would start it again within seconds, and the Schedules with it."""
        name = slots_id(self._temporal.names.task_queue)
        if name not in await self._temporal.open_run_ids():
            return
        async with self._temporal.calling() as client:
            slots = client.get_workflow_handle(name)
            with suppress(RPCError):
                await slots.query(STATUS_QUERY, rpc_timeout=WORKER_ANSWERS_IN)
                advice = "workers still run; repeat `unenroll` once they are gone, to free the namespace"
                self._report.add(Action.KEEP, "workflow", name, advice)
                return
            if not dry_run:
                await slots.terminate(reason="unenroll")
        self._report.add(Action.REMOVE, "workflow", name)
