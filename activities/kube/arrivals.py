"""Lets a drain wait until the nodes that terminate with its own are cordoned, so that no pod moves twice."""

import asyncio
import time
from collections.abc import Callable

from activities.kube.nodes import Node

# The wait is bounded, because no cordon ever follows a stale event or one for a group with draining turned off.
LONGEST_WAIT = 10.0
_LOOK_INTERVAL = 0.05


class Arrivals:
    """Tracks the instances whose termination event this replica has received, until their Nodes are cordoned.

    Other replicas receive other events, but in a burst each replica's share is a fair sample of them all.
    """

    def __init__(self, node_of: Callable[[str], Node | None]) -> None:
        self._node_of = node_of
        self._expected: dict[str, float] = {}

    def expect(self, instance_id: str) -> None:
        if instance_id in self._expected and not self._is_awaited(instance_id):
            self.forget(instance_id)
        self._is_any_awaited()
        self._expected.setdefault(instance_id, time.monotonic() + LONGEST_WAIT)

    def forget(self, instance_id: str) -> None:
        self._expected.pop(instance_id, None)

    async def cordoned(self) -> None:
        give_up_at = time.monotonic() + LONGEST_WAIT
        while self._is_any_awaited() and time.monotonic() < give_up_at:
            await asyncio.sleep(_LOOK_INTERVAL)

    def _is_any_awaited(self) -> bool:
        """Forget the oldest instances as far as the first that is still awaited."""
        while self._expected and not self._is_awaited(oldest := next(iter(self._expected))):
            self.forget(oldest)
        return bool(self._expected)

    def _is_awaited(self, instance_id: str) -> bool:
        if time.monotonic() > self._expected[instance_id]:
            return False
        node = self._node_of(instance_id)
        return node is not None and not node.unschedulable
