"""Moves a drain between a brisk activity and a resting one."""

import asyncio
import time
from contextlib import suppress

from activities.drain.idleness import idle_for
from activities.drain.plan import Plan
from activities.drain.removals import Removals
from activities.drain.situation import Situation
from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor
from activities.model.errors import Unavailable
from activities.model.identity import NodeRef
from activities.model.progress import Spent, Stopwatch, Waited

# A drain rests after it has had nothing to do for this long. That doubles each time, which bounds the history of
# a run whose budget keeps changing.
RESTS_AFTER = 15.0
RECORD_WAIT = 2.0


class Pacing:
    def __init__(
        self, cluster: Cluster, editor: NodeEditor, node: NodeRef, stopwatch: Stopwatch, removals: Removals
    ) -> None:
        self._removals = removals
        self._cluster = cluster
        self._editor = editor
        self._node = node
        self._stopwatch = stopwatch
        self._busy_at = time.monotonic()

    async def change(self, now: Situation, plan: Plan, before: Spent, *, is_surging: bool) -> Waited | None:
        """End the activity if a resting one has work, or if a brisk one has long had none.

        `before` holds the clocks as this pass found them.
        """
        watch = self._stopwatch
        # Renewed patience ends a rest, in which the next heartbeat would save it too late.
        is_renewed = watch.spent.patience < before.patience or watch.spent.stalled < before.stalled
        idle = 0 if is_renewed or is_surging else idle_for(now, plan)
        if not idle:
            self._busy_at = time.monotonic()
            return watch.ended("interrupted") if watch.pace == "resting" else None
        # The next activity asks for each eviction at once, so it takes over just when a retry is due.
        is_due = bool(plan.removals or not now.attempts) and not self._removals.in_flight
        has_waited = time.monotonic() - self._busy_at >= RESTS_AFTER * 2**watch.spent.rests
        if not (is_due and has_waited and watch.may_rest(idle)):
            return None
        if await self._record_budgets(now):
            watch.record(rested_at=now.time, rested_with=len(now.pods))
            return watch.rest(idle)
        watch.pace = "brisk"
        return None

    async def _record_budgets(self, now: Situation) -> bool:
        """Name the budgets on the Node, so that any replica can wake the run when one changes."""
        budgets = {f"{b.namespace}/{b.name}": b.version for b in map(now.budget_of, now.pods) if b}
        node = self._cluster.nodes.get(self._node.uid)
        if not (node and node.record and node.record.notices and self._cluster.budgets.is_watched):
            return False
        with suppress(Unavailable, TimeoutError):
            return await asyncio.wait_for(self._editor.amend(self._node, rests_on=budgets), RECORD_WAIT)
        return False
