"""The status that a kubelet reports for a pod whose containers are in a given state."""

from lab.kube import Json
from lab.kubelets.containers import State
from lab.kubelets.nodes import timestamp

PHASES = {State.STARTING: "Pending", State.SUCCEEDED: "Succeeded", State.FAILED: "Failed"}


def pod_status(pod: Json, state: State, started: float) -> Json:
    """Build a strategic merge patch, which keeps the conditions that others set, such as DisruptionTarget."""
    ready = state is State.READY
    container = {
        "ready": ready,
        "started": state in (State.READY, State.UNREADY),
        "restartCount": 5 if state is State.CRASH_LOOP else 0,
        "state": _container_state(state, started),
        "imageID": "",
    }
    return {
        "phase": PHASES.get(state, "Running"),
        "startTime": timestamp(started),
        "conditions": [
            {"type": kind, "status": str(ready), "lastTransitionTime": timestamp()}
            for kind in ("ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **container} for each in pod["spec"]["containers"]
        ],
    }


def _container_state(state: State, started: float) -> Json:
    match state:
        case State.STARTING:
            return {"waiting": {"reason": "ContainerCreating"}}
        case State.CRASH_LOOP:
            return {"waiting": {"reason": "CrashLoopBackOff"}}
        case State.SUCCEEDED:
            return {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": timestamp()}}
        case State.FAILED:
            return {"terminated": {"exitCode": 137, "reason": "Error", "finishedAt": timestamp()}}
        case _:
            return {"running": {"startedAt": timestamp(started)}}
