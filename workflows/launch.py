"""One instance's launch: it goes into service once its Node is Ready and its gates have passed."""

from temporalio import workflow

from activities.instance import InstanceActivities
from activities.model.requests import Timed
from workflows.instance.control import Ended
from workflows.instance.handlers import Handlers
from workflows.instance.passes import Pass
from workflows.instance.state import RunState
from workflows.runtime.cancellation import outlives_cancellation
from workflows.runtime.contract import ABANDONS, LAUNCH, Report, Result, RunRequest, Step


@workflow.defn(name=LAUNCH)
class Launch(Handlers):
    @workflow.init
    def __init__(self, request: RunRequest) -> None:
        self.state = RunState(request, "launch", lambda policy: policy.launch_timeout)

    @workflow.run
    @outlives_cancellation
    async def run(self, request: RunRequest) -> Report:
        while await self.state.has_more_to_do():
            steps = LaunchSteps(self.state)
            try:
                await steps.claim()
                await steps.gates(Step.BEFORE_READY)
                if steps.goes_into_service:
                    await steps.wait_for_ready()
                    await steps.gates(Step.AFTER_READY)
                await steps.wait_while_held()
                result: Result | None = steps.result()
            except Ended as ended:
                result = steps.spare_if_unseen(ended.result)
            await steps.complete(result)
        return self.state.finish()


class LaunchSteps(Pass):
    abandons = (*ABANDONS, Result.NO_NODE)

    @property
    def goes_into_service(self) -> bool:
        return not all(notice.may_return for notice in self._run.notices.open)

    async def claim(self) -> None:
        await self._claim_instance()
        await self._confirm_open()

    async def wait_for_ready(self) -> None:
        joined = await self._run.waits.run(
            Step.READY, InstanceActivities.wait_for_ready, Timed(**self._terms())
        )
        if joined:
            self._found(joined.node)
            if joined.was_drained:  # It is back from a warm pool.
                await self.restore()

    def result(self) -> Result:
        if self._run.notices.down:
            return Result.NO_NODE if self.goes_into_service else Result.LAUNCHED
        return Result.SKIPPED if self._run.control.skipped else Result.LAUNCHED

    def spare_if_unseen(self, result: Result | None) -> Result | None:
        """A wait ends itself before the ceiling, unless an outage stops its clock or hides the cluster."""
        run = self._run
        must_pass = any(gate.on_failure == "abandon" for gate in run.gates if gate.when == run.journal.step)
        unseen = (
            result == Result.TIMED_OUT and run.clocks.at_ceiling and not must_pass and not run.control.held
        )
        return Result.UNVERIFIED if unseen else result
