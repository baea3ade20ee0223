"""Parses the facts about a Deployment that decide whether it can be surged."""

import math
from collections.abc import Mapping
from typing import Any

from activities.model.values import Value

SURGE_ANNOTATION = "lifecycle-manager/surge"
# `kubectl rollout restart` sets this annotation too, so GitOps tools leave it alone.
RESTART_ANNOTATION = "kubectl.kubernetes.io/restartedAt"


class Deployment(Value):
    namespace: str
    name: str
    version: str = ""
    generation: int = 0
    selector: str = ""
    opts_in: bool | None = None
    restarted_at: str | None = None
    rolling: bool = False
    stalled: bool = False
    # This says why a rollout would not start a new pod before it stops an old one.
    obstacle: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{self.name}"


def read_opt_in(annotations: Mapping[str, str]) -> bool | None:
    return (
        annotations[SURGE_ANNOTATION].strip().lower() == "true" if SURGE_ANNOTATION in annotations else None
    )


def parse_deployment(body: Mapping[str, Any]) -> Deployment:
    meta, spec, status = body["metadata"], body["spec"], body.get("status", {})
    return Deployment(
        namespace=meta["namespace"],
        name=meta["name"],
        version=meta["resourceVersion"],
        generation=meta["generation"],
        selector=_format_selector(spec["selector"]),
        opts_in=read_opt_in(meta.get("annotations") or {}),
        restarted_at=(spec["template"].get("metadata", {}).get("annotations") or {}).get(RESTART_ANNOTATION),
        rolling=status.get("observedGeneration") != meta["generation"]
        or status.get("updatedReplicas", 0) < status.get("replicas", 0),
        stalled=status.get("observedGeneration") == meta["generation"]
        and any(c.get("reason") == "ProgressDeadlineExceeded" for c in status.get("conditions", ())),
        obstacle=_obstacle(spec),
    )


def _obstacle(spec: Mapping[str, Any]) -> str | None:
    if spec.get("paused"):
        return "its rollout is paused"
    if spec["strategy"]["type"] == "Recreate":
        return "its strategy is Recreate"
    replicas, update = spec["replicas"], spec["strategy"]["rollingUpdate"]
    if math.ceil(_count(update["maxSurge"], replicas)) == 0:
        return "its maxSurge is 0"
    if math.floor(_count(update["maxUnavailable"], replicas)) >= replicas:
        return "its maxUnavailable covers all its replicas"
    return None


def _count(amount: int | str, replicas: int) -> float:
    return replicas * int(amount.rstrip("%")) / 100 if isinstance(amount, str) else amount


def _format_selector(selector: Mapping[str, Any]) -> str:
    forms = {
        "In": "{key} in ({values})",
        "NotIn": "{key} notin ({values})",
        "Exists": "{key}",
        "DoesNotExist": "!{key}",
    }
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", ()):
        terms.append(forms[term["operator"]].format(key=term["key"], values=",".join(term.get("values", ()))))
    return ",".join(terms)
