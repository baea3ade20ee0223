"""Waits for a node's volumes to detach.

If the instance terminates with a volume attached, the pod that uses it cannot start elsewhere for minutes.
"""

import asyncio

from activities.kube.cluster import Cluster
from activities.kube.pods import parse_pod
from activities.model.identity import NodeRef
from activities.model.progress import Progress, Stopwatch, Waited
from activities.runtime.tasks import wait_for_event


def may_have_volumes(cluster: Cluster, node: NodeRef) -> bool:
    """Return whether there may be volumes to wait for. This makes no request, and saves most runs an activity.

    A dead kubelet unmounts nothing, so its volumes are not awaited.
    """
    informer = cluster.attachments
    if informer.denied or cluster.kubelet_is_dead(node):
        return False
    return not informer.loaded or informer.problem is not None or bool(informer.under(node.name))


async def wait_for_volumes(cluster: Cluster, node: NodeRef, stopwatch: Stopwatch) -> Waited:
    staying = await _volumes_that_stay(cluster, node)
    with cluster.attachments.waking(changed := asyncio.Event()):
        while staying is not None and may_have_volumes(cluster, node):
            changed.clear()
            await cluster.attachments.ready()
            # An attachment with no volume name is an inline volume, which cannot be matched to its pod.
            attached = {attachment.volume for attachment in cluster.attachments.under(node.name)} - {""}
            if not (awaited := sorted(attached - staying)):
                break
            stopwatch.progress = Progress(waiting_for=f"volumes to detach: {', '.join(awaited[:10])}")
            stopwatch.charge(work=True)
            if stopwatch.work_left <= 0:
                return stopwatch.ended("timed out", "--max-time-to-process ran out")
            await wait_for_event(changed, 1)
    return stopwatch.ended("done")


async def _volumes_that_stay(cluster: Cluster, node: NodeRef) -> set[str] | None:
    """Return the volumes of the pods that still run on the node, or None if claims may not be read."""
    volumes = set()
    async for page in cluster.api.pages("/api/v1/pods", fieldSelector=f"spec.nodeName={node.name}"):
        for pod in map(parse_pod, page["items"]):
            for claim in () if pod.finished else pod.claims:
                body = await cluster.read_claim(pod.namespace, claim)
                if not cluster.reading_claims.worth_trying:
                    return None
                volumes.add(body["spec"].get("volumeName", "") if body else "")
    return volumes
