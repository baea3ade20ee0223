"""Checks that a trial really did its work. The figures of a trial that fails these checks mean nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab.aws import Action
from lab.kubelets import PodRecord


@dataclass(frozen=True)
class Termination:
    node: str
    action: Action
    cordoned: float | None
    pods: list[PodRecord]  # These are all the pods that were ever on the node.


def faults(termination: Termination) -> Iterator[str]:
    node, action = termination.node, termination.action
    if action.outcome != "CONTINUE":
        yield f"the hook of {node} ended as {action.outcome or 'nothing'}, not CONTINUE"
    if termination.cordoned is None:
        yield f"{node} was never cordoned"
    if not termination.pods:
        yield f"{node} had no pods to drain"
    for pod in termination.pods:
        if not pod.evicted:
            yield f"pod {pod.name} was not evicted"
        elif pod.killed or (pod.stopped or math.inf) > (action.ended or math.inf):
            yield f"pod {pod.name} was still running when {node} was released"


def fewest_ready(pods: Sequence[PodRecord], since: float) -> int:
    """Return the fewest pods that were ready at once. The number falls only when a pod is told to leave."""
    moments = [since, *(pod.deleted for pod in pods if pod.deleted and pod.deleted >= since)]
    return min(
        sum((pod.ready or math.inf) <= moment < (pod.deleted or math.inf) for pod in pods)
        for moment in moments
    )
