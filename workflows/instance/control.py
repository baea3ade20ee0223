"""How the operator's orders and the ceiling interrupt whatever a run is waiting for."""

from collections.abc import Callable
from typing import Literal, TypeVar

from temporalio import workflow

from activities.model.values import spell_duration
from workflows.instance.clocks import Clocks
from workflows.instance.heartbeats import Notices, Received
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import cancel_and_wait
from workflows.runtime.contract import Result, SignalName, Step
from workflows.runtime.signals import OperatorSignal

T = TypeVar("T")

# Giving these up loses nothing, so the result is not "skipped".
HARMLESS_SKIPS = (Step.CAPACITY, Step.SLOT, Step.STAND_BY, Step.COMPLETE, Step.DELETE_NODE)


class Ended(Exception):
    """The remaining steps are not to be taken. With no result, they are to start over."""

    def __init__(self, result: Result | None) -> None:
        self.result = result


class Control:
    def __init__(self, notices: Notices, clocks: Clocks, journal: Timeline) -> None:
        self._holds: set[Literal["own", "group"]] = set()
        self.resumed_at = 0.0
        self.skipped: set[Step] = set()
        self.skipped_by_policy = False
        self.answering: list[Received] = []  # Too late for an order to change.
        self.keep_node = False
        self._notices = notices
        self._clocks = clocks
        self._journal = journal
        self._began_undoomed = False

    def begin_pass(self) -> None:
        self.skipped, self.answering = set(), []
        self._began_undoomed = not any(item.notice.is_terminating for item in self._notices.unanswered)

    @property
    def held(self) -> bool:
        return bool(self._holds)

    def lift_holds(self) -> None:
        if self.held:
            self._holds, self.resumed_at = set(), workflow.time()

    @property
    def paused(self) -> bool:
        return self.held and not self._clocks.near_ceiling

    def obey(self, instruction: OperatorSignal) -> None:
        """Only records the order. The step that is waiting acts on it."""
        effect = {
            SignalName.ABORT: self._abort,
            SignalName.SKIP: self._skip,
            SignalName.HOLD: self._hold,
            SignalName.RESUME: self._resume,
            SignalName.EXTEND: self._extend,
            SignalName.FORCE: self._force,
        }[instruction.order](instruction)
        self._journal.note(f"signal {instruction}: {effect}", instruction.request)

    def cancel(self) -> None:
        """Cancelling must never kill pods, and with a hook open an abort would."""
        has_hook = any(item.notice.hook for item in self._notices.unanswered)
        self.obey(
            OperatorSignal(SignalName.HOLD if has_hook else SignalName.ABORT, "the workflow was cancelled")
        )

    def interrupts(self, step: Step) -> bool:
        return self._ending() is not None or self._skips(step) or self._is_moot(step)

    def allows(self, step: Step) -> bool:
        """False if the step is skipped. Raises Ended."""
        if ending := self._ending():
            raise ending
        if self._skips(step) and step not in HARMLESS_SKIPS:
            self.skipped.add(step)
        return not (self._skips(step) or self._is_moot(step))

    async def until(self, step: Step, condition: Callable[[], bool]) -> bool:
        if self.held:
            self._journal.index()
        await workflow.wait_condition(lambda: condition() or self.interrupts(step))
        return self.allows(step)

    async def outcome(self, step: Step, handle: workflow.ActivityHandle[T]) -> T | None:
        """The activity's result, or None if its step is skipped."""
        await workflow.wait_condition(lambda: handle.done() or self.interrupts(step))
        result = await cancel_and_wait(handle)
        return result if self.allows(step) else None

    def answered_by(self, result: Result) -> list[Received]:
        """The notices that this result settles. The others joined after an order, and get a turn of their own."""
        if result == Result.ABORTED:
            return [item for item in self._notices.unanswered if item.aborted]
        if result == Result.TIMED_OUT and self._clocks.at_ceiling and (ceiling := self._notices.ceiling):
            # A hook that fires after a reclaim has not run out of time, and ABANDON would cut others' short.
            return [i for i in self._notices.unanswered if i.ceiling == ceiling or i.notice.time < ceiling]
        return [item for item in self._notices.unanswered if self.skipped <= item.skips]

    def _ending(self) -> Ended | None:
        unanswered = self._notices.unanswered
        if not unanswered:
            return Ended(Result.GONE)
        if any(item.aborted for item in unanswered):
            return Ended(Result.ABORTED)
        if self._began_undoomed and any(notice.is_terminating for notice in self._notices.open):
            return Ended(None)  # A termination has steps that a drain which may be undone left out.
        out_of_time = self._clocks.at_ceiling or all(item.lapsed for item in unanswered)
        return Ended(Result.TIMED_OUT) if out_of_time else None

    def _is_moot(self, step: Step) -> bool:
        """A machine that is off has nothing to wait for. The user's gates may still have work to do."""
        return self._notices.down and step not in (Step.BEFORE_DRAIN, Step.AFTER_DRAIN, Step.COMPLETE)

    def _skips(self, step: Step) -> bool:
        return any(step in item.skips for item in self._notices.unanswered)

    def _undecided(self) -> list[Received]:
        return [item for item in self._notices.unanswered if item not in self.answering]

    def _abort(self, _: OperatorSignal) -> str:
        for item in self._undecided():
            item.aborted = True
        return "evictions stop" if self._undecided() else "no effect, the instance is already released"

    def _skip(self, instruction: OperatorSignal) -> str:
        step = instruction.step or self._journal.step
        if step == Step.DELETE_NODE:
            self.keep_node = True
            return "the Node is kept"
        if not self._undecided():
            return "no effect, the instance is already released"
        if step == self._journal.step:
            self.lift_holds()
        if step in (Step.COMPLETE, Step.DONE):
            return "a hook is always completed, so only a hold can be skipped here"
        for item in self._undecided():
            item.skips.add(step)
        return f"step {step} is given up"

    def _hold(self, instruction: OperatorSignal) -> str:
        if not self._undecided():
            return "no effect, the instance is already released"
        self._holds.add("group" if instruction.group else "own")
        return "evictions stop, and the instance is kept alive"

    def _resume(self, instruction: OperatorSignal) -> str:
        if instruction.group and "own" in self._holds:
            self._holds.discard("group")
            return "the run stays on its own hold"
        was_held = self.held
        self.lift_holds()
        return "the run goes on" if was_held else "no effect, the run was not held"

    def _extend(self, instruction: OperatorSignal) -> str:
        seconds = self._clocks.policy.patience if instruction.seconds is None else instruction.seconds
        self._clocks.extend(seconds)
        return f"{spell_duration(seconds)} added to the patience and the time limit"

    def _force(self, _: OperatorSignal) -> str:
        self._clocks.end_patience()
        return "patience has ended"
