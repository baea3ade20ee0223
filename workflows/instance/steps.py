"""The steps of a termination, one short method each. `Termination.run` gives their order."""

import asyncio

from temporalio import workflow

from activities.instance import InstanceActivities
from activities.model.balancers import Membership
from activities.model.events import Cause
from activities.model.identity import NodeRef
from activities.model.requests import Deregistered, GateCall, InstanceRef, NodeRemoval, Work
from activities.termination import TerminationActivities as Activities
from workflows.instance.control import Ended
from workflows.instance.passes import Pass
from workflows.instance.state import RunState
from workflows.runtime.calls import cancel_and_wait, in_background
from workflows.runtime.contract import ABANDONS, Result, Step

# The share of the time to the ceiling that one gate may take from an urgent drain.
URGENT_GATE_SHARE = 0.1
# After a Spot stop, by when a Node that is Ready must have been started again.
STOP_SETTLES = 120.0


class Steps(Pass):
    def __init__(self, run: RunState) -> None:
        super().__init__(run)
        self._may_evict = False
        self._drained = self._is_over = False
        self._has_volumes = False
        self._memberships: tuple[Membership, ...] = ()
        self._recorder: asyncio.Task[None] | None = None
        self._hurried_deregistration: workflow.ActivityHandle[Deregistered] | None = None

    async def find_node(self) -> NodeRef | None:
        """The Node to drain, once the instance is known to be ours and a notice of its to be open."""
        run = self._run
        identity = await self._claim_instance()
        if identity.is_down:
            run.notices.went_down()
        if not self._node and run.control.allows(Step.FIND_NODE):
            self._found(await run.control.outcome(Step.FIND_NODE, self._search(identity)))
        policy = run.clocks.policy
        if self._node and policy.patience and not (policy.capacity_wait or run.control.held):
            run.slot.request_early()  # The answer travels while the hook is confirmed and the node cordoned.
        await self._confirm_open()
        return self._node

    async def cordon(self) -> None:
        run = self._run
        if not run.clocks.policy.patience:
            run.journal.note("cordon and drain are turned off by --drain-timeout or --drain-retries")
            run.control.skipped_by_policy = True
        elif run.control.allows(Step.CORDON):
            run.journal.enter(Step.CORDON)
            subject = self._subject()
            exists = await run.control.outcome(
                Step.CORDON, run.calls.start(Activities.cordon, subject, run.journal.node)
            )
            if exists is False and not run.has_lost_a_node:  # Its kubelet may have registered another.
                run.has_lost_a_node = True
                raise Ended(None)
            self._may_evict = bool(exists)
            if exists:
                self._recorder = in_background(self._record_later_notices(subject))
                causes = ", ".join(notice.title for notice in subject.notices)
                run.publicity.tell(
                    "started", f"Node {run.journal.node} is cordoned and will be drained ({causes})."
                )

    async def wait_for_capacity(self) -> None:
        run = self._run
        if self._may_evict and run.clocks.policy.capacity_wait and run.journal.group:
            await run.waits.run(
                Step.CAPACITY, Activities.wait_for_capacity, self._work(), yields_to_ceiling=True
            )

    async def wait_for_slot(self) -> None:
        if self._may_evict:
            if self._run.control.paused:  # Or it would be shown, and skipped, as still at its cordon.
                self._run.journal.enter(Step.SLOT)
            await self._run.waits.get_slot(Step.DRAIN)
        else:
            self._run.slot.free()

    async def gates(self, step: Step) -> None:
        if self._run.notices.doomed:  # Gates are for a machine that goes, not for a drain that may be undone.
            await super().gates(step)

    async def deregister(self) -> None:
        run = self._run
        if not self._node or not run.clocks.policy.with_deregister:
            return
        if done := await run.waits.run(
            Step.DEREGISTER, Activities.deregister, self._work(), yields_to_ceiling=True
        ):
            self._memberships = done.memberships
        elif run.control.allows(Step.DEREGISTER):  # There is no time to search first: the drain goes ahead.
            work = self._work().model_copy(update={"urgent": True})
            self._hurried_deregistration = run.calls.start(
                Activities.deregister, work, work.node.name, long=True
            )

    async def drain(self) -> None:
        run = self._run
        if self._may_evict:
            run.publicity.outcomes["node_drain"] = False
            drained = await run.waits.run(Step.DRAIN, Activities.drain, self._work())
            self._drained = run.publicity.outcomes["node_drain"] = drained is not None
            self._has_volumes = drained is not None and drained.has_volumes
        run.slot.free()

    async def wait_for_volumes(self) -> None:
        if self._has_volumes:
            await self._run.waits.run(Step.VOLUMES, Activities.wait_for_volumes, self._work())

    async def wait_for_balancers(self) -> None:
        run = self._run
        if self._hurried_deregistration:
            run.journal.enter(Step.BALANCERS)
            done = await run.control.outcome(Step.BALANCERS, self._hurried_deregistration)
            self._memberships, self._hurried_deregistration = done.memberships if done else (), None
        if self._memberships:
            run.publicity.outcomes["lb_deregister"] = False
            waited = await run.waits.run(Step.BALANCERS, Activities.wait_for_balancers, self._work())
            run.publicity.outcomes["lb_deregister"] = waited is not None

    async def stand_by(self) -> None:
        """After a rebalance recommendation, the node stays empty for the termination that may follow."""
        run = self._run
        if run.notices.only_recommended:
            run.journal.enter(Step.STAND_BY)
            await workflow.wait_condition(
                lambda: run.control.interrupts(Step.STAND_BY) or not run.notices.only_recommended
            )
            run.notices.stop_lapsing()

    def result(self) -> Result:
        run = self._run
        if run.control.skipped or run.control.skipped_by_policy:
            return Result.SKIPPED
        if self._drained or run.journal.result in (Result.DRAINED, Result.FORCED):
            return Result.FORCED if run.clocks.spent.forced else Result.DRAINED
        has_hook = any(notice.hook for notice in run.notices.open)
        return Result.GONE if run.notices.down and not has_hook else Result.NO_NODE

    async def complete(self, result: Result | None) -> None:
        self._run.slot.free()
        if self._hurried_deregistration:
            await cancel_and_wait(self._hurried_deregistration)
        await super().complete(result)

    async def settle_node(self) -> None:
        """Delete the Node of an instance that goes. Give back one that stays, unless it was drained by hand."""
        run = self._run
        if self._recorder:
            self._is_over = True
            await workflow.wait_condition(self._recorder.done)
        if not self._node or run.notices.unanswered or not any(item.confirmed for item in run.notices.all):
            return
        manual = [item.notice for item in run.notices.all if item.notice.cause == Cause.MANUAL]
        goes = run.notices.doomed or run.notices.down
        if not goes and (run.journal.result == Result.ABORTED or not manual):
            await self.restore()
            return
        if not goes and any(notice.replace for notice in manual) and run.journal.result not in ABANDONS:
            goes = await self._replace()
        await self._delete_node(self._node, keep=not goes)

    async def _replace(self) -> bool:
        run = self._run
        run.journal.enter(Step.REPLACE)
        refusal = await run.calls.start(
            InstanceActivities.replace, InstanceRef(instance_id=self._instance_id)
        )
        run.journal.note(
            f"the instance is not replaced: {refusal}" if refusal else "the group is replacing the instance"
        )
        run.replace_refusal = refusal
        return refusal is None

    async def _delete_node(self, node: NodeRef, *, keep: bool) -> None:
        run = self._run
        returning = [item.notice for item in run.notices.all if item.notice.may_return]
        back = max(
            (n.deadline + STOP_SETTLES if n.deadline else workflow.time() for n in returning), default=None
        )
        removal = NodeRemoval(instance_id=self._instance_id, node=node, keep=True, returns_after=back)
        deleted = None
        if not (keep or returning or run.control.keep_node):
            run.journal.enter(Step.DELETE_NODE)
            handle = run.calls.start(
                Activities.delete_node, removal.model_copy(update={"keep": False}), node.name, long=True
            )
            await workflow.wait_condition(
                lambda: handle.done() or bool(run.notices.open) or run.control.keep_node
            )
            deleted = await cancel_and_wait(handle)
        if deleted is None and not run.notices.open:
            deleted = await run.calls.start(Activities.delete_node, removal, f"keep {node.name}")
        if deleted is not None:
            run.journal.note("the Node is deleted" if deleted else "the Node is kept, and stays cordoned")

    async def _call_gate(self, step: Step, call: GateCall) -> bool:
        """Near the ceiling, a gate can neither use up the pods' time nor call off their drain."""
        run = self._run
        if step != Step.BEFORE_DRAIN:
            return await super()._call_gate(step, call)
        if waited := await run.waits.run(step, InstanceActivities.gate, call, yields_to_ceiling=True):
            return waited.end == "done"
        timeout = max(1, URGENT_GATE_SHARE * ((run.notices.ceiling or 0) - workflow.time()))
        await super()._call_gate(step, call.model_copy(update={"give_up_at": workflow.time() + timeout}))
        return True

    async def _record_later_notices(self, recorded: InstanceRef) -> None:
        """The lifeline learns of hooks from the Node."""
        notices = self._run.notices
        while True:
            await workflow.wait_condition(
                lambda: self._is_over or any(n not in recorded.notices for n in notices.open)  # noqa: B023
            )
            if self._is_over:
                return
            recorded = self._subject()
            handle = self._run.calls.start(Activities.cordon, recorded, "record a later notice")
            await workflow.wait_condition(lambda: handle.done() or self._is_over)  # noqa: B023
            await cancel_and_wait(handle)

    def _work(self) -> Work:
        return Work(**self._terms(), memberships=self._memberships)
