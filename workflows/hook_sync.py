"""One run of the Schedule that keeps the groups' hooks as they are declared."""

from temporalio import workflow

from activities.hooks.sync import HookSyncActivities
from workflows.calls import Calls
from workflows.contract import HOOK_SYNC, ChoreRequest


@workflow.defn(name=HOOK_SYNC)
class HookSync:
    @workflow.run
    async def run(self, request: ChoreRequest) -> list[str]:
        """What it changed, and what it could not."""
        return await Calls(request.takeover_time).start(HookSyncActivities.sync_hooks, None, long=True)
