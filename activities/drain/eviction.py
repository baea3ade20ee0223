"""Asks one pod to leave, and says what the answer means."""

import re
from enum import Enum

from activities.kube.api import Json, Refused
from activities.kube.cluster import Cluster
from activities.kube.pods import Pod
from activities.model.errors import Denied, Unavailable
from activities.model.values import Value


class Why(Enum):
    BUDGET = "budget"
    RULE = "rule"  # An admission webhook or policy, or several budgets at once: lasting, and this pod's own.
    NAMESPACE = "namespace"  # It is being deleted, and the pod with it.
    ERROR = "error"


class Refusal(Value):
    why: Why
    message: str
    budget: str | None = None

    @property
    def is_deliberate(self) -> bool:
        return self.why in (Why.BUDGET, Why.RULE)


class Outcome(Enum):
    LEAVING = "leaving"
    HAD_LEFT = "had left"


class Removal(Value):
    pod: Pod
    force: bool = False  # Delete, which no budget can refuse.
    grace: int | None = None  # None leaves the pod its own.


async def remove(cluster: Cluster, removal: Removal) -> Outcome | Refusal:
    pod = removal.pod
    # Without the UID, a StatefulSet's pod that was recreated elsewhere would be hit in its place.
    options: Json = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": removal.grace}
    try:
        if removal.force:
            await cluster.api.call("DELETE", pod.path, options)
            cluster.deleting_pods.works()
        else:
            meta = {"name": pod.name, "namespace": pod.namespace}
            body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": meta, "deleteOptions": options}
            await cluster.api.call("POST", f"{pod.path}/eviction", body)
    except Refused as refused:
        return _understand(refused, pod)
    except Unavailable as error:
        if isinstance(error, Denied) and removal.force:
            cluster.deleting_pods.turn_off(error)
        return Refusal(why=Why.ERROR, message=str(error))
    return Outcome.LEAVING


def _understand(refused: Refused, pod: Pod) -> Outcome | Refusal:
    # A 409 can also be a lost race for the budget, which leaves the pod where it is.
    if refused.code == 404 or (refused.code == 409 and "UID" in refused.message):
        return Outcome.HAD_LEFT
    if "NamespaceTerminating" in refused.causes:
        return Refusal(why=Why.NAMESPACE, message="its namespace is being deleted")
    if (message := refused.causes.get("DisruptionBudget")) is not None:
        named = re.search(r"disruption budget (\S+)", message)
        return Refusal(why=Why.BUDGET, message=message, budget=named and f"{pod.namespace}/{named[1]}")
    if re.search(r"more than one PodDisruptionBudget|denied (the )?request", refused.message):
        return Refusal(why=Why.RULE, message=refused.message)
    return Refusal(why=Why.ERROR, message=str(refused))
