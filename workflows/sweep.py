"""One run of the Schedule that finds instances whose message never came."""

from temporalio import workflow

from activities.sweep import SweepActivities
from workflows.calls import Calls
from workflows.contract import SWEEP, ChoreRequest


@workflow.defn(name=SWEEP)
class Sweep:
    @workflow.run
    async def run(self, request: ChoreRequest) -> list[str]:
        """The instances that it found."""
        return await Calls(request.takeover_time).start(SweepActivities.sweep, None, long=True)
