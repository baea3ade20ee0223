"""Puts a drained node back into service, undoing our own changes and only those."""

from typing import Protocol

import structlog

from activities.aws.balancers import Balancers
from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor

log = structlog.get_logger()


class Clients(Protocol):
    """The parts of a worker's `Services` that a restore uses."""

    @property
    def cluster(self) -> Cluster: ...
    @property
    def editor(self) -> NodeEditor: ...
    @property
    def balancers(self) -> Balancers: ...


async def restore(services: Clients, instance_id: str) -> str:
    await services.cluster.nodes.refresh()
    node = services.cluster.node_of(instance_id)
    if node is None or node.record is None:
        return "there was nothing of ours to undo"
    if any(notice.is_terminating for notice in node.record.notices):
        return "the node is being terminated, so it stays cordoned"
    # Targets first: the record that names them goes with the cordon.
    left_out = [
        membership.balancer.name
        for membership in node.record.balancers
        if not await services.balancers.register(membership, instance_id)
    ]
    await services.editor.undo(node.ref)
    log.info("node restored", instance=instance_id, node=node.name)
    if left_out:
        return f"our cordon and labels are undone, but we may not register it again in {', '.join(left_out[:10])}"
    return "our cordon, labels and deregistrations are undone"
