"""Judges the promises. It is a pure function of the evidence, so a test can show what it catches."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from lab.aws import Action, Call
from lab.chaos.evidence import (
    LAUNCH_HOOK,
    OUR_HOOKS,
    SURGE_LABEL,
    TERMINATE_HOOK,
    Disturbance,
    Evidence,
    Machine,
    Removal,
)
from lab.chaos.scale import DEREGISTRATION_DELAY, GRACE, PATIENCE
from lab.kubelets import PodRecord

T = TypeVar("T")
Findings = Iterator[tuple[str, str]]  # The kind of violation, and what was seen.

COMPLETE, HEARTBEAT = "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat"
STOPS_THE_CLOCKS = ("temporal-", "kubernetes-", "aws-down", "aws-hung")
# Workers count time in steps of a second.
CLOCK_STEP = 1.5
# What the product keeps free before a reclaim, for volumes to unmount.
UNMOUNT_TIME = 5
# A fault that has just ended can still cost a worker the record of a call.
AFTERMATH = 5


@dataclass(frozen=True)
class Violation:
    kind: str
    subject: str  # An instance id, a Deployment or a worker's log.
    detail: str


def check(seen: Evidence) -> list[Violation]:
    pods = _by(seen.pods, lambda pod: pod.node)
    node_of = {pod.name: pod.node for pod in seen.pods}
    removals = _by(seen.removals, lambda removal: node_of.get(removal.pod, ""))
    completions = _by((call for call in seen.calls if call.action == COMPLETE), _instance_of(seen))
    drained = _drained_targets(seen.calls)
    found = []
    for machine in seen.machines:
        its_pods = pods[machine.node]
        findings = (
            *_release(machine, its_pods, drained),
            *_reclaim(machine, its_pods, seen.disturbances),
            *_patience(machine, removals[machine.node], seen.disturbances),
            *_grace(machine, its_pods, removals[machine.node]),
            *_hooks(machine, completions[machine.id], seen.disturbances),
        )
        found += [Violation(kind, machine.id, detail) for kind, detail in findings]
    return [
        *found,
        *_foreign_calls(seen),
        *_surges(seen),
        *(Violation("error logged", log, line) for log, line in seen.errors),
        *(Violation("worker failed", log, f"it exited with {code}") for log, code in seen.exits),
    ]


def _release(machine: Machine, pods: list[PodRecord], drained: dict[tuple[str, str, int], float]) -> Findings:
    released = next((action.ended for action in machine.actions if action.hook_name == TERMINATE_HOOK), None)
    if released is None or released >= (machine.reclaimed or math.inf):
        return
    for pod in pods:
        if pod.created < released and (pod.killed or (pod.stopped or math.inf) > released):
            yield "released while pods ran", pod.name
    for volume, detached in machine.volumes.items():
        if (detached or math.inf) > released:
            yield "released while volumes were attached", volume
    for arn, port in machine.targets:
        if drained.get((arn, machine.id, port), math.inf) > released:
            yield "released before targets had drained", f"port {port}"


def _reclaim(machine: Machine, pods: list[PodRecord], faults: list[Disturbance]) -> Findings:
    if machine.warned is None or machine.reclaimed is None:
        return
    if _time_in(faults, ("kubernetes-",), machine.warned, machine.reclaimed):
        return  # Nothing can drain a node without the API server.
    for pod in pods:
        if pod.killed and pod.created < machine.reclaimed:
            yield "reclaimed while pods ran", pod.name


def _patience(machine: Machine, removals: list[Removal], faults: list[Disturbance]) -> Findings:
    first_refusal = min((each.time for each in removals if each.status == 429), default=math.inf)
    deadline = (machine.reclaimed or math.inf) - GRACE - UNMOUNT_TIME
    for removal in removals:
        if removal.forced and removal.status < 300 and removal.time < deadline - CLOCK_STEP:
            since = min(first_refusal, removal.time)
            tried = removal.time - since - _time_in(faults, STOPS_THE_CLOCKS, since, removal.time)
            if tried < PATIENCE - CLOCK_STEP:
                yield "budget overridden early", f"{removal.pod}, after {tried:.1f} s of {PATIENCE} s"


def _grace(machine: Machine, pods: list[PodRecord], removals: list[Removal]) -> Findings:
    removed = {removal.pod for removal in removals if removal.status < 300}
    for pod in pods:
        if pod.name not in removed or pod.ready is None or pod.killed:
            continue
        due = GRACE
        if machine.reclaimed and pod.deleted:
            due = max(1, min(GRACE, math.floor(machine.reclaimed - UNMOUNT_TIME - pod.deleted)))
        if pod.sigterm is None:
            yield "pod got no SIGTERM", pod.name
        elif (pod.grace or 0) < due:
            yield "grace cut short", f"{pod.name} got {pod.grace} s of {due} s"


def _hooks(machine: Machine, completions: list[Call], faults: list[Disturbance]) -> Findings:
    for action in machine.actions:
        if action.hook_name not in OUR_HOOKS:
            continue
        if action.outcome == "expired":
            yield "hook expired", f"{action.hook_name}, after {len(action.heartbeats)} heartbeats"
        elif action.outcome == "ABANDON":  # Nobody aborts, every instance is healthy and no limit is near.
            yield "abandoned without cause", action.hook_name
        elif action.outcome != "CONTINUE":
            yield "hook never completed", action.hook_name
        elif action.hook_name == LAUNCH_HOOK and (action.ended or 0) < (machine.ready or math.inf):
            yield "launched before Ready", machine.node
        if _is_completed_twice(action, completions, faults):
            yield "hook completed twice", action.hook_name


def _is_completed_twice(action: Action, completions: list[Call], faults: list[Disturbance]) -> bool:
    """AWS refuses a repeat. One is in order only if a fault may have kept the first from being known."""
    calls = [call for call in completions if call.params["LifecycleHookName"] == action.hook_name]
    first = next((call for call in calls if call.error is None), None)
    if first is None:
        return False
    return any(
        call.error is None
        or call.params["LifecycleActionResult"] != first.params["LifecycleActionResult"]
        or not any(fault.began <= call.time and first.time <= fault.ended + AFTERMATH for fault in faults)
        for call in calls
        if call is not first and call.time >= first.time
    )


def _foreign_calls(seen: Evidence) -> Iterator[Violation]:
    instance_of = _instance_of(seen)
    for call in seen.calls:
        if call.action in (COMPLETE, HEARTBEAT) and call.params["LifecycleHookName"] not in OUR_HOOKS:
            yield Violation("foreign hook touched", instance_of(call), call.action)


def _surges(seen: Evidence) -> Iterator[Violation]:
    warned = {machine.node: machine.warned or math.inf for machine in seen.machines}
    for app, pods in _by(seen.pods, lambda pod: pod.labels.get("app", "")).items():
        if not app.startswith(SURGE_LABEL):
            continue
        spans = [(p, p.ready, min(p.deleted or math.inf, p.stopped or math.inf)) for p in pods if p.ready]
        for pod, _, lost in spans:
            if lost < warned.get(pod.node, math.inf) and not any(a <= lost < b for _, a, b in spans):
                yield Violation("no ready replica", app, f"{pod.name} left {pod.node} first")


def _drained_targets(calls: list[Call]) -> dict[tuple[str, str, int], float]:
    drained: dict[tuple[str, str, int], float] = {}
    for call in calls:
        if call.action == "DeregisterTargets" and call.error is None:
            for target in call.params["Targets"]:
                key = call.params["TargetGroupArn"], target["Id"], int(target.get("Port", 80))
                drained.setdefault(key, call.time + DEREGISTRATION_DELAY)
    return drained


def _instance_of(seen: Evidence) -> Callable[[Call], str]:
    by_token = {action.token: machine.id for machine in seen.machines for action in machine.actions}
    return lambda call: str(
        call.params.get("InstanceId") or by_token.get(call.params["LifecycleActionToken"])
    )


def _time_in(faults: list[Disturbance], kinds: tuple[str, ...], start: float, end: float) -> float:
    return sum(fault.overlap(start, end) for fault in faults if fault.kind.startswith(kinds))


def _by(items: Iterable[T], key: Callable[[T], str]) -> defaultdict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
