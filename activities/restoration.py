"""Puts a drained node back into service, undoing our own changes and only those."""

import structlog

from activities.services import Services

log = structlog.get_logger()


async def restore(services: Services, instance_id: str) -> str:
    await services.cluster.nodes.refresh()
    node = services.cluster.node_of(instance_id)
    if node is None or node.record is None:
        return "there was nothing of ours to undo"
    if any(notice.dooms for notice in node.record.notices):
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
