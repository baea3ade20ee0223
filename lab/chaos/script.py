"""Turns a seed into a script of terminations and faults. Nothing here touches a server.

Faults are placed by the count of terminations, not by the clock, so each finds work under way on any machine.
They come one after another, because the promises do not cover every pair. Only those that concern a single
instance or group go on beside the others.
"""

import itertools
import math
import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from lab.chaos.scale import HOLD_AFTER_FORCED, HOOK_TIMEOUT, LONGEST_TEMPORAL_OUTAGE, PATIENCE

# A fault of each kind lasts between these two numbers of seconds.
DURATIONS: dict[str, tuple[float, float]] = {
    "sigterm": (0, 0),
    "sigkill": (0, 0),
    "sigstop": (4, 0.75 * HOOK_TIMEOUT),
    "temporal-cut": (1.1 * HOOK_TIMEOUT, 1.4 * HOOK_TIMEOUT),
    "temporal-hung": (1.1 * HOOK_TIMEOUT, 1.4 * HOOK_TIMEOUT),
    "kubernetes-cut": (1.25 * PATIENCE, 2 * PATIENCE),
    "kubernetes-hung": (1.25 * PATIENCE, 2 * PATIENCE),
    # Nobody can heartbeat without AWS, so these stay well under the hook timeout.
    "aws-down": (2, HOOK_TIMEOUT / 4),
    "aws-hung": (2, HOOK_TIMEOUT / 4),
    "aws-throttling": (3, HOOK_TIMEOUT / 3),
    "aws-losing-replies": (3, HOOK_TIMEOUT / 4),
    "slots-terminated": (0, 0),
    "run-terminated": (0, 0),
    "run-wedged": (0, 0),
    "bad-roll": (0, 0),
    "spot-notice": (0, 0),
}
KINDS = tuple(DURATIONS)
# A neighbour meddles with one termination, so it goes on beside any fault.
NEIGHBOURS = (
    "eviction-denied",
    "eviction-failing",
    "eviction-hung",
    "eviction-dry-run",
    "cordon-denied",
    "cordon-dropped",
    "uncordon",
    "kubelet-hung",
    "node-registered-again",
    "node-renamed",
    "name-taken",
    "no-provider-id",
    "startup-taint",
    "storage-operator",
    "rolling-operator",
    "stale-attachment",
)
NEIGHBOUR_SPACING = 7  # One termination in this many has a neighbour.
CALM = "calm"  # A script that has only neighbours is one episode of this kind, in which nothing fails.
LONG_OUTAGES = ("temporal-cut", "temporal-hung", "kubernetes-cut", "kubernetes-hung")
NEED_AN_OPERATOR = ("run-wedged", "bad-roll")
# There is one fault of each kind in this many terminations. The more work a kind stops, the less often it comes.
# The two forms of a long outage take turns, and the seed says which is first.
SPACING = {
    **{kind: 100 for kind in KINDS if kind not in LONG_OUTAGES},
    **{kind: 200 for kind in KINDS if kind.startswith("aws-")},
    "sigstop": 125,
    "spot-notice": 50,
    "temporal-": 400,
    "kubernetes-": 200,
}

PLAIN = "plain"
BALANCED = "balanced"  # This group is behind a load balancer.
SHARED = "shared"  # This group also has another team's hook.
PATIENT = "patient"  # This group sets capacityWait.
UNANNOUNCED = "unannounced"  # This group's messages are often lost.
# Each group gets this share of the terminations. Plain ones cost the least, which keeps a long run affordable.
GROUPS = {PLAIN: 0.5, BALANCED: 0.15, SHARED: 0.1, PATIENT: 0.15, UNANNOUNCED: 0.1}
GUARDED = "guarded"  # This group sets holdAfterForced, and only a bad roll touches it.


@dataclass(frozen=True)
class Termination:
    group: str
    pick: float  # This chooses among the instances that are in service by then.
    copies: int = 1  # The hook's message is delivered this many times. At 0 it is lost.
    spot: bool = False
    stuck_pod: bool = False  # The node gets a pod whose budget never allows an eviction.
    volume_lingers: float | None = None  # A volume's attachment outlives its pod by this many seconds.
    only_replica: bool = False  # The node of the group's one-replica Deployment is preferred.
    neighbour: str | None = None
    lasting: bool = False  # The neighbour's webhook never relents, or its hung kubelet stays Ready.
    in_outage: bool = False  # The neighbour acts while the workers cannot reach the API server.


@dataclass(frozen=True)
class Fault:
    kind: str
    seconds: float
    delay: float  # The fault comes this long after a termination, so that faults meet runs at every step.
    pick: float  # This chooses the worker or the run that the fault hits.


@dataclass
class Episode:
    fault: Fault
    before: list[Termination] = field(default_factory=list)
    during: list[Termination] = field(default_factory=list)


