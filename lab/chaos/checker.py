"""Judges the promises. It is a pure function of the evidence, so a test can show what it catches."""

import math
from collections.abc import Iterator

from lab.aws import Action, Call
from lab.chaos.evidence import (
    LAUNCH_HOOK,
    OUR_HOOKS,
    TERMINATE_HOOK,
    Evidence,
    Machine,
    Removal,
    Violation,
    by,
)
from lab.chaos.moves import check_moves
from lab.chaos.scale import CLOCK_STEP, DEREGISTRATION_DELAY, GRACE, PATIENCE, UNMOUNT_TIME
from lab.kubelets import PodRecord

Findings = Iterator[tuple[str, str]]  # Each finding is the kind of violation and what was seen.

COMPLETE, HEARTBEAT = "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat"
STOPS_THE_CLOCKS = ("temporal-", "kubernetes-", "aws-down", "aws-hung")
# These faults can keep a run from learning that its call to AWS took effect, even a while after they end.
LOSES_A_REPLY = ("sig", "temporal-", "run-terminated")
AFTERMATH = 5


def check(seen: Evidence) -> list[Violation]:
    pods, removals = by(seen.pods, lambda pod: pod.node), seen.removals_by_node()
    completions = by((call for call in seen.calls if call.action == COMPLETE), _instance_of)
    drained = _drained_targets(seen.calls)
    found = []
    for machine in seen.machines:
        its_pods = pods[machine.node]
        findings = (
            *_release(machine, its_pods, drained),
            *_reclaim(machine, its_pods, seen),
            *_patience(machine, removals[machine.node], seen),
            *_grace(machine, its_pods, removals[machine.node]),
            *_hooks(machine, completions[machine.id], seen),
        )
        found += [Violation(kind, machine.id, detail) for kind, detail in findings]
    return [
        *found,
        *_foreign_calls(seen),
        *check_moves(seen),
        *(Violation("error logged", log, line) for log, line in seen.errors),
        *(Violation("worker failed", log, f"it exited with {code}") for log, code in seen.exits),
        *(Violation("stalled", instance, "its run did not finish") for instance in seen.unfinished),
    ]


def _release(machine: Machine, pods: list[PodRecord], drained: dict[tuple[str, str, int], float]) -> Findings:
    released = machine.answered(TERMINATE_HOOK)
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


def _reclaim(machine: Machine, pods: list[PodRecord], seen: Evidence) -> Findings:
    if machine.doomed is None or machine.reclaimed is None:
        return
    if seen.is_disturbed(("kubernetes-",), machine.doomed, machine.reclaimed):
        return  # Nothing can drain a node without the API server.
    for pod in pods:
        if pod.killed and pod.created < machine.reclaimed:
            yield "reclaimed while pods ran", pod.name


def _patience(machine: Machine, removals: list[Removal], seen: Evidence) -> Findings:
    first_refusal = min((each.time for each in removals if each.status == 429), default=math.inf)
    for removal in removals:
        if removal.overrode and removal.time < machine.last_moment:
            since = min(first_refusal, removal.time)
            tried = removal.time - since - seen.time_disturbed(STOPS_THE_CLOCKS, since, removal.time)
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


def _hooks(machine: Machine, completions: list[Call], seen: Evidence) -> Findings:
    for action in machine.actions:
        if action.hook_name not in OUR_HOOKS:
            continue
        if action.outcome == "expired":
            yield "hook expired", f"{action.hook_name}, after {len(action.heartbeats)} heartbeats"
        # ABANDON is always wrong here, because nobody aborts, every instance is healthy and no time limit is near.
        elif action.outcome == "ABANDON":
            yield "abandoned without cause", action.hook_name
        elif action.outcome != "CONTINUE":
            yield "hook never completed", action.hook_name
        elif action.hook_name == LAUNCH_HOOK and (action.ended or 0) < (machine.ready or math.inf):
            yield "launched before Ready", machine.node
        if _is_completed_twice(action, completions, seen):
            yield "hook completed twice", action.hook_name


def _is_completed_twice(action: Action, completions: list[Call], seen: Evidence) -> bool:
    """AWS refuses a second completion, which is excused only if a fault may have hidden the first one's reply."""
    calls = [call for call in completions if call.params["LifecycleHookName"] == action.hook_name]
    first = next((call for call in calls if call.error is None), None)
    if first is None:
        return False
    return any(
        call.error is None
        or call.params["LifecycleActionResult"] != first.params["LifecycleActionResult"]
        or not (first.fault or seen.is_disturbed(LOSES_A_REPLY, first.time - AFTERMATH, call.time))
        for call in calls
        if call is not first and call.time >= first.time
    )


def _foreign_calls(seen: Evidence) -> Iterator[Violation]:
    for call in seen.calls:
        if call.action in (COMPLETE, HEARTBEAT) and call.params["LifecycleHookName"] not in OUR_HOOKS:
            yield Violation("foreign hook touched", _instance_of(call), call.action)


def _drained_targets(calls: list[Call]) -> dict[tuple[str, str, int], float]:
    drained: dict[tuple[str, str, int], float] = {}
    for call in calls:
        if call.action == "DeregisterTargets" and call.error is None:
            for target in call.params["Targets"]:
                key = call.params["TargetGroupArn"], target["Id"], int(target.get("Port", 80))
                drained.setdefault(key, call.time + DEREGISTRATION_DELAY)
    return drained


def _instance_of(call: Call) -> str:
    return str(call.params["InstanceId"])
