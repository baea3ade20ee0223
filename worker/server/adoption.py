"""Takes over the terminations that keikoproj/lifecycle-manager had begun.

That tool copies each hook's message to an annotation on the Node. The message has usually left the queue by now.
"""

import asyncio
import json
import time
from contextlib import suppress

import structlog

from activities.kube.cluster import Cluster
from activities.kube.nodes import Node
from activities.model.errors import Unavailable
from worker.server.lifeline import Lifeline
from worker.server.messages import Unreadable, read_message

log = structlog.get_logger()

# The informer has the Nodes in memory, so they can be checked far more often than the sweep runs.
INTERVAL = 2.0


async def adopt_legacy_work(cluster: Cluster, queue: str, lifeline: Lifeline) -> None:
    adopted: set[tuple[str, str]] = set()
    while True:
        nodes = [
            node for node in cluster.nodes.all() if node.legacy_message and node.legacy_queue in ("", queue)
        ]
        fresh = [node for node in nodes if (node.uid, node.legacy_message) not in adopted]
        try:
            fresh = await cluster.identified(fresh)
        except Unavailable:  # Only the Nodes with no providerID have to wait for EC2.
            nodes = [node for node in nodes if node.has_provider_id or node not in fresh]
            fresh = [node for node in fresh if node.has_provider_id]
        await asyncio.gather(*(_adopt(node, lifeline) for node in fresh))
        adopted = {(node.uid, node.legacy_message) for node in nodes}
        await asyncio.sleep(INTERVAL)


async def _adopt(node: Node, lifeline: Lifeline) -> None:
    try:
        notices = read_message(json.loads(node.legacy_message)["Body"], time.time()).notices
    except (Unreadable, ValueError, LookupError, TypeError, RecursionError) as error:
        log.warning(
            "cannot read the message that keikoproj/lifecycle-manager left on a Node",
            node=node.name,
            cause=str(error),
        )
        return
    for notice in notices:
        # A kubelet can annotate its own Node, so the annotation must not speak for another instance.
        if notice.hook and notice.instance_id == node.instance_id:
            log.info(
                "taking over a termination from keikoproj/lifecycle-manager",
                instance=notice.instance_id,
                node=node.name,
            )
            with suppress(Unavailable):  # The lifeline keeps trying to hand the event over.
                await lifeline.hand_over(notice)
