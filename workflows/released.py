"""The classes from which version 1 built its runs, as thin wrappers of today's parts.

Nothing in the project uses these. `activities.aliases` gives them their released import paths.
"""

from collections.abc import Callable, Sequence
from typing import Any

from temporalio.common import RawValue

from activities.model.identity import Identity, NodeRef
from activities.model.policy import Policy
from workflows.core import answers, clocks, control, launch, termination
from workflows.core.clocks import ANSWER_TIME
from workflows.core.control import HARMLESS_SKIPS, Ended
from workflows.core.events import Events, Received
from workflows.instance import handlers, heartbeats, state, waits
from workflows.instance.heartbeats import HEARTBEATS_PER_TIMEOUT
from workflows.instance.status import status_of
from workflows.instance.steps.completion import CompletionSteps
from workflows.instance.steps.cordon import Cordon
from workflows.instance.steps.drain import DrainSteps
from workflows.instance.steps.gates import URGENT_GATE_SHARE, GateSteps
from workflows.instance.steps.identification import Identification
from workflows.instance.steps.node import STOP_SETTLES, NodeSteps
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import Calls
from workflows.runtime.contract import ABANDONS, Result, RunRequest, Status, Step

__all__ = [
    "ANSWER_TIME",
    "HARMLESS_SKIPS",
    "HEARTBEATS_PER_TIMEOUT",
    "STOP_SETTLES",
    "URGENT_GATE_SHARE",
    "Ended",
]


class Notices(Events):
    doomed = Events.is_terminating

    def __init__(self, calls: Calls, journal: Timeline) -> None:
        super().__init__(state.WorkflowContext(), journal)
        self.heartbeats = heartbeats.Heartbeats(self, clocks.Clocks(self, lambda _: 0), calls, journal)

    def take_ownership(self) -> None:
        super().take_ownership()
        self.heartbeats.start()


class Clocks(clocks.Clocks):
    keep_time = heartbeats.keep_time


class Control(control.Control):
    _timeline: Timeline
    outcome = waits.outcome

    async def until(self, step: Step, condition: Callable[[], bool]) -> bool:
        return await waits.until(self, self._timeline, step, condition)

    def answered_by(self, result: Result) -> list[Received]:
        return answers.covered_by(result, self._events, self._clocks, self)


class RunState(state.RunState):
    receive: Callable[[Any, str, Sequence[RawValue]], None] = handlers.receive

    def __init__(self, request: RunRequest, kind: str, time_limit: Callable[[Policy], float]) -> None:
        super().__init__(request, kind, time_limit)
        self.journal, self.publicity = self.timeline, self.notifier
        self.notices, self.clocks, self.control = self.run.events, self.run.clocks, self.run.control
        # The parts refer to one another, so they become instances of the wrappers in place.
        self.notices.__class__, self.clocks.__class__, self.control.__class__ = Notices, Clocks, Control
        vars(self.notices)["heartbeats"] = self.heartbeats

    def adopt(self, identity: Identity) -> None:
        self.run.adopt(identity)
        self.timeline.group, self.notifier.has_webhook = identity.group, identity.notifies

    def status(self) -> Status:
        return status_of(self.run, self.timeline, self.slot.behind)


class Pass:
    abandons: tuple[Result, ...] = ABANDONS

    def __init__(self, run: state.RunState) -> None:
        self._state, self._run = run, run.run
        self._run.begin_pass()
        self._parts = parts = run.run, run.calls, run.timeline, run.notifier
        self._identification, self._completion = Identification(*parts), CompletionSteps(*parts)
        self._node = NodeSteps(run.run, run.calls, run.timeline)

    async def gates(self, step: Step) -> None:
        await GateSteps(self._run, self._state.waits, self._state.timeline).call(step)

    async def wait_while_held(self) -> None:
        await self._completion.wait_while_held(lambda run: not run.control.held)

    async def complete(self, result: Result | None) -> None:
        if result:
            await self._completion.complete(
                answers.decide_answer(self._run, result, self.abandons, lambda _: False)
            )

    async def restore(self) -> None:
        await self._node.restore()

    async def _identify(self) -> Identity:
        identity = await self._identification.identify()
        self._state.heartbeats.start()
        return identity


def _if_due(step: Step, method: Callable[[DrainSteps], Any]) -> Callable[["Steps"], Any]:
    async def take(self: "Steps") -> None:
        if termination.is_due(self._run, step):
            self._run.current.taken.append(step)
            await method(self._drain)
        if not termination.needs_slot(self._run):
            self._state.slot.free()

    return take


class Steps(Pass):
    wait_for_capacity = _if_due(Step.CAPACITY, DrainSteps.wait_for_capacity)
    wait_for_slot = _if_due(Step.SLOT, DrainSteps.wait_for_slot)
    deregister = _if_due(Step.DEREGISTER, DrainSteps.deregister)
    drain = _if_due(Step.DRAIN, DrainSteps.drain)
    wait_for_volumes = _if_due(Step.VOLUMES, DrainSteps.wait_for_volumes)
    wait_for_balancers = _if_due(Step.BALANCERS, DrainSteps.wait_for_balancers)
    stand_by = _if_due(Step.STAND_BY, DrainSteps.stand_by)

    def __init__(self, run: state.RunState) -> None:
        super().__init__(run)
        self._cordon = Cordon(*self._parts)
        self._drain = DrainSteps(run.run, run.calls, run.waits, run.slot, run.timeline, run.notifier.outcomes)

    async def find_node(self) -> NodeRef | None:
        await self._identification.find_node(await self._identify())
        self._drain.request_slot_early()
        await self._identification.confirm_open()
        return self._run.current.node

    async def cordon(self) -> None:
        await self._cordon.cordon()

    async def gates(self, step: Step) -> None:
        if termination.is_due(self._run, step):
            await super().gates(step)

    def result(self) -> Result:
        return termination.result_of(self._run)

    async def complete(self, result: Result | None) -> None:
        await self._drain.stop()
        if result:
            await self._completion.complete(termination.answer_for(self._run, result))

    async def settle_node(self) -> None:
        await self._cordon.stop_recording()
        await self._node.settle(termination.fate_of_node(self._run))


class LaunchSteps(Pass):
    abandons = launch.LAUNCH_ABANDONS

    @property
    def goes_into_service(self) -> bool:
        return launch.goes_into_service(self._run)

    async def claim(self) -> None:
        await self._identify()
        await self._identification.confirm_open()

    async def wait_for_ready(self) -> None:
        await self._node.wait_for_ready(self._state.waits)

    def result(self) -> Result:
        return launch.result_of(self._run)

    def spare_if_unseen(self, result: Result | None) -> Result | None:
        return launch.spare_if_unseen(self._run, result, self._state.timeline.step)
