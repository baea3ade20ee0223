"""Waits for a launch's Node, and restores, keeps or deletes a termination's once its events are answered."""

from temporalio import workflow

from activities.instance import InstanceActivities
from activities.model.identity import NodeRef
from activities.model.requests import InstanceRef, NodeRemoval, Timed
from activities.termination import TerminationActivities
from workflows.core.release import look_for
from workflows.core.run import Run
from workflows.core.termination import Fate, returning_events
from workflows.instance.steps.requests import timed_fields
from workflows.instance.timeline import Timeline
from workflows.instance.waits import Waits
from workflows.runtime.calls import Calls, cancel_and_wait
from workflows.runtime.contract import Step

# A Node that is Ready this many seconds after a Spot stop must belong to an instance that was started again.
STOP_SETTLES = 120.0


class NodeSteps:
    def __init__(self, run: Run, calls: Calls, timeline: Timeline) -> None:
        self._run = run
        self._calls = calls
        self._timeline = timeline

    async def wait_for_ready(self, waits: Waits) -> None:
        joined = await waits.run(
            Step.READY, InstanceActivities.wait_for_ready, Timed(**timed_fields(self._run))
        )
        if joined and joined.node:
            self._run.current.node, self._timeline.node = joined.node, joined.node.name
        # The instance is back from a warm pool or a reboot, and its Node is still cordoned.
        if joined and joined.was_drained:
            await self.restore()

    async def settle(self, fate: Fate | None) -> None:
        if fate == Fate.RESTORE:
            await self.restore()
        elif fate and (node := self._run.current.node):
            goes = await self._replace() if fate == Fate.REPLACE else fate == Fate.DELETE
            await self._delete_or_keep(node, keep=not goes)

    async def restore(self) -> None:
        self._timeline.enter(Step.RESTORE)
        request = InstanceRef(instance_id=self._timeline.instance_id, node=self._run.current.node)
        self._timeline.note(await self._calls.start(InstanceActivities.restore, request))

    async def _replace(self) -> bool:
        timeline = self._timeline
        timeline.enter(Step.REPLACE)
        refusal = await self._calls.start(
            InstanceActivities.replace, InstanceRef(instance_id=timeline.instance_id)
        )
        timeline.replace_refusal, self._run.is_replaced = refusal, refusal is None
        timeline.note(
            f"the instance is not replaced: {refusal}" if refusal else "the group is replacing the instance"
        )
        return refusal is None

    async def _delete(self, removal: NodeRemoval) -> bool | None:
        """The Node of an instance that is already shutting down needs no scheduled activity."""
        calls, run, name = self._calls, self._run, removal.node.name
        self._timeline.enter(Step.DELETE_NODE)
        if calls.is_lean and await calls.try_here(TerminationActivities.delete_node, removal, name):
            return True
        self._timeline.index()
        handle = calls.start(TerminationActivities.delete_node, removal, name, long=True)
        await workflow.wait_condition(lambda: handle.done() or bool(run.events.open) or run.control.keep_node)
        return await cancel_and_wait(handle)

    async def _delete_or_keep(self, node: NodeRef, *, keep: bool) -> None:
        """An event that opens meanwhile stops this, and the Node is dealt with after that event's pass."""
        events, control = self._run.events, self._run.control
        returning = returning_events(self._run)
        back = max(
            (e.deadline + STOP_SETTLES if e.deadline else workflow.time() for e in returning), default=None
        )
        keeping = NodeRemoval(
            instance_id=self._timeline.instance_id,
            node=node,
            notices=tuple(returning),
            keep=True,
            returns_after=back,
            policy=self._run.clocks.policy,
        )
        deleted = None
        if not (keep or returning or control.keep_node):
            reclaims = [
                item.notice.deadline for item in events.all if item.notice.reclaims and item.notice.deadline
            ]
            guard = {"look": look_for(self._run), "reclaimed_at": min(reclaims, default=None)}
            deleting = keeping.model_copy(update={"keep": False, **guard})
            deleted = await self._delete(deleting)
        if deleted is None and not events.open:
            deleted = await self._calls.start(TerminationActivities.delete_node, keeping, f"keep {node.name}")
        if deleted is not None:
            self._timeline.note("the Node is deleted" if deleted else "the Node is kept, and stays cordoned")
