"""The drain that the lifeline runs inside the worker when a ceiling is near and no run is handling the instance."""

import asyncio
from contextlib import suppress

import structlog

from activities.drain.last_look import keep_empty
from activities.kube.cordon import of_instance
from activities.model.errors import Unavailable
from activities.model.events import InstanceEvent
from activities.model.identity import NodeRef
from activities.model.policy import Policy
from activities.services import Services

log = structlog.get_logger()

# The deadline is near, so a Node that admission keeps from being edited is drained as it is after this long.
EDIT_WAIT = 3.0


async def drain_without_temporal(
    services: Services, node: NodeRef, event: InstanceEvent, policy: Policy, ceiling: float | None
) -> None:
    """Cordon the node and keep it empty, until cancelled. This takes no slot and calls no gate."""
    log.warning(
        "AWS's deadline is near, so this worker is draining the node without Temporal", node=node.name
    )
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(EDIT_WAIT):
            await services.editor.cordon(node, [event], policy.taint)
            if policy.with_deregister:
                await services.editor.exclude_from_balancers(node)
    await keep_empty(
        services.cluster, services.editor, of_instance(node, event.instance_id), policy, ceiling, None
    )
