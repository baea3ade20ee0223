"""Takes over what keikoproj/lifecycle-manager was working on. Its message is usually gone from the queue."""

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

# The Nodes are in memory, so this can be far more often than a sweep.
INTERVAL = 2.0


async def adopt_legacy_work(cluster: Cluster, queue: str, lifeline: Lifeline) -> None:
    adopted: set[tuple[str, str]] = set()
    while True:
        nodes = [
            node for node in cluster.nodes.all() if node.legacy_message and node.legacy_queue in ("", queue)
        ]
        fresh = [node for node in nodes if (node.uid, node.legacy_message) not in adopted]
        await asyncio.gather(*(_adopt(node, lifeline) for node in fresh))
        adopted = {(node.uid, node.legacy_message) for node in nodes}
        await asyncio.sleep(INTERVAL)


async def _adopt(node: Node, lifeline: Lifeline) -> None:
    try:
        notices = read_message(json.loads(node.legacy_message)["Body"], time.time()).notices
    except (Unreadable, ValueError, LookupError, TypeError, RecursionError) as error:
        log.warning("cannot read the work in progress on a Node", node=node.name, cause=str(error))
        return
    for notice in notices:
        if notice.hook and notice.instance_id == node.instance_id:  # A kubelet can annotate its own Node.
            log.info("adopting work in progress", instance=notice.instance_id, node=node.name)
            with suppress(Unavailable):  # The lifeline has it by now, and keeps trying.
                await lifeline.hand_over(notice)
