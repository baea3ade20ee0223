"""A termination's decisions: its next step, its result, and what becomes of the Node."""

from enum import Enum, auto

from activities.model.events import Cause, InstanceEvent
from workflows.core.answers import Answer, decide_answer
from workflows.core.control import Ended
from workflows.core.events import Received
from workflows.core.run import Run
from workflows.runtime.contract import ABANDONS, Result, Step
from workflows.runtime.patches import Patch

STEPS = (
    Step.CORDON,
    Step.CAPACITY,
    Step.SLOT,
    Step.BEFORE_DRAIN,
    Step.DEREGISTER,
    Step.DRAIN,
    Step.VOLUMES,
    Step.BALANCERS,
    Step.AFTER_DRAIN,
    Step.STAND_BY,
)


class Fate(Enum):
    """What happens to the Node once every event is answered."""

    RESTORE = auto()
    REPLACE = auto()  # The group is asked to replace the instance. If it does, the Node is deleted.
    KEEP = auto()
    DELETE = auto()


def next_step(run: Run) -> Step | None:
    """The first step ahead that is due, or None when only the completion is left."""
    return next((step for step in run.current.ahead(STEPS) if is_due(run, step)), None)


def is_due(run: Run, step: Step) -> bool:
    current, policy = run.current, run.clocks.policy
    match step:
        case Step.CORDON:
            return current.node is not None
        case Step.CAPACITY:
            return current.may_evict and policy.capacity_wait > 0 and bool(run.group)
        case Step.SLOT | Step.DRAIN:
            return current.may_evict
        case Step.BEFORE_DRAIN | Step.AFTER_DRAIN:
            return _gates_are_due(run, step)
        case Step.DEREGISTER:
            return policy.with_deregister and (current.node is not None or _serves_without_node(run))
        case Step.VOLUMES:
            return current.has_volumes
        case Step.BALANCERS:
            return current.is_deregistering or bool(current.memberships)
        case _:
            return step == Step.STAND_BY and run.events.only_recommended


def _serves_without_node(run: Run) -> bool:
    """A machine goes on taking requests when its Node is removed."""
    is_running = run.events.is_terminating and not run.events.down
    return run.has_lost_a_node and is_running and run.context.patched(Patch.LOST_NODE)


def _gates_are_due(run: Run, step: Step) -> bool:
    """Gates are for a machine that goes away, and not for a drain that may be undone."""
    if not run.events.is_terminating:
        return False
    if step == Step.BEFORE_DRAIN:
        return bool(run.gates.due(step))
    # If a hook was confirmed too late for the first phase, its own pass calls both phases in order.
    return bool(run.gates.due(step) or run.group_is_unknown) and not (
        run.gates.due(Step.BEFORE_DRAIN) and run.context.patched(Patch.OWN_PASS)
    )


def needs_slot(run: Run) -> bool:
    """Whether the run has a drain ahead of it, for which it keeps its slot or its place in the queue."""
    return run.current.may_evict and Step.DRAIN not in run.current.taken


def completes_next(run: Run) -> bool:
    """Whether the run is about to complete a hook, with nothing to wait for first."""
    unanswered = run.events.unanswered
    has_hook = any(item.notice.hook for item in unanswered)
    is_ready = all(item.state == "open" for item in unanswered) and not run.control.held
    return has_hook and is_ready and next_step(run) is None


def record_cordon(run: Run, exists: bool | None) -> None:
    """`exists` is None if the cordon was skipped, and False if the Node had vanished. Raises Ended."""
    if exists is False and not run.has_lost_a_node:
        # Start over once, because the instance's kubelet may have registered a new Node.
        run.has_lost_a_node = True
        raise Ended(None)
    run.current.may_evict = bool(exists)


def may_complete(run: Run) -> bool:
    """A hold ends near the ceiling, unless it is all that keeps the pods of an undrained node alive."""
    if not run.control.held:
        return True
    is_empty = run.current.drained or run.current.node is None
    return is_empty and run.clocks.near_ceiling and run.context.patched(Patch.HOLD_ENDS_NEAR_CEILING)


def result_of(run: Run) -> Result:
    """The result of a pass that took all of its steps."""
    if run.control.skipped or run.control.skipped_by_policy:
        return Result.SKIPPED
    if run.current.drained or run.result in (Result.DRAINED, Result.FORCED):
        return Result.FORCED if run.clocks.spent.forced else Result.DRAINED
    has_hook = any(event.hook for event in run.events.open)
    return Result.GONE if run.events.down and not has_hook else Result.NO_NODE


def answer_for(run: Run, result: Result) -> Answer:
    def missed_steps(item: Received) -> bool:
        if not item.notice.is_terminating:
            return False
        if result in ABANDONS:  # The time limit of a drain that may be undone is not the termination's.
            return not run.control.began_terminating and not run.clocks.at_ceiling
        may_have_gates = run.group_is_unknown and bool(item.notice.hook)
        return may_have_gates or bool(run.gates.due(Step.BEFORE_DRAIN, Step.AFTER_DRAIN))

    hides_force = result == Result.NO_NODE or (result == Result.GONE and run.result is None)
    reported = result
    if hides_force and run.clocks.spent.forced and run.context.patched(Patch.FORCED_RESULT):
        reported = Result.FORCED
    answer = decide_answer(run, result, ABANDONS, missed_steps)
    return Answer(reported, answer.events, answer.abandons)


def fate_of_node(run: Run) -> Fate | None:
    """None while an event is unanswered, and where the run has changed nothing."""
    events = run.events
    if not run.current.node or events.unanswered or not any(item.confirmed for item in events.all):
        return None
    if events.is_terminating or events.down or (run.is_replaced and run.context.patched(Patch.CALLED_OFF)):
        return Fate.DELETE
    if run.result == Result.ABORTED:
        return Fate.RESTORE
    manual = [item for item in events.all if item.notice.cause == Cause.MANUAL]
    fate = _after_manual_drains(run, manual, [item for item in manual if item.notice.replace])
    # An abort calls off every drain that was asked for before it. One that timed out no longer replaces.
    last_abort = max((place for place, item in enumerate(events.all) if item.aborted), default=-1)
    standing = [item for item in events.all[last_abort + 1 :] if item in manual]
    replacing = [item for item in standing if item.notice.replace and item.result not in ABANDONS]
    corrected = _after_manual_drains(run, standing, replacing)
    return corrected if corrected != fate and run.context.patched(Patch.CALLED_OFF) else fate


def returning_events(run: Run) -> list[InstanceEvent]:
    """The events after which the instance may come back, and for which its Node is therefore kept."""
    returning = [item for item in run.events.all if item.notice.may_return]
    goes = any(i.confirmed and i.notice.is_terminating and not i.notice.may_return for i in run.events.all)
    void = [item for item in returning if item.notice.reboots and (goes or not item.confirmed)]
    if void and run.context.patched(Patch.NO_REBOOT):
        returning = [item for item in returning if item not in void]
    return [item.notice for item in returning]


def _after_manual_drains(run: Run, drains: list[Received], replacing: list[Received]) -> Fate:
    if not drains:
        return Fate.RESTORE
    return Fate.REPLACE if replacing and run.result not in ABANDONS else Fate.KEEP
