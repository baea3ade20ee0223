"""The drain that the lifeline runs inside the worker when a ceiling is near and no run is handling the instance."""

import math
import time

import structlog

from activities.drain.drain import Drain
from activities.model.identity import NodeRef
from activities.model.policy import Policy
from activities.model.progress import Limits, Spent, Stopwatch
from activities.services import Services

log = structlog.get_logger()


async def drain_without_temporal(
    services: Services, node: NodeRef, policy: Policy, ceiling: float | None
) -> None:
    """Drain a node that is already cordoned. This takes no slot and calls no gate."""
    log.warning(
        "AWS's deadline is near, so this worker is draining the node without Temporal", node=node.name
    )
    if policy.with_deregister:
        await services.editor.exclude_from_balancers(node)
    # An operator's signals cannot arrive without Temporal, so only the ceiling may override a budget.
    limits = Limits(patience=math.inf, dead_kubelet=math.inf, work=math.inf, ceiling=ceiling)
    stopwatch = Stopwatch(limits, Spent(), time.monotonic)
    await Drain(services.cluster, services.editor, node, policy, stopwatch).run(lambda: None)
