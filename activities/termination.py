"""Defines the steps of a termination as Temporal activities. Each may run twice, on any worker."""

import math
import time
from dataclasses import dataclass

import structlog
from temporalio import activity

from activities.drain.capacity import Capacity
from activities.drain.deregistration import Deregistration
from activities.drain.drain import Drain
from activities.drain.volumes import may_have_volumes, wait_for_volumes
from activities.model.balancers import Balancer, Membership
from activities.model.identity import NodeRef
from activities.model.progress import Stopwatch, Waited
from activities.model.requests import Deregistered, Drained, Work
from activities.node import NodeActivities
from activities.runtime import metrics
from activities.runtime.execution import run_wait

log = structlog.get_logger()


@dataclass(frozen=True)
class TerminationActivities(NodeActivities):
    @activity.defn(name="wait_for_capacity")
    async def wait_for_capacity(self, work: Work) -> Waited:
        capacity = Capacity(self.services.cluster, self.services.groups, self.services.instances)
        return await run_wait(
            self.services.uptime,
            work,
            lambda watch: capacity.wait(work.group or "", work.policy, work.since, watch),
        )

    @activity.defn(name="deregister")
    async def deregister(self, work: Work) -> Deregistered:
        memberships: tuple[Membership, ...] = ()
        editor, balancers = self.services.editor, self.services.balancers

        async def leave(stopwatch: Stopwatch) -> Waited:
            nonlocal memberships
            steps = Deregistration(balancers, work.instance_id, stopwatch)
            recorded = await self._recorded_balancers(work.node)
            # Searching load balancers takes too long for a local attempt, so it is left to a scheduled one.
            if activity.info().is_local and (
                recorded or await balancers.candidates(work.instance_id, work.policy, work.since)
            ):
                return stopwatch.ended("interrupted")
            # Load balancer controllers deregister a Node that has the exclusion labels, so an urgent run sets them
            # first.
            if work.urgent:
                await editor.exclude_from_balancers(work.node)
            if found := await steps.discover(work.policy, work.since, recorded):
                # Nodes that are about to be cordoned must not count as healthy targets that will stay.
                await self._wait_for_other_cordons(work, stopwatch)
                if not work.urgent and not self.services.cluster.nodes.is_watched:
                    await self.services.cluster.nodes.refresh()
            limit = 0 if work.urgent else min(work.policy.last_target_wait, work.policy.spare_time)
            note = await steps.spare_last_targets(found, limit, self.services.cluster.is_draining)
            memberships = await steps.memberships(found, work.since)
            if memberships or not work.urgent:
                await editor.exclude_from_balancers(work.node, [item for item in memberships if item.in_use])
            memberships = await steps.leave(memberships)
            return stopwatch.ended("done", note)

        with metrics.DEREGISTERING.track_inprogress():
            waited = await run_wait(self.services.uptime, work, leave)
        return Deregistered(**dict(waited), memberships=memberships)

    @activity.defn(name="drain")
    async def drain(self, work: Work) -> Drained:
        services = self.services

        async def empty(stopwatch: Stopwatch) -> Waited:
            await self._wait_for_other_cordons(work, stopwatch)
            drain = Drain(services.cluster, services.editor, work.node, work.policy, stopwatch)
            return await drain.run(services.uptime.check_awake)

        with metrics.DRAINING.track_inprogress():
            waited = await run_wait(services.uptime, work, empty)
        if waited.spent.forced:
            details = f"deleted against their budgets: {', '.join(waited.spent.forced)}"
            services.events.post(work, "GracefulPodDeletionAfterDrainFailed", details)
        if waited.end == "done":
            services.events.post(work, "NodeDrainSucceeded", "the node is drained")
        return Drained(**dict(waited), has_volumes=may_have_volumes(services.cluster, work.node))

    @activity.defn(name="wait_for_volumes")
    async def wait_for_volumes(self, work: Work) -> Waited:
        cluster = self.services.cluster
        return await run_wait(
            self.services.uptime, work, lambda watch: wait_for_volumes(cluster, work.node, watch)
        )

    @activity.defn(name="wait_for_balancers")
    async def wait_for_balancers(self, work: Work) -> Waited:
        def announce(membership: Membership, drained: bool) -> None:
            balancer, is_classic = membership.balancer, membership.balancer.kind == "classic-elb"
            reason = "InstanceDeregisterSucceeded" if is_classic else "TargetDeregisterSucceeded"
            details = f"{'left' if drained else 'ran out of time to leave'} {balancer.name}"
            named = [{"targetGroup": balancer.id, "port": str(port)} for port in membership.ports]
            for fields in [{"elbName": balancer.id}] if is_classic else named:
                self.services.events.post(
                    work,
                    reason if drained else "InstanceDeregisterFailed",
                    details,
                    elbType=balancer.kind,
                    **fields,
                )

        async def wait(stopwatch: Stopwatch) -> Waited:
            steps = Deregistration(self.services.balancers, work.instance_id, stopwatch)
            return await steps.wait_until_drained(work.memberships, announce)

        with metrics.DEREGISTERING.track_inprogress():
            return await run_wait(self.services.uptime, work, wait)

    async def _recorded_balancers(self, ref: NodeRef) -> list[Balancer]:
        """Return the load balancers that an earlier attempt or an earlier drain has left."""
        nodes = self.services.cluster.nodes
        node = nodes.get(ref.uid)
        # The informer saves a request on the usual path, but it may lack what another worker has just recorded.
        if node is None or nodes.problem or not nodes.is_watched or not activity.info().is_local:
            node = await self.services.cluster.read_node(ref)
        return [membership.balancer for membership in node.record.balancers] if node and node.record else []

    async def _wait_for_other_cordons(self, work: Work, stopwatch: Stopwatch) -> None:
        """Wait until the nodes that terminate together with this one are cordoned, unless time is short."""
        is_near = (work.limits.ceiling or math.inf) - time.time() <= work.policy.ceiling_lead
        is_watched = self.services.cluster.nodes.is_watched
        if activity.info().attempt == 1 and is_watched and not (is_near or work.urgent):
            await self.services.cluster.arrivals.cordoned()
            stopwatch.charge()
