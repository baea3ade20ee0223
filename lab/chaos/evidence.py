"""All that the checker may know. Of the product's own account, only its errors and exit codes are here."""

from dataclasses import dataclass, field

from lab.aws import Action, Call
from lab.kubelets import PodRecord

OUR_HOOKS = TERMINATE_HOOK, LAUNCH_HOOK = "lifecycle-manager", "lifecycle-manager-launch"
SURGE_LABEL = "only-replica"  # The start of the `app` label of a Deployment that asks to surge.


@dataclass
class Machine:
    id: str
    node: str
    actions: list[Action] = field(default_factory=list)
    ready: float | None = None  # When its Node turned Ready.
    warned: float | None = None  # By a Spot notice.
    reclaimed: float | None = None
    volumes: dict[str, float | None] = field(default_factory=dict)  # When each was detached.
    targets: list[tuple[str, int]] = field(default_factory=list)  # Target group ARN and port.


@dataclass(frozen=True)
class Removal:
    """A worker's request that a pod go, from the API server's audit log."""

    time: float
    pod: str
    forced: bool  # A deletion, which no budget can refuse, and not an eviction.
    status: int


@dataclass(frozen=True)
class Disturbance:
    kind: str
    began: float
    ended: float

    def overlap(self, start: float, end: float) -> float:
        return max(0.0, min(end, self.ended) - max(start, self.began))


@dataclass
class Evidence:
    machines: list[Machine] = field(default_factory=list)
    pods: list[PodRecord] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    disturbances: list[Disturbance] = field(default_factory=list)
    errors: list[tuple[str, str]] = field(default_factory=list)  # The log file's name, and the line.
    exits: list[tuple[str, int]] = field(default_factory=list)  # Unasked, or after SIGTERM but not with 0.
