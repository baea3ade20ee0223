"""Cordons a Node again whenever someone else uncordons it."""

import asyncio
import time

from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor
from activities.model.errors import Unavailable
from activities.model.identity import NodeRef

CHECK_INTERVAL = 0.5
RETRY_INTERVAL = 5.0
# An informer that shows none of our changes yet gets this long to catch up with the run's own cordon.
INFORMER_LAG = 3.0
# After this many cordons the other controller has won, and pods that keep landing are no longer chased.
MOST_ROUNDS = 20


class CordonKeeper:
    def __init__(self, cluster: Cluster, editor: NodeEditor, node: NodeRef, taint: str | None) -> None:
        self.problem = ""  # This says why the latest cordon failed.
        self._cluster = cluster
        self._editor = editor
        self._node = node
        self._taint = taint
        self._cordoned_at = time.time()
        self._rounds = 0

    @property
    def cordoned_at(self) -> float:
        """A pod that was created after this time has ignored the cordon, or has met one that cannot be kept."""
        node = self._cluster.nodes.get(self._node.uid)
        will_cordon = node and not node.unschedulable and not self.problem and self._rounds < MOST_ROUNDS
        return time.time() if will_cordon else self._cordoned_at

    async def run(self) -> None:
        began = time.monotonic()
        while True:
            node = self._cluster.nodes.get(self._node.uid)
            if node and not node.unschedulable and (node.record or time.monotonic() > began + INFORMER_LAG):
                try:
                    await self._editor.cordon(self._node, taint=self._taint)
                except Unavailable as error:
                    self.problem = f"the Node cannot be cordoned: {error}"
                    await asyncio.sleep(RETRY_INTERVAL)
                    continue
                self._rounds += 1
                if self._rounds <= MOST_ROUNDS:
                    self._cordoned_at = time.time()
            self.problem = ""
            await asyncio.sleep(CHECK_INTERVAL)
