"""Which events a pass answers when it ends, and what its result means for the run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from activities.model.hooks import HookResult
from workflows.core.clocks import Clocks
from workflows.core.control import Control
from workflows.core.events import Events, Received
from workflows.core.run import Run
from workflows.runtime.contract import UNTOUCHED, Result
from workflows.runtime.patches import Patch


@dataclass(frozen=True)
class Answer:
    result: Result
    events: tuple[Received, ...]
    abandons: bool

    @property
    def hook_result(self) -> HookResult:
        return "ABANDON" if self.abandons else "CONTINUE"


def covered_by(result: Result, events: Events, clocks: Clocks, control: Control) -> list[Received]:
    """The events to which the signals and deadlines behind this result apply. The others joined later."""
    if result == Result.ABORTED:
        return [item for item in events.unanswered if item.aborted]
    if result == Result.TIMED_OUT and clocks.at_ceiling and (ceiling := events.ceiling):
        # A hook that fires after a reclaim has not run out of time, and ABANDON would end other teams' hooks.
        return [item for item in events.unanswered if item.ceiling == ceiling or item.notice.time < ceiling]
    return [item for item in events.unanswered if control.skipped <= item.skips]


def decide_answer(
    run: Run, result: Result, abandons: Collection[Result], missed_steps: Callable[[Received], bool]
) -> Answer:
    """From this call on, signals no longer change what the chosen events are told."""

    def needs_own_pass(item: Received) -> bool:
        if result == Result.GONE:  # That result answers no hook, and fits no live instance's event.
            return bool(item.notice.hook) or not run.events.down
        return result not in (Result.NOT_OURS, Result.ABORTED) and missed_steps(item)

    events = covered_by(result, run.events, run.clocks, run.control)
    if any(map(needs_own_pass, events)) and run.context.patched(Patch.OWN_PASS):
        events = [item for item in events if not needs_own_pass(item)]
    run.control.answering = events
    return Answer(result, tuple(events), result in abandons)


def record_answer(run: Run, answer: Answer) -> Result:
    """Closes the answered events, and returns the result of the run so far."""
    for item in answer.events:
        item.state, item.result = "closed", answer.result
    if answer.abandons:
        run.events.doubt_open_hooks()
    # A stale message that follows real work must not replace that work's result.
    if answer.result not in UNTOUCHED or run.result is None:
        run.result = answer.result
    return run.result
