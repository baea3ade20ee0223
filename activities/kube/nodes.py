"""Parses a Node, and the record that we keep in one of its annotations."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from activities.model.balancers import Membership
from activities.model.events import InstanceEvent
from activities.model.identity import NodeRef
from activities.model.values import Instant, Value

RECORD_ANNOTATION = "lifecycle-manager/termination"
# keikoproj/lifecycle-manager keeps the message that it is working on, and its queue, in these annotations.
LEGACY_MESSAGE = "lifecycle-manager.keikoproj.io/in-progress"
LEGACY_QUEUE = "lifecycle-manager.keikoproj.io/queue-name"
EXCLUSION_LABELS = (
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
)


class NodeRecord(Value):
    """Records a node's open events, for the lifeline, and which changes to the Node are ours to undo."""

    queue: str
    notices: tuple[InstanceEvent, ...] = ()
    cordoned: bool = False
    labels: tuple[str, ...] = ()
    balancers: tuple[Membership, ...] = ()
    # If the instance is in service after this time, it has come back from a warm pool or a stop.
    returns_after: Instant | None = None

    def with_notices(self, notices: Sequence[InstanceEvent]) -> "NodeRecord":
        known = {event.key: event for event in (*self.notices, *notices)}
        return self.model_copy(update={"notices": tuple(known.values())})


class Node(NodeRef):
    instance_id: str
    version: str
    created: Instant
    ready: str  # This is the status of the Ready condition: "True", "False" or "Unknown".
    unschedulable: bool
    exclusion_labels: tuple[str, ...]
    eks_managed: bool
    record: NodeRecord | None
    legacy_message: str
    legacy_queue: str

    @property
    def ref(self) -> NodeRef:
        return NodeRef(name=self.name, uid=self.uid)


def parse_node(body: Mapping[str, Any]) -> Node:
    meta, spec = body["metadata"], body.get("spec", {})
    labels, annotations = meta.get("labels") or {}, meta.get("annotations") or {}
    conditions = body.get("status", {}).get("conditions", ())
    provider_id = spec.get("providerID", "")
    return Node(
        name=meta["name"],
        uid=meta["uid"],
        instance_id=provider_id.rpartition("/")[2] if provider_id.startswith("aws://") else "",
        version=meta["resourceVersion"],
        created=meta["creationTimestamp"],
        ready=next((c["status"] for c in conditions if c["type"] == "Ready"), "False"),
        unschedulable=spec.get("unschedulable", False),
        exclusion_labels=tuple(label for label in EXCLUSION_LABELS if label in labels),
        eks_managed="eks.amazonaws.com/nodegroup" in labels,
        record=_parse_record(annotations.get(RECORD_ANNOTATION)),
        legacy_message=annotations.get(LEGACY_MESSAGE, ""),
        legacy_queue=annotations.get(LEGACY_QUEUE, ""),
    )


def _parse_record(text: str | None) -> NodeRecord | None:
    try:
        return NodeRecord.model_validate_json(text) if text else None
    except ValidationError:
        return None  # Someone has edited the annotation. The next cordon writes it again.
