"""One instance's termination, from its first event to the deletion of its Node.

`workflows.core.termination` decides which step is next, and `workflows.instance.steps` takes it.
"""

from temporalio import workflow

from workflows.core.control import Ended
from workflows.core.release import is_unwatched_since_drain, look_for, must_drain_first
from workflows.core.termination import (
    answer_for,
    fate_of_node,
    may_complete,
    needs_slot,
    next_step,
    result_of,
)
from workflows.instance.handlers import Handlers
from workflows.instance.state import RunState
from workflows.instance.steps.completion import CompletionSteps
from workflows.instance.steps.cordon import Cordon
from workflows.instance.steps.drain import DrainSteps, drain_before_abandon
from workflows.instance.steps.gates import GateSteps
from workflows.instance.steps.identification import Identification
from workflows.instance.steps.node import NodeSteps
from workflows.runtime.cancellation import outlives_cancellation
from workflows.runtime.contract import TERMINATION, Report, Result, RunRequest, Step
from workflows.runtime.resets import restarts_after_reset


@workflow.defn(name=TERMINATION)
class Termination(Handlers):
    @workflow.init
    def __init__(self, request: RunRequest) -> None:
        self.state = state = RunState(request, "terminate", lambda policy: policy.max_time_to_process)
        run, calls, timeline, notifier = state.run, state.calls, state.timeline, state.notifier
        self._identification = Identification(run, calls, timeline, notifier)
        self._cordon = Cordon(run, calls, timeline, notifier)
        self._drain = DrainSteps(run, calls, state.waits, state.slot, timeline, notifier.outcomes)
        self._gates = GateSteps(run, state.waits, timeline)
        self._completion = CompletionSteps(run, calls, timeline, notifier, state.slot)
        self._node = NodeSteps(run, calls, timeline)

    @workflow.run
    @outlives_cancellation
    @restarts_after_reset
    async def run(self, request: RunRequest) -> Report:
        run = self.state.run
        self.state.ask_less_of_temporal()
        if await self.recall():
            await self._node.settle(fate_of_node(run))
        while await self.state.has_more_to_do():
            run.begin_pass()
            try:
                identity = await self._identification.identify()
                self.state.heartbeats.start()
                await self._identification.find_node(identity)
                self.keep_finished_drain()
                self._drain.request_slot_early()
                await self._identification.confirm_open()
                while step := next_step(run):
                    run.current.taken.append(step)
                    match step:
                        case Step.CORDON:
                            await self._cordon.cordon()
                        case Step.CAPACITY:
                            await self._drain.wait_for_capacity()
                        case Step.SLOT:
                            await self._drain.wait_for_slot()
                        case Step.DEREGISTER:
                            await self._drain.deregister()
                        case Step.DRAIN:
                            await self._drain.drain()
                        case Step.VOLUMES:
                            await self._drain.wait_for_volumes()
                        case Step.BALANCERS:
                            await self._drain.wait_for_balancers()
                        case Step.BEFORE_DRAIN | Step.AFTER_DRAIN:
                            await self._gates.call(step)
                        case Step.STAND_BY:
                            await self._drain.stand_by()
                    if not needs_slot(run):
                        self._drain.free_slot()
                await self._completion.wait_while_held(may_complete)
                if is_unwatched_since_drain(run):
                    run.control.go_back("the node may have changed during the hold")
                result: Result | None = result_of(run)
            except Ended as ended:
                result = ended.result
            if (
                result
                and run.events.is_terminating
                and run.current.may_evict
                and must_drain_first(run, result)
            ):
                result = await drain_before_abandon(run, self.state.waits, result)
            await self._drain.stop()
            if result:
                await self._completion.complete(answer_for(run, result), look_for(run))
            self.state.slot.carried(None)
            await self._cordon.stop_recording()
            await self._node.settle(fate_of_node(run))
        return self.state.finish()
