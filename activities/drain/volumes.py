"""Waits for the volumes of the pods that a drain has moved to detach.

If the instance terminates with a volume attached, the pod that uses it cannot start elsewhere for minutes.
"""

import asyncio
from collections.abc import Iterable

from activities.kube.cluster import Cluster
from activities.model.identity import NodeRef
from activities.model.progress import UNKNOWN_CLAIMS, Progress, Stopwatch, Waited
from activities.runtime.tasks import wait_for_event

# A volume that has not detached after this long, or after this share of the time limit, is not going to.
LONGEST_WAIT = 120.0
SHARE_OF_TIME_LIMIT = 0.25


def may_have_volumes(cluster: Cluster, node: NodeRef) -> bool:
    """Return whether there may be volumes to wait for. This makes no request, and saves most runs an activity.

    A dead kubelet unmounts nothing, so its volumes are not awaited.
    """
    informer = cluster.attachments
    if informer.denied or cluster.kubelet_is_dead(node):
        return False
    return not informer.loaded or informer.problem is not None or bool(informer.under(node.name))


async def wait_for_volumes(cluster: Cluster, node: NodeRef, stopwatch: Stopwatch) -> Waited:
    staying = await _volumes_of(cluster, await _claims_that_stay(cluster, node))
    if staying is None and not cluster.reading_claims.worth_trying:
        return stopwatch.ended("done")
    # If the moved pods' volumes cannot all be named, any attachment may be one of them.
    moved = (
        await _volumes_of(cluster, stopwatch.spent.claims or ())
        if stopwatch.spent.claims is not None
        else None
    )
    longest = min(LONGEST_WAIT, SHARE_OF_TIME_LIMIT * stopwatch.limits.work)
    with cluster.attachments.waking(changed := asyncio.Event()):
        while may_have_volumes(cluster, node):
            changed.clear()
            await cluster.attachments.ready()
            # An attachment with no volume name is an inline volume, which cannot be matched to its pod.
            attached = {attachment.volume for attachment in cluster.attachments.under(node.name)} - {""}
            if not (awaited := (attached if moved is None else attached & moved) - (staying or set())):
                break
            names = ", ".join(sorted(awaited)[:10])
            stopwatch.progress = Progress(waiting_for=f"volumes to detach: {names}")
            stopwatch.charge(work=True, step=True)
            if stopwatch.spent.step >= longest:
                return stopwatch.ended("done", f"stopped waiting for volumes that did not detach: {names}")
            await wait_for_event(changed, 1)
    return stopwatch.ended("done")


async def _claims_that_stay(cluster: Cluster, node: NodeRef) -> list[str]:
    watch = cluster.pod_watches.current(node)
    pods = watch.all() if watch else await cluster.pods_on(node).peek()
    return [f"{pod.namespace}/{claim}" for pod in pods if not pod.finished for claim in pod.claims]


async def _volumes_of(cluster: Cluster, claims: Iterable[str]) -> set[str] | None:
    """Return the volumes of these claims, or None if a claim is unknown, is gone or may not be read."""
    volumes = set()
    for claim in claims:
        namespace, _, name = claim.partition("/")
        if claim == UNKNOWN_CLAIMS or (body := await cluster.read_claim(namespace, name)) is None:
            return None
        volumes.add(body["spec"].get("volumeName", ""))
    return volumes
