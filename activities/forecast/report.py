"""A forecast, as `explain --output json` prints it and a dry run returns it."""

from typing import Literal

from activities.model.gates import GateStep
from activities.model.policy import BalancerKind
from activities.model.values import Instant, Value

Outcome = Literal[
    "evicted",
    "in turn",  # Evicted once its budget has seen an earlier pod replaced.
    "surged",
    "awaited",  # It asks to finish first.
    "forced",
    "stuck",  # Still there when the drain ends.
    "stopping",  # Already on its way out.
    "not drained",
]
# Those of a real run, and "blocked" for a drain that nothing would end.
Ending = Literal["drained", "forced", "timed out", "blocked", "skipped", "no node", "not ours"]


class PodForecast(Value):
    name: str
    workload: str
    order: int | None = None  # Pods with the same number leave together.
    outcome: Outcome
    after: float | None = None  # Seconds into the drain, not counting those that pods take to start and stop.
    budgets: tuple[str, ...] = ()  # Those that hold it up.
    reason: str = ""


class BalancerForecast(Value):
    name: str
    kind: BalancerKind
    last_healthy: bool
    spared_for: float  # The longest wait for another healthy target.
    draining_time: float  # 0 if unknown.


class NodeForecast(Value):
    instance_id: str
    node: str | None = None
    group: str | None = None
    result: Ending
    patience: float = 0
    patience_ends: Instant | None = None  # If it would run out, and the drain began now.
    deadline: Instant | None = None
    awaited_capacity: int = 0
    capacity_wait: float = 0
    gates: tuple[GateStep, ...] = ()
    balancers: tuple[BalancerForecast, ...] | None = ()  # None if they could not be read.
    pods: tuple[PodForecast, ...] = ()


class SurgeForecast(Value):
    deployment: str
    obstacle: str | None = None


class Outage(Value):
    """A workload that would be left with no ready replica."""

    workload: str
    replicas: int
    replaced: bool  # False for a pod with no controller.


class HoldForecast(Value):
    state: Literal["held", "would be held", "not held", "unknown"]
    reason: str = ""


class Forecast(Value):
    time: Instant
    nodes: tuple[NodeForecast, ...]
    surges: tuple[SurgeForecast, ...] = ()
    outages: tuple[Outage, ...] = ()
    hold: HoldForecast
    notes: tuple[str, ...] = ()
