"""Runs a long, clocked activity for as long as its terms hold, and starts it again when they change."""

from collections.abc import Callable
from typing import TypeVar

from temporalio import workflow

from activities.progress import Checkpoint, Progress, Waited
from activities.requests import Work
from workflows.calls import Activity, Calls, settle
from workflows.clocks import Clocks
from workflows.contract import Result, Step
from workflows.control import Control, Ended
from workflows.journal import Journal
from workflows.slot import Slot

W = TypeVar("W", bound=Waited)

STEPS_IN_A_SLOT = (Step.DEREGISTER, Step.DRAIN)


class Waits:
    def __init__(self, calls: Calls, control: Control, clocks: Clocks, slot: Slot, journal: Journal) -> None:
        self._calls = calls
        self._control = control
        self._clocks = clocks
        self._slot = slot
        self._journal = journal
        self._turn = 0
        self._listening = False

    async def run(
        self, step: Step, method: Activity[Work, W], work: Work, give_way: Callable[[], bool] = lambda: False
    ) -> W | None:
        """None if the step was skipped, or had to give way."""
        while await self._may_start(step) and not give_way():
            if waited := await self._attempt(step, method, work, give_way):
                return waited
        return None

    def hear(self, checkpoint: Checkpoint) -> None:
        if self._listening and checkpoint.turn == self._turn:  # Not a late one from an earlier activity.
            self._clocks.record(checkpoint.spent, checkpoint.time)
            self._journal.show(checkpoint.progress)

    async def get_slot(self, step: Step) -> bool:
        """False if the step that needs the slot is skipped meanwhile."""
        control, slot = self._control, self._slot
        while await self._unpaused(step):
            if self._clocks.near_ceiling or not control.allows(Step.SLOT):
                slot.seize(self._clocks.policy)
            if slot.granted:
                return True
            slot.request(self._clocks.policy)
            self._journal.enter(Step.SLOT)
            await workflow.wait_condition(
                lambda: (
                    slot.granted
                    or control.held
                    or self._clocks.near_ceiling
                    or control.interrupts(Step.SLOT)
                    or control.interrupts(step)
                )
            )
        return False

    async def _may_start(self, step: Step) -> bool:
        if not self._control.allows(step):
            return False
        self._journal.enter(step)
        return await (self.get_slot(step) if step in STEPS_IN_A_SLOT else self._unpaused(step))

    async def _unpaused(self, step: Step) -> bool:
        if self._control.paused:
            self._slot.free()
            return await self._control.until(step, lambda: not self._control.paused)
        return self._control.allows(step)

    async def _attempt(
        self, step: Step, method: Activity[Work, W], work: Work, give_way: Callable[[], bool]
    ) -> W | None:
        control, clocks = self._control, self._clocks
        limits = clocks.limits(held=control.held)

        def outdated() -> bool:
            return control.paused or clocks.limits(held=control.held) != limits

        self._journal.enter(step)
        self._turn, self._listening = self._turn + 1, True
        work = work.model_copy(update={"limits": limits, "spent": clocks.spent, "turn": self._turn})
        handle = self._calls.start(method, work, work.node.name, long=True)
        await workflow.wait_condition(
            lambda: handle.done() or outdated() or give_way() or control.interrupts(step)
        )
        waited = await settle(handle)
        self._listening = False
        self._stop_the_clock()
        if waited is None:
            return None
        clocks.record(waited.spent, workflow.time())
        if waited.note:
            self._journal.note(waited.note)
        if waited.end == "timed out" and not outdated():  # An extension may have come just in time.
            raise Ended(Result.TIMED_OUT)
        return waited if waited.end == "done" else None

    def _stop_the_clock(self) -> None:
        progress: Progress = self._journal.progress
        self._journal.show(progress.model_copy(update={"patience_runs": False}))
