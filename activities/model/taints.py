"""A Node's taint, and the taints with which a node says that it is still starting."""

import re
from typing import Self

from activities.model.values import Value

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
STARTUP_TAINTS = (
    "*.csi.aws.com/agent-not-ready",
    "node.cilium.io/agent-not-ready",
    "cni.istio.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "readiness.k8s.io/*",
    "startup-taint.cluster-autoscaler.kubernetes.io/*",
    "ignore-taint.cluster-autoscaler.kubernetes.io/*",
)
_NAME = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_TAINT = re.compile(rf"((?:{_DOMAIN}/)?{_NAME})(?:=({_NAME})?)?:(\w+)", re.ASCII)


class Taint(Value):
    key: str
    value: str = ""
    effect: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts, effects = _TAINT.fullmatch(text.strip()), {effect.lower(): effect for effect in EFFECTS}
        if not parts or parts[3].lower() not in effects:
            raise ValueError(f"give KEY[=VALUE]:EFFECT, where EFFECT is one of {', '.join(EFFECTS)}")
        return cls(key=parts[1], value=parts[2] or "", effect=effects[parts[3].lower()])

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"
