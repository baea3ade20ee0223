"""The steps of a termination, as Temporal activities. Each may run twice, on any worker."""

import asyncio
import time
from dataclasses import dataclass

import structlog
from temporalio import activity

from activities.aws.balancers import Balancers
from activities.aws.deregistration import Deregistration, Membership
from activities.aws.hooks import Beat, Hooks
from activities.aws.instances import Instances
from activities.execution import run_wait
from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor
from activities.kube.drain import Drain
from activities.kube.nodes import NodeRef
from activities.kube.volumes import may_have_volumes, wait_for_volumes
from activities.ownership import Identifier, Identity
from activities.progress import Stopwatch, Waited
from activities.requests import Deregistered, Drained, HookCall, NodeRemoval, NodeSearch, Subject, Work
from activities.tasks import wait_for_event
from activities.uptime import Uptime

log = structlog.get_logger()

# Another team's hook can keep an instance for two days. Past this, its Node is the cloud controller's to remove.
SHUTDOWN_WAIT = 600.0


@dataclass(frozen=True)
class TerminationActivities:
    cluster: Cluster
    editor: NodeEditor
    hooks: Hooks
    instances: Instances
    balancers: Balancers
    identifier: Identifier
    uptime: Uptime

    @activity.defn
    async def identify(self, subject: Subject) -> Identity:
        return await self.identifier.identify(subject.instance_id, subject.notices)

    @activity.defn
    async def find_node(self, search: NodeSearch) -> NodeRef | None:
        with self.cluster.nodes.waking(changed := asyncio.Event()):
            while not (node := self.cluster.node_of(search.instance_id)):
                changed.clear()
                if time.time() < search.join_by:
                    await wait_for_event(changed, search.join_by - time.time())
                    continue
                await self.cluster.nodes.refresh()  # Only a current view can show that there is none.
                if not self.cluster.node_of(search.instance_id):
                    return None
        return node.ref

    @activity.defn
    async def heartbeat(self, call: HookCall) -> Beat:
        return await self.hooks.heartbeat(call.notice, first=call.first)

    @activity.defn
    async def cordon(self, subject: Subject) -> bool:
        assert subject.node
        if exists := await self.editor.cordon(subject.node, subject.notices):
            log.info("node cordoned")
        return exists

    @activity.defn
    async def deregister(self, work: Work) -> Deregistered:
        memberships: tuple[Membership, ...] = ()

        async def leave(stopwatch: Stopwatch) -> Waited:
            nonlocal memberships
            steps = Deregistration(self.balancers, work.instance_id, stopwatch)
            limit = 0 if work.urgent else min(work.policy.last_target_wait, work.policy.spare_time)
            # Controllers act on the labels by themselves, so setting them is already a deregistration.
            if not limit:
                await self.editor.exclude_from_balancers(work.node)
            found = await steps.discover(work.policy, work.since)
            note = await steps.spare_last_targets(found, limit, self._is_doomed)
            if limit:
                await self.editor.exclude_from_balancers(work.node)
            memberships = await steps.leave(found, work.since)
            return stopwatch.ended("done", note)

        waited = await run_wait(self.uptime, work, leave)
        return Deregistered(**dict(waited), memberships=memberships)

    @activity.defn
    async def drain(self, work: Work) -> Drained:
        async def empty(stopwatch: Stopwatch) -> Waited:
            drain = Drain(self.cluster, self.editor, work.node, work.policy, stopwatch)
            return await drain.run(self.uptime.check_awake)

        waited = await run_wait(self.uptime, work, empty)
        return Drained(**dict(waited), has_volumes=may_have_volumes(self.cluster, work.node))

    @activity.defn
    async def wait_for_volumes(self, work: Work) -> Waited:
        return await run_wait(
            self.uptime, work, lambda watch: wait_for_volumes(self.cluster, work.node, watch)
        )

    @activity.defn
    async def wait_for_balancers(self, work: Work) -> Waited:
        async def wait(stopwatch: Stopwatch) -> Waited:
            steps = Deregistration(self.balancers, work.instance_id, stopwatch)
            return await steps.wait_until_drained(work.memberships)

        return await run_wait(self.uptime, work, wait)

    @activity.defn
    async def complete(self, call: HookCall) -> None:
        was_open = await self.hooks.complete(call.notice, call.result)
        log.info(
            "hook completed" if was_open else "hook had ended", hook=call.notice.title, result=call.result
        )

    @activity.defn
    async def delete_node(self, removal: NodeRemoval) -> bool:
        """Whether it was deleted. A running kubelet would register it again, without the cordon."""
        wanted = not removal.keep and self.cluster.deleting_nodes.worth_trying
        if wanted and await self._shuts_down(removal.instance_id) and await self.editor.delete(removal.node):
            log.info("node deleted")
            return True
        await self.editor.close_notices(removal.node)
        return False

    async def _shuts_down(self, instance_id: str) -> bool:
        began = activity.info().scheduled_time.timestamp()
        while (instance := await self.instances.describe(instance_id)) and not instance.is_terminated:
            waited = time.time() - began
            if instance.is_down or waited > SHUTDOWN_WAIT:
                return False
            await asyncio.sleep(min(15, max(0.5, waited / 4)))
        return True

    def _is_doomed(self, instance_id: str) -> bool:
        node = self.cluster.node_of(instance_id)
        return node is not None and node.record is not None and node.unschedulable
