"""Decides which pods keep a node from counting as drained. The drain, the last look and `explain` share this."""

from collections.abc import Collection, Iterable, Sequence

from activities.drain.rules import ROUTINE_SKIPS, treatment_of
from activities.kube.pods import Pod
from activities.model.pod_rules import PodRule

# A pod that is still Terminating this long after its grace has ended is no longer awaited, by the Node's Ready
# condition. On a node whose state is Unknown the fault may be the network's, so the rule for dead kubelets applies.
OVERDUE_AFTER = {"True": 20.0, "False": 5.0}


def to_move(pods: Iterable[Pod], rules: Sequence[PodRule], left: Collection[str] = ()) -> list[Pod]:
    """Return the pods that have to leave, by name. `left` names owners whose recreated pods are not chased."""
    chosen = (
        pod
        for pod in pods
        if not pod.finished
        and (pod.terminating or pod.owner not in left)
        and treatment_of(pod, rules, (), 0).action != "skip"
    )
    return sorted(chosen, key=lambda pod: pod.full_name)


def skipped(pods: Iterable[Pod], rules: Sequence[PodRule]) -> list[tuple[Pod, str]]:
    """Return the pods that a rule leaves to die with the machine, each with that rule's name."""
    treated = (
        (pod, treatment_of(pod, rules, (), 0)) for pod in pods if not (pod.finished or pod.terminating)
    )
    return [(pod, it.rule) for pod, it in treated if it.action == "skip" and it.rule not in ROUTINE_SKIPS]


def is_overdue(pod: Pod, node_ready: str, now: float, silent_until: float = 0) -> bool:
    """Return whether the pod's grace is long over, so that its kubelet or its runtime must be hanging.

    A kubelet that was silent until some time hears of the deletion only then, and starts the pod's grace anew.
    """
    margin = OVERDUE_AFTER.get(node_ready)
    if margin is None or pod.grace_ends is None:
        return False
    return now > max(pod.grace_ends, silent_until + pod.grace) + margin
