"""A launch's decisions: its next step and its result."""

from activities.model.requests import Look
from workflows.core.answers import Answer, decide_answer
from workflows.core.control import MOST_CHANGES
from workflows.core.events import Received
from workflows.core.run import Run
from workflows.runtime.contract import ABANDONS, Result, Step

STEPS = (Step.BEFORE_READY, Step.READY, Step.AFTER_READY)
LAUNCH_ABANDONS = (*ABANDONS, Result.NO_NODE)


def next_step(run: Run) -> Step | None:
    """The first step ahead that is due, or None when only the completion is left."""
    due = {
        Step.BEFORE_READY: bool(run.gates.due(Step.BEFORE_READY)),
        Step.READY: goes_into_service(run),
        Step.AFTER_READY: Step.READY in run.current.taken and bool(run.gates.due(Step.AFTER_READY)),
    }
    return next((step for step in run.current.ahead(STEPS) if due[step]), None)


def goes_into_service(run: Run) -> bool:
    """An instance that launches into a warm pool does not, so its Node is not waited for."""
    return not all(event.may_return for event in run.events.open)


def result_of(run: Run) -> Result:
    """The result of a pass that took all of its steps."""
    if run.events.down:
        return Result.NO_NODE if goes_into_service(run) else Result.LAUNCHED
    return Result.SKIPPED if run.control.skipped else Result.LAUNCHED


def look_for(run: Run, result: Result) -> Look | None:
    """A Node that was ready before the gates or a hold must still be ready when it is let into service."""
    if (
        result != Result.LAUNCHED
        or Step.READY not in run.current.taken
        or run.control.changes >= MOST_CHANGES
    ):
        return None
    return Look(startup_taints=run.clocks.policy.startup_taint)


def spare_if_unseen(run: Run, result: Result | None, step: Step) -> Result | None:
    """Lets an instance into service if an outage, and no fault of its own, kept it waiting until the ceiling.

    A wait that can see the cluster ends by itself before the ceiling.
    """
    must_pass = any(gate.on_failure == "abandon" for gate in run.gates.due(step))
    unseen = result == Result.TIMED_OUT and run.clocks.at_ceiling and not must_pass and not run.control.held
    return Result.UNVERIFIED if unseen else result


def answer_for(run: Run, result: Result) -> Answer:
    def missed_steps(item: Received) -> bool:
        went_through = result in (Result.LAUNCHED, Result.SKIPPED)
        return went_through and not item.notice.may_return and Step.READY not in run.current.taken

    return decide_answer(run, result, LAUNCH_ABANDONS, missed_steps)
