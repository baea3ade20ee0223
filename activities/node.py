"""Defines the activities that cordon a Node and finally remove it. Each may run twice, on any worker."""

import asyncio
import time
from dataclasses import dataclass

import structlog
from temporalio import activity

from activities.model.requests import Cordoning, NodeRemoval
from activities.runtime import metrics
from activities.services import Services

log = structlog.get_logger()

# Another team's hook can keep an instance for two days. After this long, the cloud controller is left to delete its
# Node.
SHUTDOWN_WAIT = 600.0


@dataclass(frozen=True)
class NodeActivities:
    services: Services

    @activity.defn(name="cordon")
    async def cordon(self, subject: Cordoning) -> bool:
        """Cordon the Node. Return False if it no longer exists."""
        assert subject.node
        if exists := await self.services.editor.cordon(subject.node, subject.notices):
            log.info("node cordoned")
            causes = ", ".join(event.title for event in subject.notices)
            self.services.events.post(subject, "LifecycleHookReceived", f"cordoned for {causes}")
        else:
            # The run will look for the Node again, and must not find the deleted one in the informer.
            await self.services.cluster.nodes.refresh()
        return exists

    @activity.defn(name="delete_node")
    async def delete_node(self, removal: NodeRemoval) -> bool:
        """Delete the Node once its instance shuts down, and return whether it was deleted.

        It must not go sooner, because a running kubelet would register it again without the cordon.
        """
        editor = self.services.editor
        if not removal.keep and self.services.cluster.deleting_nodes.worth_trying:  # noqa: SIM102
            if await self._shuts_down(removal.instance_id):
                deleted = await editor.delete(removal.node)
                metrics.STEP_OUTCOMES["node_delete", deleted].inc()
                if deleted:
                    return True
        await editor.close_notices(removal.node, removal.returns_after)
        return False

    async def _shuts_down(self, instance_id: str) -> bool:
        began = activity.info().scheduled_time.timestamp()
        while (
            instance := await self.services.instances.describe(instance_id)
        ) and not instance.is_terminated:
            waited = time.time() - began
            if instance.is_down or waited > SHUTDOWN_WAIT:
                return False
            await asyncio.sleep(min(15, max(0.5, waited / 4)))
        return True
