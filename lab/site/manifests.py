"""The smallest Kubernetes objects that behave as a test asks. Nothing here talks to a server."""

from lab.control_plane import PLACING_SCHEDULER
from lab.kube import Json
from lab.kubelets import GROUP_LABEL


def pod(
    labels: dict[str, str],
    annotations: dict[str, str] | None,
    spec: Json | None,
    start: float,
    stop: float,
    grace: int,
) -> Json:
    timing = {"lab/start-seconds": str(start), "lab/stop-seconds": str(stop)}
    return {
        "metadata": {"labels": labels, "annotations": {**timing, **(annotations or {})}},
        "spec": {
            "containers": [{"name": "main", "image": "simulated"}],
            "terminationGracePeriodSeconds": grace,
            **(spec or {}),
        },
    }


def placement(group: str, preferred_node: str | None = None) -> Json:
    """Keep pods within the group, and on the preferred node for as long as it is schedulable."""
    spec: Json = {"nodeSelector": {GROUP_LABEL: group}}
    if preferred_node:
        match = {"key": "kubernetes.io/hostname", "operator": "In", "values": [preferred_node]}
        terms = [{"weight": 100, "preference": {"matchExpressions": [match]}}]
        spec["schedulerName"] = PLACING_SCHEDULER
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    return spec


def controller(name: str, template: Json, annotations: dict[str, str] | None = None, **spec: object) -> Json:
    return {
        "metadata": {"name": name, "labels": {"app": name}, "annotations": annotations or {}},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template, **spec},
    }


def budget(
    name: str, app: str, max_unavailable: int | str | None, min_available: int | str | None, spec: Json | None
) -> Json:
    limits = {"maxUnavailable": max_unavailable, "minAvailable": min_available}
    return {
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            **{key: value for key, value in limits.items() if value is not None},
            **(spec or {}),
        },
    }
