"""Decides what a surge does next for a pod, and when waiting has become useless. The decisions are pure."""

from collections.abc import Collection
from enum import Enum
from functools import cached_property

from activities.drain.surge_replicas import Replica, deployment_of
from activities.kube.deployments import Deployment
from activities.model.values import Value


class Move(Enum):
    DETACH = "detach"
    RESTART = "restart"
    WAIT = "wait"
    HAND_BACK = "hand back"
    UNDO_RESTART = "undo the restart"
    EVICT = "evict"


class Stall(Value):
    """Says why no replacement is starting, and whether an autoscaler or a repair could still change that."""

    why: str
    may_pass: bool

    def allowance(self, surge_timeout: float) -> float:
        """Return how long the stall is borne. The lower bounds give the controllers time to react."""
        return max(surge_timeout / 3, 15) if self.may_pass else max(surge_timeout / 20, 3)


class Workload(Value):
    """A Deployment and the pods that its selector matches, at one moment."""

    deployment: Deployment
    replicas: tuple[Replica, ...]
    time: float = 0

    def find(self, uid: str) -> Replica | None:
        return next((replica for replica in self.own if replica.pod.uid == uid), None)

    @cached_property
    def own(self) -> list[Replica]:
        """The selector can also match other pods, such as those of a canary."""
        return [replica for replica in self.replicas if deployment_of(replica.pod) == self.deployment.name]

    @property
    def attached(self) -> list[Replica]:
        return [replica for replica in self.own if replica.is_live and not replica.is_detached]

    @property
    def available(self) -> int:
        wait = self.deployment.min_ready
        return sum(r.serves and (not wait or r.ready_since + wait <= self.time) for r in self.attached)

    @property
    def is_complete(self) -> bool:
        """Whether the Deployment has all its replicas without the detached pods."""
        return self.available >= self.deployment.replicas

    @property
    def lacks_pods(self) -> bool:
        return len(self.attached) < self.deployment.replicas


def would_go_down(workload: Workload, cordoned: Collection[str]) -> bool:
    serving = [replica for replica in workload.replicas if replica.serves]
    return bool(serving) and all(replica.pod.node in cordoned for replica in serving)


def ready_to_keep(workload: Workload, replica: Replica) -> int:
    """Return how many others must be available before the replica goes. Those that are broken are not awaited."""
    others = sum(other.serves for other in workload.own if other.pod.uid != replica.pod.uid)
    return min(others + 1, workload.deployment.replicas)


def is_replaced(workload: Workload, replica: Replica) -> bool:
    """Return whether a detached pod can go without lowering the ready count.

    Every drain puts the detached pods in the same order, so two drains never count on the same replacement.
    """
    detached = (other for other in workload.own if other.is_detached and other.serves)
    later = sum(_place(other) > _place(replica) for other in detached)
    return workload.available + later >= min(_ready_before(workload, replica), workload.deployment.replicas)


def next_move(workload: Workload, replica: Replica, *, given_up: bool, may_detach: bool) -> Move:
    deployment = workload.deployment
    if replica.is_detached:
        if is_replaced(workload, replica):
            # After a scale-down the budget may never let the pod go, but its ReplicaSet would have removed it.
            is_scaled_down = deployment.replicas < _ready_before(workload, replica)
            return Move.HAND_BACK if is_scaled_down and workload.is_complete else Move.EVICT
        if not given_up:
            return Move.WAIT
        # A ReplicaSet that fails to create a pod backs off, and tries again at once only if its own pod leaves.
        return Move.HAND_BACK if workload.lacks_pods else Move.EVICT
    if given_up:
        return Move.UNDO_RESTART if restart_origin(workload) else Move.EVICT
    if deployment.rolling or deployment.restarted_at != replica.pod.restarted_at:
        return Move.WAIT
    return Move.DETACH if may_detach else Move.RESTART


def find_stall(workload: Workload, replica: Replica) -> Stall | None:
    """Return what keeps the replica's replacement from starting, or None while any pod is starting or stopping."""
    unready = [
        other for other in workload.attached if not other.pod.ready and other.pod.node != replica.pod.node
    ]
    is_stopping = any(other.pod.terminating and not other.pod.finished for other in workload.own)
    if is_stopping or any(other.unschedulable is None for other in unready):
        return None
    if unready:
        said = max(unready, key=lambda other: other.pod.created).unschedulable or ""
        if any(phrase in said for phrase in replica.blocks_by):
            return Stall(why=f"its affinity leaves no place while the old pod runs ({said})", may_pass=False)
        return Stall(why=f"no node has room for a new pod ({said})", may_pass=True)
    if failure := workload.deployment.create_failure:
        return Stall(why=f"no new pod can be created ({failure})", may_pass="exceeded quota" not in failure)
    return None


def restart_origin(workload: Workload) -> Replica | None:
    """Return a pod from before our restart, if that restart can be undone without stopping a Ready pod."""
    deployment = workload.deployment
    old = [each for each in workload.attached if each.pod.restarted_at != deployment.restarted_at]
    new = [each for each in workload.attached if each.pod.restarted_at == deployment.restarted_at]
    # A third template means that someone has rolled out a change meanwhile.
    templates = {each.pod.labels.get("pod-template-hash") for each in workload.attached}
    if not deployment.restart_is_ours or len(templates) > 2 or any(each.pod.ready for each in new):
        return None
    return next(iter(old), None)


def restart_would_jam(workload: Workload, cordoned: Collection[str], usable: Collection[str]) -> bool:
    """Return whether a restart of pods that each need a node of their own would run out of `usable` nodes.

    It needs a node for each pod that leaves, and one more to restart the others on. Once it has stopped an old
    pod, going back would need that node too.
    """
    taken = [replica.pod.node for replica in workload.attached if replica.pod.node]
    leaving = sum(node in cordoned for node in taken)
    return leaving < len(taken) and len(set(usable) - set(cordoned) - set(taken)) <= leaving


def _ready_before(workload: Workload, replica: Replica) -> int:
    return replica.detachment.ready if replica.detachment else workload.deployment.replicas


def _place(replica: Replica) -> tuple[bool, float, str]:
    return not replica.pod.ready, replica.detachment.expires if replica.detachment else 0, replica.pod.name
