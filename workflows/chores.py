"""Workflows that exist to run one activity on some worker."""

from temporalio import workflow

from activities.hooks.sync import HookSyncActivities
from activities.instance import InstanceActivities
from activities.reports import CensusRequest, ReportActivities
from activities.requests import Subject
from activities.sweep import SweepActivities
from workflows.calls import Calls
from workflows.contract import CENSUS, HOOK_SYNC, RESTORE, SWEEP, TERMINATION, ChoreRequest, RunRequest
from workflows.names import slots_id

# Gauges can wait longer for a dead worker than a drain can, and Temporal Cloud bills each heartbeat.
CENSUS_TAKEOVER = 15.0


@workflow.defn(name=SWEEP)
class Sweep:
    """One run of the Schedule that finds instances whose message never came. Returns those that it found."""

    @workflow.run
    async def run(self, request: ChoreRequest) -> list[str]:
        return await Calls(request.takeover_time).start(SweepActivities.sweep, None, long=True)


@workflow.defn(name=HOOK_SYNC)
class HookSync:
    """One run of the Schedule that keeps hooks as they are declared. Returns what it changed, and could not."""

    @workflow.run
    async def run(self, request: ChoreRequest) -> list[str]:
        return await Calls(request.takeover_time).start(HookSyncActivities.sync_hooks, None, long=True)


@workflow.defn(name=RESTORE)
class Restore:
    """Undoes a manual drain, and says what it did."""

    @workflow.run
    async def run(self, request: RunRequest) -> str:
        subject = Subject(instance_id=request.instance_id)
        return await Calls(request.takeover_time).start(InstanceActivities.restore, subject)


@workflow.defn(name=CENSUS)
class Census:
    """Keeps the cluster-wide gauges on exactly one replica. Its activity is retried for ever and never ends."""

    @workflow.run
    async def run(self, request: ChoreRequest) -> None:
        queue = workflow.info().task_queue
        census = CensusRequest(workflow_type=TERMINATION, slots_id=slots_id(queue), task_queue=queue)
        await Calls(max(request.takeover_time, CENSUS_TAKEOVER)).start(
            ReportActivities.census, census, long=True
        )
