"""One instance's termination, from its first notice to the deletion of its Node."""

from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue

from activities.slots import CLAIM_QUERY, Claim
from workflows.cancellation import outlives_cancellation
from workflows.contract import STATUS_QUERY, TERMINATION, Report, RunRequest, Status
from workflows.control import Ended
from workflows.state import RunState
from workflows.steps import Steps


@workflow.defn(name=TERMINATION)
class Termination:
    @workflow.init
    def __init__(self, request: RunRequest) -> None:
        self.state = RunState(request)

    @workflow.run
    @outlives_cancellation
    async def run(self, request: RunRequest) -> Report:
        self.state.begin()
        while await self.state.has_more_to_do():
            steps = Steps(self.state)
            try:
                # From here until it is completed, every open hook is heartbeated.
                if node := await steps.find_node():
                    await steps.cordon(node)
                    await steps.wait_for_slot()
                    await steps.deregister(node)
                    await steps.drain(node)
                    await steps.wait_for_volumes(node)
                    await steps.wait_for_balancers(node)
                await steps.wait_while_held()
                result = steps.result(node)
            except Ended as ended:
                result = ended.result
            await steps.complete(result)
            await steps.delete_node()
        return self.state.finish()

    def on_cancel(self) -> None:
        self.state.control.cancel()

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        # A typed handler would drop a payload of another type unseen, and fail on a missing one.
        self.state.receive(name, payloads)

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> Status:
        return self.state.status()

    @workflow.query(name=CLAIM_QUERY)
    def claim(self) -> Claim:
        return self.state.slot.claim
