"""Code that was written with the classes of version 1 still runs."""

import asyncio
from importlib import import_module

from temporalio import workflow
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from activities.model.values import Value
from tests.replay.histories import KEPT, read, workflow_type

cancellation, contract, control, handlers, state, steps = (
    import_module(f"workflows.{name}")
    for name in ("cancellation", "contract", "control", "handlers", "state", "steps")
)


@workflow.defn(name="Terminate")
class TerminationOfVersion1(handlers.Handlers):
    @workflow.init
    def __init__(self, request: contract.RunRequest):
        self.state = state.RunState(request, "terminate", lambda policy: policy.max_time_to_process)

    @workflow.run
    @cancellation.outlives_cancellation
    async def run(self, request: contract.RunRequest):
        while await self.state.has_more_to_do():
            each = steps.Steps(self.state)
            try:
                if await each.find_node():
                    await each.cordon()
                await each.wait_for_capacity()
                await each.wait_for_slot()
                await each.gates(contract.Step.BEFORE_DRAIN)
                await each.deregister()
                await each.drain()
                await each.wait_for_volumes()
                await each.wait_for_balancers()
                await each.gates(contract.Step.AFTER_DRAIN)
                await each.stand_by()
                await each.wait_while_held()
                result = each.result()
            except control.Ended as ended:
                result = ended.result
            await each.complete(result)
            await each.settle_node()
        return self.state.finish()


def test_a_workflow_built_from_the_released_steps_replays_the_released_histories():
    histories = [each for each in map(read, KEPT.glob("*.json.gz")) if workflow_type(each) == "Terminate"]
    released = [each for each in histories if "core_patch" not in each.to_json()]
    Value.build_all()
    replayer = Replayer(
        workflows=[TerminationOfVersion1],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=pydantic_data_converter,
    )

    async def each():
        for history in released:
            yield history

    results = asyncio.run(replayer.replay_workflows(each(), raise_on_replay_failure=False))

    assert len(released) >= 18
    assert results.replay_failures == {}


def test_a_moved_module_is_the_same_object_under_its_released_name():
    assert import_module("activities.notices") is import_module("activities.model.events")
    assert import_module("activities.notices").Notice(cause="spot", instance_id="i-0123abcd", time=0).dooms
