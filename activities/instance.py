"""Defines the activities that launches, terminations and maintenance share. Each may run twice, on any worker."""

import asyncio
import time
from dataclasses import dataclass

import structlog
from temporalio import activity

from activities.drain.restoration import restore
from activities.kube.nodes import Node
from activities.model.events import Cause, InstanceEvent
from activities.model.hooks import TERMINATING, Beat, HookResult
from activities.model.identity import Identity, NodeRef
from activities.model.progress import Progress, Stopwatch, Waited
from activities.model.requests import GateCall, HookCall, InstanceRef, Joined, NodeSearch, Timed
from activities.reports import ReportActivities, RunMetrics
from activities.runtime.execution import run_wait
from activities.runtime.tasks import wait_for_event
from activities.services import Services

log = structlog.get_logger()

# A launch is abandoned if its Node is still not Ready this many seconds before the ceiling.
LAST_LOOK = 5.0
# A maintenance window that starts sooner than this is not used as a deadline, since no drain could meet it.
SHORTEST_NOTICE = 60.0


class Completion(InstanceRef):
    notice: InstanceEvent
    result: HookResult
    tally: RunMetrics | None = None


@dataclass(frozen=True)
class InstanceActivities:
    services: Services

    @activity.defn(name="identify")
    async def identify(self, subject: InstanceRef) -> Identity:
        identity = await self.services.identifier.identify(subject.instance_id, subject.notices)
        return identity.model_copy(update={"notifies": self.services.webhook.is_set})

    @activity.defn(name="find_node")
    async def find_node(self, search: NodeSearch) -> NodeRef | None:
        cluster = self.services.cluster
        with cluster.nodes.waking(changed := asyncio.Event()):
            while not (node := cluster.node_of(search.instance_id)):
                changed.clear()
                if time.time() < search.join_by:
                    await wait_for_event(changed, search.join_by - time.time())
                    continue
                await cluster.nodes.refresh()  # Only a current informer can show that there is no Node.
                if not cluster.node_of(search.instance_id):
                    return None
        return node.ref

    @activity.defn(name="heartbeat")
    async def heartbeat(self, call: HookCall) -> Beat:
        return await self.services.hooks.heartbeat(call.notice, first=call.first)

    @activity.defn(name="complete")
    async def complete(self, call: Completion) -> bool:
        """Complete the hook. Return False if it is known to have ended without us."""
        was_open = await self.services.hooks.complete(call.notice, call.result)
        log.info(
            "hook completed" if was_open else "hook had ended", hook=call.notice.title, result=call.result
        )
        if call.tally:
            await ReportActivities(self.services).tally(call.tally)
        return was_open or activity.info().attempt > 1  # An earlier attempt's reply may have been lost.

    @activity.defn(name="gate")
    async def gate(self, call: GateCall) -> Waited:
        gate_client = self.services.gatekeeper
        return await run_wait(self.services.uptime, call, lambda watch: gate_client.pass_through(call, watch))

    @activity.defn(name="wait_for_ready")
    async def wait_for_ready(self, work: Timed) -> Joined:
        waited = await run_wait(self.services.uptime, work, lambda watch: self._wait_for_ready(work, watch))
        node = self.services.cluster.node_of(work.instance_id)
        return Joined(**dict(waited), node=node.ref if node else None, was_drained=bool(node and node.record))

    @activity.defn(name="restore")
    async def restore(self, subject: InstanceRef) -> str:
        """Undo our own changes to the instance's Node, and say how that went."""
        return await restore(self.services, subject.instance_id, is_retry=activity.info().attempt > 1)

    @activity.defn(name="replace")
    async def replace(self, subject: InstanceRef) -> str | None:
        return await self.services.groups.replace(subject.instance_id)

    @activity.defn(name="retire")
    async def retire(self, subject: InstanceRef) -> str:
        """Have the instance drained and replaced before its maintenance, and return a sentence that says how."""
        services, (event,) = self.services, subject.notices
        instance = await services.instances.describe(subject.instance_id)
        if instance is None or instance.is_down:
            return "the instance is already off"
        hooks = await services.routes.our_hooks(instance.group) if instance.group else []
        has_time = event.deadline is not None and event.deadline > time.time() + SHORTEST_NOTICE
        drain = InstanceEvent(
            cause=Cause.MANUAL,
            instance_id=event.instance_id,
            time=event.time,
            # The deadline keeps a hold or the queue for a slot from delaying the drain past the window.
            deadline=event.deadline if has_time else None,
            replace=True,
            event="maintenance",
        )
        await services.runs.hand_over(drain)
        # If a hook of ours will hold the instance, terminate it now, so that its replacement starts during the
        # drain.
        if any(hook.transition == TERMINATING for hook in hooks):
            await services.groups.replace(subject.instance_id)
        return f"{services.runs.run_id(drain)} drains the node and has the instance replaced"

    async def _wait_for_ready(self, work: Timed, stopwatch: Stopwatch) -> Waited:
        cluster, ceiling = self.services.cluster, work.limits.ceiling
        with cluster.nodes.waking(changed := asyncio.Event()):
            while not _is_ready(node := cluster.node_of(work.instance_id)):
                changed.clear()
                stopwatch.progress = Progress(
                    waiting_for="its Node to be Ready" if node else "its Node to register"
                )
                stopwatch.charge(work=True)
                if stopwatch.work_left <= 0 or (ceiling and time.time() > ceiling - LAST_LOOK):
                    # This raises if Kubernetes is unreachable, so that an outage never fails a launch.
                    await cluster.nodes.refresh()
                    if not _is_ready(cluster.node_of(work.instance_id)):
                        return stopwatch.ended("timed out", "the Node did not become Ready in time")
                await wait_for_event(changed, 1)
        return stopwatch.ended("done")


def _is_ready(node: Node | None) -> bool:
    return node is not None and node.ready == "True"
