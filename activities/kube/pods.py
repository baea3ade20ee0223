"""Parses the facts about pods and their disruption budgets that a drain decides on."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

from activities.kube.deployments import RESTART_ANNOTATION, read_opt_in
from activities.model.values import Instant, Value

# These labels mark our own pods, in our chart and in the manifests of keikoproj/lifecycle-manager.
OWN_PODS = ("app.kubernetes.io/name=lifecycle-manager", "app=lifecycle-manager")
WAIT_ANNOTATIONS = ("lifecycle-manager/wait-for-completion", "karpenter.sh/do-not-disrupt")
# This is the priority of system-cluster-critical. User-defined classes can reach only half of it.
SYSTEM_PRIORITY = 2_000_000_000


class Tier(IntEnum):
    ORDINARY = 0
    CRITICAL = 1
    LAST = 2


class Pod(Value):
    namespace: str
    name: str
    uid: str
    created: Instant = 0
    labels: dict[str, str] = {}
    owner_kind: str | None = None
    owner_name: str | None = None
    grace: int = 30
    claims: tuple[str, ...] = ()
    critical: bool = False
    stays: bool = False  # DaemonSet pods and static pods stay on the node.
    finished: bool = False
    terminating: bool = False
    ready: bool = True
    asks_to_finish: str | None = None  # This names the annotation with which the pod asks not to be evicted.
    tolerates_cordon: bool = False
    node: str | None = None
    surges: bool | None = None
    restarted_at: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def owner(self) -> str | None:
        return self.owner_kind and f"{self.namespace}/{self.owner_kind}/{self.owner_name}"

    @property
    def deployment(self) -> str | None:
        suffix = f"-{self.labels.get('pod-template-hash')}"
        is_managed = self.owner_kind == "ReplicaSet" and self.owner_name and self.owner_name.endswith(suffix)
        return self.owner_name.removesuffix(suffix) if is_managed and self.owner_name else None

    @property
    def must_leave(self) -> bool:
        return not self.stays and not self.finished

    def tier(self, evict_last: Sequence[str]) -> Tier:
        if any(self._selected_by(selector) for selector in (*OWN_PODS, *evict_last)):
            return Tier.LAST
        return Tier.CRITICAL if self.critical else Tier.ORDINARY

    def _selected_by(self, selector: str) -> bool:
        if "=" not in selector:
            return selector == self.namespace
        namespace, _, labels = selector.rpartition(":")
        pairs = (pair.split("=") for pair in labels.split(","))
        return namespace in ("", self.namespace) and all(self.labels.get(k) == v for k, v in pairs)


def parse_pod(body: Mapping[str, Any]) -> Pod:
    meta, spec, status = body["metadata"], body["spec"], body.get("status", {})
    annotations = meta.get("annotations") or {}
    owner: Mapping[str, Any] = next((o for o in meta.get("ownerReferences", ()) if o.get("controller")), {})
    return Pod(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        created=meta["creationTimestamp"],
        labels=meta.get("labels") or {},
        owner_kind=owner.get("kind"),
        owner_name=owner.get("name"),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        claims=tuple(filter(None, (_claim(meta["name"], volume) for volume in spec.get("volumes", ())))),
        critical=spec.get("priority", 0) >= SYSTEM_PRIORITY,
        stays=owner.get("kind") in ("DaemonSet", "Node") or "kubernetes.io/config.mirror" in annotations,
        # A kubelet sets the grace to 0 once the containers have stopped. Only a finalizer keeps such a pod.
        finished=status.get("phase") in ("Succeeded", "Failed")
        or meta.get("deletionGracePeriodSeconds") == 0,
        terminating="deletionTimestamp" in meta,
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ())),
        asks_to_finish=next((key for key in WAIT_ANNOTATIONS if _is_on(annotations.get(key))), None),
        node=spec.get("nodeName"),
        surges=read_opt_in(annotations),
        restarted_at=annotations.get(RESTART_ANNOTATION),
        tolerates_cordon=any(_tolerates_cordon(toleration) for toleration in spec.get("tolerations", ())),
    )


def _is_on(value: str | None) -> bool:
    return value is not None and value.strip().lower() != "false"


def _claim(pod_name: str, volume: Mapping[str, Any]) -> str | None:
    if "ephemeral" in volume:
        return f"{pod_name}-{volume['name']}"
    name: str | None = volume.get("persistentVolumeClaim", {}).get("claimName")
    return name


def _tolerates_cordon(toleration: Mapping[str, Any]) -> bool:
    key, effect = toleration.get("key", ""), toleration.get("effect", "")
    return key in ("", "node.kubernetes.io/unschedulable") and effect in ("", "NoSchedule")


class Budget(Value):
    namespace: str
    name: str
    version: str = ""
    selector: dict[str, Any] | None = None
    allowed: int = 0
    never_allows: bool = False  # The budget allows no disruption even with every replica healthy.

    def covers(self, pod: Pod) -> bool:
        if self.selector is None or pod.namespace != self.namespace:
            return False
        wanted = self.selector.get("matchLabels", {}).items()
        expressions = self.selector.get("matchExpressions", ())
        return wanted <= pod.labels.items() and all(_holds(item, pod.labels) for item in expressions)


def _holds(expression: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    if expression["operator"] in ("In", "NotIn"):
        return (labels.get(expression["key"]) in expression["values"]) is (expression["operator"] == "In")
    return (expression["key"] in labels) is (expression["operator"] == "Exists")


def parse_budget(body: Mapping[str, Any]) -> Budget:
    meta, status = body["metadata"], body.get("status", {})
    return Budget(
        namespace=meta["namespace"],
        name=meta["name"],
        version=meta["resourceVersion"],
        selector=body["spec"].get("selector"),
        allowed=status.get("disruptionsAllowed", 0),
        never_allows=0 < status.get("expectedPods", 0) <= status.get("desiredHealthy", 0),
    )
