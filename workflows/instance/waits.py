"""The ways in which a step waits, so that signals and the clocks can interrupt it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from temporalio import workflow

from activities.model.progress import Checkpoint, Waited
from activities.model.requests import Timed
from workflows.core.clocks import Clocks
from workflows.core.control import Control, Ended
from workflows.core.run import Run
from workflows.instance.rests import Rests
from workflows.instance.slot import Slot
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import Activity, Calls, cancel_and_wait
from workflows.runtime.contract import Result, Step

T = TypeVar("T", bound=Timed)
W = TypeVar("W", bound=Waited)
Out = TypeVar("Out")

STEPS_IN_A_SLOT = (Step.DEREGISTER, Step.DRAIN)
# These steps usually have nothing to do, so they are first tried as a local activity.
OFTEN_INSTANT = (Step.DEREGISTER,)


async def until(control: Control, timeline: Timeline, step: Step, condition: Callable[[], bool]) -> bool:
    """Waits for the condition. Returns False if the step is left out meanwhile, and raises Ended."""
    if control.held:
        timeline.index()
    await workflow.wait_condition(lambda: condition() or control.interrupts(step))
    return control.allows(step)


async def outcome(control: Control, step: Step, handle: workflow.ActivityHandle[Out]) -> Out | None:
    """Waits for the activity's result. Returns None if the step is left out meanwhile, and raises Ended."""
    await workflow.wait_condition(lambda: handle.done() or control.interrupts(step))
    result = await cancel_and_wait(handle)
    return result if control.allows(step) else None


@contextmanager
def last_call(run: Run, timeline: Timeline, awaited: str) -> Iterator[None]:
    """Interrupts the waits in the block shortly before the ceiling, in time for the `after-drain` gates."""
    run.clocks.set_last_call(sum(gate.timeout for gate in run.gates.due(Step.AFTER_DRAIN)))
    try:
        yield
        if run.clocks.past_last_call:
            timeline.note(f"AWS's deadline is near, so the run no longer waits for {awaited}")
    finally:
        run.clocks.clear_last_call()


class Waits:
    """Runs a long activity against the clocks, and starts it again whenever its limits change."""

    def __init__(self, calls: Calls, control: Control, clocks: Clocks, slot: Slot, journal: Timeline) -> None:
        self._calls = calls
        self._control = control
        self._clocks = clocks
        self._slot = slot
        self._timeline = journal
        self.rests = Rests(calls, clocks)
        self._turn = 0
        self._listening = False

    async def run(
        self,
        step: Step,
        method: Activity[T, W],
        work: T,
        *,
        yields_to_ceiling: bool = False,
        takes_slot: bool = True,
    ) -> W | None:
        """Returns None if the step was left out, or gave way because the ceiling is near. Raises Ended."""

        def give_way() -> bool:
            return yields_to_ceiling and self._clocks.near_ceiling

        self._clocks.spent = self._clocks.spent.model_copy(update={"step": 0, "refused_since": None})
        self.rests.forget()
        while (
            not give_way()
            and await self._may_start(step, takes_slot and step in STEPS_IN_A_SLOT)
            and not give_way()
        ):
            if waited := await self._attempt(step, method, work, give_way):
                return waited
        return None

    def hear(self, checkpoint: Checkpoint) -> None:
        # A checkpoint from an earlier activity can arrive late, and is ignored.
        if self._listening and checkpoint.turn == self._turn:
            self._clocks.record(checkpoint.spent, checkpoint.time)
            self._timeline.show(checkpoint.progress)

    async def get_slot(self, step: Step) -> bool:
        """Returns False if the step that needs the slot is left out meanwhile."""
        control, slot = self._control, self._slot
        while await self._unpaused(step):
            if self._clocks.near_ceiling or not control.allows(Step.SLOT):
                slot.seize()
            if slot.granted:
                return True
            slot.request()
            self._timeline.enter(Step.SLOT)
            slot.explain()
            await workflow.wait_condition(
                lambda: (
                    slot.granted
                    or slot.is_outdated
                    or control.held
                    or self._clocks.near_ceiling
                    or control.interrupts(Step.SLOT)
                    or control.interrupts(step)
                )
            )
        return False

    async def _may_start(self, step: Step, takes_slot: bool) -> bool:
        if not self._control.allows(step):
            return False
        self._timeline.enter(step)
        return await (self.get_slot(step) if takes_slot else self._unpaused(step))

    async def _unpaused(self, step: Step) -> bool:
        if self._control.paused:
            self._slot.free()
            return await until(self._control, self._timeline, step, lambda: not self._control.paused)
        return self._control.allows(step)

    async def _attempt(
        self, step: Step, method: Activity[T, W], work: T, give_way: Callable[[], bool]
    ) -> W | None:
        control, clocks = self._control, self._clocks
        limits = clocks.limits(held=control.held)

        def outdated() -> bool:
            return control.paused or clocks.limits(held=control.held) != limits

        self._timeline.enter(step)
        self._turn, self._listening = self._turn + 1, True
        fields = {"limits": limits, "spent": clocks.spent, "turn": self._turn}
        work = work.model_copy(update=fields | self.rests.next_attempt())
        waited = await self._calls.try_here(method, work) if step in OFTEN_INSTANT else None
        if waited is None or waited.end == "interrupted":
            waited = await self._schedule(
                method, work, lambda: outdated() or give_way() or control.interrupts(step)
            )
        self._listening = False
        self.rests.record(waited)
        if waited:
            clocks.record(waited.spent, workflow.time())
        self._stop_the_clock()
        if waited is None:
            return None
        self._timeline.note_once(waited.notes)
        if waited.change:
            control.go_back(waited.change)
        if waited.end == "timed out" and not outdated():  # An `extend` signal may have come just in time.
            raise Ended(Result.TIMED_OUT)
        return waited if waited.end in ("done", "failed") else None

    async def _schedule(self, method: Activity[T, W], work: T, must_stop: Callable[[], bool]) -> W | None:
        silent_for = self.rests.silent_for if work.is_resting else None
        handle = self._calls.start(method, work, self._timeline.node, long=True, silent_for=silent_for)
        if work.is_resting:
            return await self.rests.outcome(handle, lambda: handle.done() or must_stop())
        await workflow.wait_condition(lambda: handle.done() or must_stop())
        return await cancel_and_wait(handle)

    def _stop_the_clock(self) -> None:
        self._timeline.show(self._timeline.progress.model_copy(update={"patience_runs": False}))
