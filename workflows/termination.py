"""One instance's termination, from its first notice to the deletion of its Node."""

from temporalio import workflow

from workflows.instance.control import Ended
from workflows.instance.handlers import Handlers
from workflows.instance.state import RunState
from workflows.instance.steps import Steps
from workflows.runtime.cancellation import outlives_cancellation
from workflows.runtime.contract import TERMINATION, Report, Result, RunRequest, Step


@workflow.defn(name=TERMINATION)
class Termination(Handlers):
    @workflow.init
    def __init__(self, request: RunRequest) -> None:
        self.state = RunState(request, "terminate", lambda policy: policy.max_time_to_process)

    @workflow.run
    @outlives_cancellation
    async def run(self, request: RunRequest) -> Report:
        while await self.state.has_more_to_do():
            steps = Steps(self.state)
            try:
                # From here until it is completed, every open hook is heartbeated.
                if await steps.find_node():
                    await steps.cordon()
                await steps.wait_for_capacity()
                await steps.wait_for_slot()
                await steps.gates(Step.BEFORE_DRAIN)
                await steps.deregister()
                await steps.drain()
                await steps.wait_for_volumes()
                await steps.wait_for_balancers()
                await steps.gates(Step.AFTER_DRAIN)
                await steps.stand_by()
                await steps.wait_while_held()
                result: Result | None = steps.result()
            except Ended as ended:
                result = ended.result
            await steps.complete(result)
            await steps.settle_node()
        return self.state.finish()
