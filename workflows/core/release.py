"""What a run must make sure of before it lets its instance go: that the node is still empty, or has been drained."""

from activities.model.requests import Drained, Look
from workflows.core.control import MOST_CHANGES
from workflows.core.run import Run
from workflows.runtime.contract import Result, Step
from workflows.runtime.patches import Patch

# After this many changes, another controller is evidently fighting the cordon. The waits then run to their end,
# and only pods make the run go back.
PERSISTENT_CHANGES = 3
# This close to the ceiling, there is no time left for another drain.
TOO_LATE_TO_LOOK = 2.0
TOO_LATE_TO_DRAIN = 10.0


def record_drain(run: Run, drained: Drained | None) -> None:
    """`drained` is None if the drain was left out."""
    current = run.current
    current.drained, current.has_volumes = drained is not None, drained is not None and drained.has_volumes
    if drained:
        current.look = Look(
            pod_rules=run.clocks.policy.pod_rules,
            left=drained.left,
            drained_at=run.context.now(),
            needs_cordon=not drained.cordon_failed,
        )


def look_for(run: Run) -> Look | None:
    """What to check on the node before the instance is released, or None if there is nothing to check."""
    control, look = run.control, run.current.look
    if run.current.node is None and Step.FIND_NODE not in control.skipped and run.clocks.policy.patience:
        look = Look()  # A Node may register after the run has stopped waiting for one.
    if look is None or run.events.down or control.changes >= MOST_CHANGES:
        return None
    is_calm, ceiling = control.changes < PERSISTENT_CHANGES, run.events.ceiling
    update = {
        "needs_cordon": look.needs_cordon and is_calm,
        "interrupts": is_calm,
        "give_up_at": ceiling and ceiling - TOO_LATE_TO_LOOK,
    }
    return look.model_copy(update=update)


def is_unwatched_since_drain(run: Run) -> bool:
    """Whether a hold has left the drained node unwatched, and no hook's completion will take the last look."""
    look, events = run.current.look, run.events
    was_held = look is not None and run.control.resumed_at > look.drained_at
    has_hook = any(item.notice.hook for item in events.unanswered)
    return was_held and not (has_hook or events.down or events.only_recommended)


def must_drain_first(run: Run, result: Result | None) -> bool:
    """Whether a step before the drain has failed, and ABANDON would now end pods that have had no SIGTERM."""
    time_left = (run.events.ceiling or float("inf")) - run.context.now()
    return (
        result in (Result.GATE_FAILED, Result.TIMED_OUT)
        and Step.DRAIN not in run.current.taken
        and run.clocks.policy.patience > 0
        and time_left > TOO_LATE_TO_DRAIN
        and not run.events.down
        and run.context.patched(Patch.DRAIN_BEFORE_ABANDON)
    )


def result_after_drain(failure: Result, interruption: Result | None) -> Result | None:
    """The drain before an ABANDON keeps the failure as its result, unless a signal or an event has ended the pass."""
    return failure if interruption == Result.TIMED_OUT else interruption
