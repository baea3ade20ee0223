"""Makes every change of ours to a Node. Each is one patch, which also records that the change is ours."""

from collections.abc import Callable, Collection, Sequence

from activities.kube.api import Json, Refused
from activities.kube.cluster import Cluster
from activities.kube.nodes import (
    EXCLUSION_LABELS,
    LEGACY_MESSAGE,
    RECORD_ANNOTATION,
    Node,
    NodeRecord,
)
from activities.model.balancers import Membership
from activities.model.errors import Denied, Unavailable
from activities.model.events import InstanceEvent
from activities.model.identity import NodeRef

# The record is bounded, because a Node's annotations may total only 256 KiB.
MOST_BALANCERS_RECORDED = 400

Change = Callable[[Node, NodeRecord], tuple[NodeRecord | None, Json]]


class NewDrain(Exception):
    """A drain has been recorded on the Node since the caller decided to undo our changes."""


class NodeEditor:
    """Edits Nodes. A method that patches one returns False if the Node no longer exists."""

    def __init__(self, cluster: Cluster, queue: str) -> None:
        self._cluster = cluster
        self._queue = queue

    async def cordon(self, ref: NodeRef, notices: Sequence[InstanceEvent] = ()) -> bool:
        def change(node: Node, record: NodeRecord) -> tuple[NodeRecord, Json]:
            record = record.model_copy(update={"cordoned": record.cordoned or not node.unschedulable})
            return record.with_notices(notices), {"spec": {"unschedulable": True}}

        return await self._edit(ref, change)

    async def record(self, ref: NodeRef, notice: InstanceEvent) -> bool:
        """Add an event to the Node's record, without cordoning the Node."""
        # Every replica records the same event, so trusting the informer saves a patch for each. No other change
        # may be skipped like this: only the patch's precondition shows that the informer's copy is current.
        if (node := self._cluster.nodes.get(ref.uid)) and node.record and notice in node.record.notices:
            return True
        return await self._edit(ref, lambda _, record: (record.with_notices([notice]), {}))

    async def exclude_from_balancers(self, ref: NodeRef, leaving: Sequence[Membership] = ()) -> bool:
        def change(node: Node, record: NodeRecord) -> tuple[NodeRecord, Json]:
            added = [label for label in EXCLUSION_LABELS if label not in node.exclusion_labels]
            balancers = {item.balancer: item for item in (*leaving, *record.balancers)}
            update = {
                "labels": tuple(sorted({*record.labels, *added})),
                "balancers": tuple(balancers.values())[:MOST_BALANCERS_RECORDED],
            }
            return record.model_copy(update=update), {"metadata": {"labels": dict.fromkeys(added, "true")}}

        return await self._edit(ref, change)

    async def close_notices(self, ref: NodeRef, returns_after: float | None) -> bool:
        def change(node: Node, record: NodeRecord) -> tuple[NodeRecord, Json]:
            record = record.model_copy(update={"notices": (), "returns_after": returns_after})
            return record, {"metadata": {"annotations": {LEGACY_MESSAGE: ""}}} if node.legacy_message else {}

        return await self._edit(ref, change)

    async def undo(self, ref: NodeRef, expected: Collection[InstanceEvent] | None = None) -> bool:
        """Remove our cordon, labels and record. Raise `NewDrain` if the record has events beyond `expected`.

        The check is made on the version that is patched, so no cordon can come between the two.
        """

        def change(_: Node, record: NodeRecord) -> tuple[None, Json]:
            if expected is not None and any(event not in expected for event in record.notices):
                raise NewDrain(ref.name)
            uncordon = {"spec": {"unschedulable": None}} if record.cordoned else {}
            return None, {"metadata": {"labels": dict.fromkeys(record.labels)}, **uncordon}

        return await self._edit(ref, change)

    async def delete(self, ref: NodeRef) -> bool:
        """Delete the Node. Return True if it is gone, and False if the permission is missing."""
        try:
            await self._cluster.api.call("DELETE", ref.path, {"preconditions": {"uid": ref.uid}})
        except Denied as denied:
            self._cluster.deleting_nodes.turn_off(denied)
            return False
        except Refused as refused:
            if refused.code not in (404, 409):
                raise
        self._cluster.deleting_nodes.works()
        return True

    async def _edit(self, ref: NodeRef, change: Change) -> bool:
        # Starting from the informer's copy saves a request. If that is stale, the patch's precondition fails.
        if (cached := self._cluster.nodes.get(ref.uid)) and await self._patch(cached, change):
            return True
        if (node := await self._cluster.read_node(ref)) is None:
            return False
        if await self._patch(node, change):
            return True
        raise Unavailable(f"Node {ref.name} changed while it was being patched")

    async def _patch(self, node: Node, change: Change) -> bool:
        record, patch = change(node, node.record or NodeRecord(queue=self._queue))
        metadata = patch.setdefault("metadata", {})
        metadata["resourceVersion"] = node.version
        metadata.setdefault("annotations", {})[RECORD_ANNOTATION] = record and record.model_dump_json(
            exclude_none=True
        )
        try:
            await self._cluster.api.call("PATCH", node.path, patch)
        except Refused as refused:
            if refused.code in (404, 409):
                return False
            raise
        return True