class TooFewTerminations(ValueError):
    pass


def write_script(seed: int, terminations: int, kinds: Collection[str] = KINDS + NEIGHBOURS) -> list[Episode]:
    dice = random.Random(seed)
    episodes = [_episode(dice, kind) for kind in _choose_faults(seed, terminations, kinds)]
    episodes = episodes or [Episode(Fault(CALM, 0, 0, 0))]
    dice.shuffle(episodes)
    if outage := next((each for each in episodes if each.fault.kind.startswith("temporal")), None):
        # The reclaim comes before Temporal is back, so only the lifeline can have drained the node.
        outage.fault = replace(outage.fault, seconds=LONGEST_TEMPORAL_OUTAGE)
        outage.during.insert(0, _termination(dice, spot=True))
    needed = sum(len(each.before) + len(each.during) for each in episodes)
    if terminations < needed:
        raise TooFewTerminations(f"these faults need at least {needed} terminations")
    spare = terminations - needed
    if "name-taken" in kinds:
        for episode in [each for each in episodes if each.fault.kind.startswith("kubernetes-")][:spare]:
            plan = replace(_termination(dice, exposed=True), neighbour="name-taken", in_outage=True)
            episode.before.insert(0, plan)
            spare -= 1
    # Each episode's terminations start while the fault before it lasts, so they go where there is time.
    room = [2 + (0 if fault.kind in LONG_OUTAGES else fault.seconds) for fault in (e.fault for e in episodes)]
    room = [2, *room[:-1]]
    neighbours = _choose_neighbours(dice, terminations, spare, kinds)
    for place in range(spare):
        [episode] = dice.choices(episodes, room)
        plan = _termination(dice)
        episode.before.insert(0, _meddled(dice, plan, neighbours[place]) if place in neighbours else plan)
    return episodes


def _choose_neighbours(dice: random.Random, total: int, spare: int, kinds: Collection[str]) -> dict[int, str]:
    """Give kinds of neighbour, in turn, to some of the terminations that no fault needs."""
    allowed = [kind for kind in NEIGHBOURS if kind in kinds]
    if not allowed:
        return {}
    dice.shuffle(allowed)
    count = min(spare, max(len(allowed), total // NEIGHBOUR_SPACING))
    return dict(zip(dice.sample(range(spare), count), itertools.cycle(allowed)))


def _meddled(dice: random.Random, plan: Termination, neighbour: str) -> Termination:
    # Only these two groups wait for a new Node. A neighbour that needs a volume brings its own.
    group = dice.choice([BALANCED, PATIENT]) if neighbour == "startup-taint" else plan.group
    copies = plan.copies if group == plan.group else 1
    lasting = dice.random() < 0.5
    return replace(
        plan, group=group, copies=copies, volume_lingers=None, neighbour=neighbour, lasting=lasting
    )


def _choose_faults(seed: int, terminations: int, kinds: Collection[str]) -> Iterator[str]:
    for forms, spacing in SPACING.items():
        allowed = [kind for kind in KINDS if kind.startswith(forms) and kind in kinds]
        for turn in range(math.ceil(terminations / spacing) if allowed else 0):
            yield allowed[(seed + turn) % len(allowed)]


def _episode(dice: random.Random, kind: str) -> Episode:
    episode = Episode(Fault(kind, dice.uniform(*DURATIONS[kind]), dice.uniform(0, 1.5), dice.random()))
    if kind == "spot-notice":
        episode.during.append(_termination(dice, spot=True))
    elif kind == "run-wedged":
        episode.during.append(_termination(dice, exposed=True))
    elif kind == "bad-roll":
        forced = [True] * HOLD_AFTER_FORCED + [False]
        episode.during += [Termination(GUARDED, dice.random(), stuck_pod=stuck) for stuck in forced]
    # One termination waits on a budget when the outage begins, and another arrives during it.
    elif kind in LONG_OUTAGES:
        episode.before.append(replace(_termination(dice, exposed=True), stuck_pod=True))
        episode.during.append(_termination(dice, exposed=True))
    else:
        episode.before.append(_termination(dice, exposed=True))
    return episode


def _termination(dice: random.Random, spot: bool = False, exposed: bool = False) -> Termination:
    """Choose a termination. An `exposed` one will meet a fault, so it gets a short hook timeout."""
    names = [BALANCED, SHARED, PATIENT] if spot or exposed else list(GROUPS)
    [group] = dice.choices(names, [GROUPS[name] for name in names])
    return Termination(
        group,
        pick=dice.random(),
        copies=dice.choice([0, 0, 1] if group == UNANNOUNCED else [1] * 8 + [2, 3]),
        spot=spot,
        stuck_pod=dice.random() < (0.5 if spot else 0.04),
        volume_lingers=dice.uniform(1, 4) if dice.random() < 0.1 else None,
        only_replica=dice.random() < 0.1,
    )
