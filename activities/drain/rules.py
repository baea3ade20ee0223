"""Finds the rule that applies to a pod: the first of the user's `podRules` that matches, or else a built-in one."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from activities.kube.pods import OWN_PODS, Pod
from activities.model.pod_rules import DEFAULT_RULE, Action, PodRule

CLUSTER_API_LABEL = "cluster.x-k8s.io/drain"
DAEMONSET_EVICTION = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"
CRITICAL_ORDER, LAST_ORDER, DAEMONSET_ORDER = 100, 200, 300
# With these rules a pod stays as a matter of course, so neither the timeline nor `explain` mentions it.
ROUTINE_SKIPS = ("static", "daemonset")


class Treatment(NamedTuple):
    rule: str
    action: Action = "evict"
    order: int = 0
    force: bool = True


def treatment_of(pod: Pod, rules: Sequence[PodRule], evict_last: Sequence[str], now: float) -> Treatment:
    is_daemon, label = pod.owner_kind == "DaemonSet", pod.labels.get(CLUSTER_API_LABEL)
    if pod.stays and not is_daemon:  # The kubelet runs a static pod whatever happens to its Pod object.
        return Treatment("static", "skip")
    # As in Cluster API, the pod's own label comes before any rule.
    if label == "skip":
        return Treatment(CLUSTER_API_LABEL, "skip")
    if label == "wait-completed" and not is_daemon:
        return _by_tier(pod, evict_last)._replace(rule=CLUSTER_API_LABEL, action="wait")
    if rule := next((rule for rule in rules if matches(rule, pod)), None):
        return Treatment(rule.title, rule.action, rule.order, rule.force)
    if is_daemon:
        is_wanted = pod.annotations.get(DAEMONSET_EVICTION) == "true"
        return (
            Treatment(DAEMONSET_EVICTION, order=DAEMONSET_ORDER)
            if is_wanted
            else Treatment("daemonset", "skip")
        )
    if annotation := pod.asks_to_finish or pod.protection_at(now):
        return _by_tier(pod, evict_last)._replace(rule=annotation, action="wait")
    return _by_tier(pod, evict_last)


def matches(rule: PodRule, pod: Pod) -> bool:
    # A broad rule, such as one for a whole namespace, must not stop the node's network or storage agents.
    if pod.owner_kind == "DaemonSet" and rule.action != "skip" and "DaemonSet" not in rule.owner_kind:
        return False
    return (
        _is_one_of(pod.namespace, rule.namespace)
        and _is_one_of(pod.owner_kind, rule.owner_kind, also="Deployment" if pod.deployment else None)
        and _is_one_of(pod.priority_class, rule.priority_class)
        and _has_all(pod.labels, rule.labels)
        and _has_all(pod.annotations, rule.annotations)
    )


def _by_tier(pod: Pod, evict_last: Sequence[str]) -> Treatment:
    if pod.is_selected_by(OWN_PODS):
        return Treatment("lifecycle-manager", order=LAST_ORDER, force=False)
    if pod.is_selected_by(evict_last):
        return Treatment("evict-last", order=LAST_ORDER, force=False)
    return Treatment("system-critical", order=CRITICAL_ORDER) if pod.critical else Treatment(DEFAULT_RULE)


def _is_one_of(value: str | None, patterns: Sequence[str], also: str | None = None) -> bool:
    return not patterns or any(fnmatchcase(each, want) for each in (value, also) if each for want in patterns)


def _has_all(pairs: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(key in pairs and fnmatchcase(pairs[key], want) for key, want in wanted.items())
