"""The steps that take a cordoned node out of service: its slot, load balancers, pods and volumes."""

from temporalio import workflow

from activities.model.requests import Deregistered
from activities.termination import TerminationActivities as Activities
from workflows.core.control import Ended
from workflows.core.release import record_drain, result_after_drain
from workflows.core.run import Run
from workflows.core.termination import completes_next
from workflows.instance.slot import Slot
from workflows.instance.steps.requests import work
from workflows.instance.timeline import Timeline
from workflows.instance.waits import Waits, last_call, outcome
from workflows.runtime.calls import Calls, cancel_and_wait
from workflows.runtime.contract import Result, Step


class DrainSteps:
    def __init__(
        self, run: Run, calls: Calls, waits: Waits, slot: Slot, timeline: Timeline, outcomes: dict[str, bool]
    ) -> None:
        """The steps write into `outcomes` whether they succeeded, for the metrics."""
        self._run = run
        self._calls = calls
        self._waits = waits
        self._slot = slot
        self._timeline = timeline
        self._outcomes = outcomes
        self._deregistration: workflow.ActivityHandle[Deregistered] | None = None

    def request_slot_early(self) -> None:
        """Asks for a slot now, so that the answer travels while the hook is confirmed and the node cordoned."""
        policy = self._run.clocks.policy
        if (
            self._run.current.node
            and policy.patience
            and not (policy.capacity_wait or self._run.control.held or self._run.current.drained)
        ):
            self._slot.request_early()

    async def wait_for_capacity(self) -> None:
        await self._waits.run(
            Step.CAPACITY, Activities.wait_for_capacity, work(self._run), yields_to_ceiling=True
        )

    async def wait_for_slot(self) -> None:
        if self._run.control.paused:
            # Enter the slot step now, so that `skip` on a held run does not skip the cordon.
            self._timeline.enter(Step.SLOT)
        await self._waits.get_slot(Step.DRAIN)

    async def deregister(self) -> None:
        run = self._run
        if done := await self._waits.run(
            Step.DEREGISTER, Activities.deregister, work(run), yields_to_ceiling=True
        ):
            run.current.memberships = done.memberships
        elif run.control.allows(Step.DEREGISTER):
            # The ceiling is near, so the search for load balancers runs beside the drain and not before it.
            urgent = work(run).model_copy(update={"urgent": True})
            self._deregistration = self._calls.start(
                Activities.deregister, urgent, urgent.node.name, long=True
            )
            run.current.is_deregistering = True

    async def drain(self) -> None:
        self._outcomes["node_drain"] = False
        drained = await self._waits.run(Step.DRAIN, Activities.drain, work(self._run))
        self._outcomes["node_drain"] = drained is not None
        record_drain(self._run, drained)

    async def wait_for_volumes(self) -> None:
        with last_call(self._run, self._timeline, "its volumes to detach"):
            await self._waits.run(Step.VOLUMES, Activities.wait_for_volumes, work(self._run))

    async def wait_for_balancers(self) -> None:
        run = self._run
        with last_call(run, self._timeline, "its load balancers to drain"):
            if self._deregistration:
                self._timeline.enter(Step.BALANCERS)
                done = await outcome(run.control, Step.BALANCERS, self._deregistration)
                run.current.memberships, self._deregistration = done.memberships if done else (), None
            if run.current.memberships:
                self._outcomes["lb_deregister"] = False
                waited = await self._waits.run(Step.BALANCERS, Activities.wait_for_balancers, work(run))
                self._outcomes["lb_deregister"] = waited is not None and waited.end == "done"

    async def stand_by(self) -> None:
        """After a rebalance recommendation, keeps the node empty for the termination that may follow."""
        events, control = self._run.events, self._run.control
        self._timeline.enter(Step.STAND_BY)
        await workflow.wait_condition(
            lambda: control.interrupts(Step.STAND_BY) or not events.only_recommended
        )
        events.stop_lapsing()

    def free_slot(self) -> None:
        if self._calls.is_lean and self._slot.granted and completes_next(self._run):
            self._slot.keep_for_carrier()
        self._slot.free()

    async def stop(self) -> None:
        """Gives the slot back, and stops a deregistration that still runs."""
        self._slot.free()
        if self._deregistration:
            await cancel_and_wait(self._deregistration)
            self._deregistration = None


async def drain_before_abandon(run: Run, waits: Waits, failure: Result) -> Result | None:
    """Gives the pods their SIGTERM before ABANDON ends their machine, and returns the pass's result."""
    run.clocks.restart_time_limit()
    request = work(run).model_copy(update={"before_abandon": True})
    try:
        await waits.run(Step.DRAIN, Activities.drain, request, takes_slot=False)
    except Ended as ended:
        return result_after_drain(failure, ended.result)
    return failure
