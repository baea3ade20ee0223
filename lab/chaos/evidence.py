"""All that the checker may know. Of the product's own account, only its failures are here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from lab.aws import Action, Call
from lab.chaos.scale import CLOCK_STEP, GRACE, UNMOUNT_TIME
from lab.kubelets import PodRecord

T = TypeVar("T")

OUR_HOOKS = TERMINATE_HOOK, LAUNCH_HOOK = "lifecycle-manager", "lifecycle-manager-launch"
SURGE_LABEL = "only-replica"  # The start of the `app` label of a Deployment that asks to surge.

# Each promise, and the kinds of violation that break it.
PROMISES = {
    "An instance is released only when it is drained": (
        "released while pods ran",
        "released while volumes were attached",
        "released before targets had drained",
        "reclaimed while pods ran",
        "abandoned without cause",
    ),
    "A budget is overridden only after the patience or at a deadline, and with grace": (
        "budget overridden early",
        "pod got no SIGTERM",
        "grace cut short",
    ),
    "No hook of ours expires": ("hook expired",),
    "Every hook of ours is completed once, and no other is touched": (
        "hook never completed",
        "hook completed twice",
        "foreign hook touched",
    ),
    "Any worker may die and another goes on, with no error": ("error logged", "worker failed", "stalled"),
    "A launch goes on only when its Node is Ready": ("launched before Ready",),
    "A roll keeps its replicas and its capacity, and a bad one stops": (
        "no ready replica",
        "drained without capacity",
        "drained in a held group",
    ),
}


@dataclass(frozen=True)
class Violation:
    kind: str
    subject: str  # An instance id or a worker's log.
    detail: str

    @property
    def promise(self) -> str:
        return next(promise for promise, kinds in PROMISES.items() if self.kind in kinds)


@dataclass
class Machine:
    id: str
    node: str
    group: str
    actions: list[Action] = field(default_factory=list)
    ready: float | None = None  # When its Node turned Ready.
    doomed: float | None = None  # By its group or by a Spot notice.
    reclaimed: float | None = None  # The deadline of that notice.
    copies: int = 1  # Of the message about its termination.
    replacement: "Machine | None" = None
    wedged_run: str | None = None
    volumes: dict[str, float | None] = field(default_factory=dict)  # When each was detached.
    targets: list[tuple[str, int]] = field(default_factory=list)  # Target group ARN and port.

    @property
    def last_moment(self) -> float:
        """From when its deadline leaves no time to wait for a budget or a surge."""
        return (self.reclaimed or math.inf) - GRACE - UNMOUNT_TIME - CLOCK_STEP

    def answered(self, hook: str) -> float | None:
        return next((action.ended for action in self.actions if action.hook_name == hook), None)


@dataclass(frozen=True)
class Removal:
    """A worker's request that a pod go, from the API server's audit log."""

    time: float
    pod: str
    forced: bool  # A deletion, which no budget can refuse, and not an eviction.
    status: int

    @property
    def overrode(self) -> bool:
        return self.forced and self.status < 300


@dataclass(frozen=True)
class Disturbance:
    kind: str
    began: float
    ended: float


@dataclass
class Evidence:
    machines: list[Machine] = field(default_factory=list)
    pods: list[PodRecord] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    disturbances: list[Disturbance] = field(default_factory=list)
    resumes: list[float] = field(default_factory=list)  # Of the group that forced drains put on hold.
    errors: list[tuple[str, str]] = field(default_factory=list)  # An instance or a log file, and the line.
    exits: list[tuple[str, int]] = field(default_factory=list)  # Unasked, or after SIGTERM but not with 0.
    unfinished: list[str] = field(default_factory=list)  # Instances whose run was still open at the end.

    def removals_by_node(self) -> defaultdict[str, list[Removal]]:
        node_of = {pod.name: pod.node for pod in self.pods}
        return by(self.removals, lambda removal: node_of.get(removal.pod, ""))

    def is_disturbed(self, kinds: tuple[str, ...], start: float, end: float) -> bool:
        """`kinds` are prefixes."""
        return bool(self._overlaps(kinds, start, end))

    def time_disturbed(self, kinds: tuple[str, ...], start: float, end: float) -> float:
        return sum(self._overlaps(kinds, start, end))

    def _overlaps(self, kinds: tuple[str, ...], start: float, end: float) -> list[float]:
        spans = (
            min(end, f.ended) - max(start, f.began) for f in self.disturbances if f.kind.startswith(kinds)
        )
        return [span for span in spans if span >= 0]


def by(items: Iterable[T], key: Callable[[T], str]) -> defaultdict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
