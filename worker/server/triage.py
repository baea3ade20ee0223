"""Decides whether an event from the whole account concerns us, and passes it to the right workflow."""

from typing import Protocol

from activities.hooks.identifier import Identifier
from activities.kube.cluster import Cluster
from activities.model.events import Cause, InstanceEvent
from activities.services import Services
from worker.server.lifeline import Lifeline
from worker.temporal import Temporal


class Recipient(Protocol):
    def watches(self, instance_id: str) -> bool: ...
    async def deliver(self, notice: InstanceEvent) -> None: ...


class Triage:
    def __init__(self, cluster: Cluster, identifier: Identifier, recipient: Recipient) -> None:
        self._cluster = cluster
        self._identifier = identifier
        self._recipient = recipient

    async def concerns_us(self, notice: InstanceEvent) -> bool:
        """Another cluster's event costs one look in memory. The run checks the rest."""
        cluster, identifier = self._cluster, self._identifier
        if notice.hook:
            return await identifier.claims_hook(notice.hook.group, notice.hook.name)
        if notice.cause == Cause.REBALANCE and not identifier.drains_on_rebalance:
            return False
        if notice.cause == Cause.DOWN and self._recipient.watches(notice.instance_id):
            return True
        if not cluster.nodes.loaded:
            await cluster.nodes.ready()
        node = cluster.node_of(notice.instance_id)
        if node is None or (node.eks_managed and notice.cause != Cause.DOWN):  # EKS drains those itself.
            return False
        if (
            notice.cause == Cause.REBALANCE
        ):  # Its undoing must not give back a node drained for another cause.
            return node.record is None and bool(
                (await identifier.identify(notice.instance_id, [notice])).policy.rebalance_drain
            )
        return True

    async def deliver(self, notice: InstanceEvent) -> None:
        await self._recipient.deliver(notice)


class Dispatcher:
    """The recipient in a real deployment."""

    def __init__(self, services: Services, temporal: Temporal, lifeline: Lifeline) -> None:
        self._services = services
        self._temporal = temporal
        self._lifeline = lifeline

    def watches(self, instance_id: str) -> bool:
        return self._lifeline.watches(instance_id)

    async def deliver(self, notice: InstanceEvent) -> None:
        if notice.cause == Cause.DOWN:
            # A late event about an instance that has been started again must not end its drain.
            instance = await self._services.instances.describe(notice.instance_id)
            if instance is None or instance.is_down:
                await self._temporal.tell_open_runs(notice, ("terminate", "launch", "maintenance"))
        elif notice.cause == Cause.MAINTENANCE_OVER:
            await self._temporal.tell_open_runs(notice, ("maintenance",))
        elif notice.is_terminating or notice.hook:
            await self._lifeline.hand_over(notice)
        elif notice.cause != Cause.MAINTENANCE or not await self._temporal.was_declined(notice):
            await self._temporal.hand_over(notice)
