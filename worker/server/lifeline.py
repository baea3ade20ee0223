"""Covers the one failure that Temporal adds: a hook that no workflow is heartbeating, whatever the cause.

Each replica watches the notices that it has received and those recorded on Nodes. It completes nothing, and
what it does is harmless when other replicas do it too.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass

import structlog
from prometheus_client import Counter, Gauge

from activities.drain.drain import Drain
from activities.model.errors import Unavailable
from activities.model.events import InstanceEvent
from activities.model.hooks import HookDefinition
from activities.model.identity import Identity
from activities.model.progress import Limits, Spent, Stopwatch
from activities.runtime.tasks import in_turn
from activities.services import Services
from worker.temporal import LOOK_TIMEOUT, Temporal
from workflows.runtime.contract import EventStatuses

log = structlog.get_logger()

# Most runs have confirmed their hook by then, and a Spot notice has lost little of its two minutes.
FIRST_LOOK = 2.0
# While a run is in doubt, and while a ceiling is near.
DOUBT_INTERVAL = 5.0
# The hooks of a burst fall due together, and looks at them all would time one another out.
LOOKS_AT_ONCE = 2
# A closed notice is remembered for this long, so that its late duplicates cost nothing.
MEMORY = 600.0

ACTIONS = Counter(
    "lifecycle_manager_lifeline_actions", "What replicas did in place of a workflow", ["action"]
)
COVERED = Gauge("lifecycle_manager_lifeline_notices", "Notices that this replica covers for a workflow")
for _action in ("heartbeat", "drain"):
    ACTIONS.labels(_action)


@dataclass
class Watched:
    notice: InstanceEvent
    alive_at: float  # The latest heartbeat that we know of.
    handed_over: bool = False
    doubts: int = 0  # Looks in a row that did not show a run at work.
    identity: Identity | None = None
    ceiling: float | None = None
    rescue: "asyncio.Task[None] | None" = None

    def next_look(self, timeout: float, lead: float) -> tuple[float, float]:
        """When it falls due, and until when it may wait for its turn.

        A run heartbeats every third of the hook's timeout, so at half of it there must be news. Whatever the look
        shows, a heartbeat can still be sent at two thirds. Nothing waits once the ceiling is within `lead`.
        """
        urgent = (self.ceiling or math.inf) - lead
        alive_at = self.alive_at if self.notice.hook else math.inf
        return min(alive_at + timeout / 2, urgent), min(alive_at + timeout * 2 / 3 - LOOK_TIMEOUT, urgent)


class Lifeline:
    def __init__(self, temporal: Temporal, services: Services, queue: str) -> None:
        self._temporal = temporal
        self._services = services
        self._queue = queue
        self._watched: dict[str, Watched] = {}
        self._closed: dict[str, float] = {}
        self._tasks = asyncio.TaskGroup()
        self._running = asyncio.Event()
        self._turns = asyncio.Semaphore(LOOKS_AT_ONCE)
        COVERED.set_function(lambda: sum(item.doubts > 0 for item in self._watched.values()))

    async def hand_over(self, notice: InstanceEvent) -> None:
        """Give a notice to its workflow. It is watched from here on, even if that fails."""
        await self._running.wait()
        is_new = notice.key not in self._watched
        if (item := self._watch(notice)) and is_new and notice.is_terminating:
            self._services.cluster.arrivals.expect(notice.instance_id)
        await self._temporal.hand_over(notice)
        if item:
            item.handed_over = True

    async def cover(self, notice: InstanceEvent) -> None:
        """Watch a hook that was found open, and whose run cannot be asked about it."""
        await self._running.wait()
        self._closed.pop(notice.key, None)
        self._watch(notice)

    def covers(self, notice: InstanceEvent) -> bool:
        watched = (item.notice for item in self._watched.values())
        return any((each.instance_id, each.title) == (notice.instance_id, notice.title) for each in watched)

    def watches(self, instance_id: str) -> bool:
        return any(item.notice.instance_id == instance_id for item in self._watched.values())

    async def run(self) -> None:
        async with self._tasks:
            self._running.set()
            while True:
                self._read_nodes()
                await asyncio.sleep(1)

    def _read_nodes(self) -> None:
        now = time.time()
        for node in self._services.cluster.nodes.all():
            for notice in node.record.notices if node.record and node.record.queue == self._queue else ():
                if notice.key in self._closed:
                    self._closed[notice.key] = now
                elif (
                    notice.is_terminating and notice.instance_id == node.instance_id
                ):  # A kubelet can annotate its own Node only.
                    self._watch(notice, recorded=True)
        self._closed = {key: at for key, at in self._closed.items() if at > now - MEMORY}

    def _watch(self, notice: InstanceEvent, *, recorded: bool = False) -> Watched | None:
        if notice.key not in self._watched and notice.key not in self._closed:
            item = Watched(notice, notice.time, handed_over=recorded, ceiling=notice.deadline)
            self._watched[notice.key] = item
            self._tasks.create_task(self._follow(item))
        return self._watched.get(notice.key)

    async def _follow(self, item: Watched) -> None:
        structlog.contextvars.bind_contextvars(
            instance=item.notice.instance_id, workflow_id=self._temporal.run_id(item.notice)
        )
        try:
            await asyncio.sleep(FIRST_LOOK)
            while (pause := await self._tend(item)) is not None:
                await asyncio.sleep(pause)
        finally:
            self._stop_rescue(item)
            del self._watched[item.notice.key]
            self._services.cluster.arrivals.forget(item.notice.instance_id)
            self._closed[item.notice.key] = time.time()

    async def _tend(self, item: Watched) -> float | None:
        """Seconds until the next look, or None when the notice needs no more."""
        notice = item.notice
        if notice.deadline and notice.deadline < time.time():
            return None
        try:
            hook = await self._services.hooks.definition(notice.hook) if notice.hook else None
            timeout = (hook or HookDefinition()).heartbeat_timeout
            if hook and not item.ceiling:
                item.ceiling = hook.ceiling(notice.time, time.time())
            pause, longest_wait = (0.0, 0.0) if item.doubts else self._time_in_hand(item, timeout)
            if pause > 0:
                return pause
            async with in_turn(self._turns, longest_wait):
                seen = await self._look(item, timeout)
            if seen == "closed":
                return None
            if seen == "tended":
                item.doubts = 0
                self._stop_rescue(item)
                return max(self._time_in_hand(item, timeout)[0], min(DOUBT_INTERVAL, timeout / 6))
            item.doubts += 1
            if seen == "unknown to its run":
                with suppress(Unavailable):
                    await self._temporal.hand_over(notice, min(LOOK_TIMEOUT, timeout / 6))
                    item.handed_over = True
            if not await self._cover(item, timeout):
                return None
            return min(DOUBT_INTERVAL, timeout / 6)
        except Unavailable as error:
            log.debug("lifeline will try again", cause=str(error))
            return 1

    def _time_in_hand(self, item: Watched, timeout: float) -> tuple[float, float]:
        policy = item.identity.policy if item.identity else self._services.identifier.widest_policy
        due, latest = item.next_look(timeout, policy.ceiling_lead)
        return due - time.time(), latest - time.time()

    async def _look(self, item: Watched, timeout: float) -> str:
        try:
            run = await self._temporal.look_at(item.notice, min(LOOK_TIMEOUT, timeout / 6))
        except Unavailable:
            return "no answer"
        if run == "finished" and item.handed_over:  # A run never returns with a notice unread.
            return "closed"
        if not isinstance(run, EventStatuses) or not (known := run.about(item.notice)):
            return "unknown to its run"
        item.handed_over = True
        if known.state == "closed":
            return "closed"
        if not item.notice.hook:
            return "tended" if known.state == "open" else "neglected"
        beat = known.last_heartbeat or 0
        item.alive_at = max(item.alive_at, beat)
        return "tended" if beat > time.time() - timeout / 2 else "neglected"

    async def _cover(self, item: Watched, timeout: float) -> bool:
        """Do what the run should be doing. False if there turns out to be nothing to do."""
        notice = item.notice
        if not (item.identity and item.identity.ours and item.identity.node):
            item.identity = await self._services.identifier.identify(notice.instance_id, [notice])
        identity = item.identity
        if not identity.ours:
            could_join = identity.join_by > time.time() or not self._services.cluster.nodes.loaded
            return identity.ours is None and could_join
        if notice.hook and (item.doubts == 1 or time.time() > item.alive_at + timeout / 3):
            if not (await self._services.hooks.heartbeat(notice, first=True)).open:
                return False
            item.alive_at = time.time()
            ACTIONS.labels("heartbeat").inc()
        if item.doubts == 1:
            log.warning("no workflow is seen to tend this notice; the lifeline does", notice=notice.title)
        if notice.is_terminating and (
            item.rescue is None or (item.rescue.done() and self._is_urgent(item, identity))
        ):
            item.rescue = self._tasks.create_task(self._rescue(item, identity))
        return True

    def _is_urgent(self, item: Watched, identity: Identity) -> bool:
        is_near = item.ceiling is not None and time.time() > item.ceiling - identity.policy.ceiling_lead
        # One slow answer from a run that may be on hold is not enough to start evicting.
        return is_near and (item.doubts > 1 or not item.handed_over) and identity.policy.patience > 0

    async def _rescue(self, item: Watched, identity: Identity) -> None:
        services, node = self._services, identity.node
        with suppress(Unavailable):
            if node and not self._is_urgent(item, identity):
                await services.editor.record(
                    node, item.notice
                )  # For a replica that starts after the message is gone.
            elif node and await services.editor.cordon(node, [item.notice]):
                log.warning("the ceiling is near; draining without Temporal", node=node.name)
                ACTIONS.labels("drain").inc()
                if identity.policy.with_deregister:
                    await services.editor.exclude_from_balancers(node)
                # No operator can be heard now, so only the ceiling may override a budget.
                limits = Limits(patience=math.inf, dead_kubelet=math.inf, work=math.inf, ceiling=item.ceiling)
                stopwatch = Stopwatch(limits, Spent(), time.monotonic)
                await Drain(services.cluster, services.editor, node, identity.policy, stopwatch).run(
                    lambda: None
                )
                await asyncio.Future()  # Once is enough.

    @staticmethod
    def _stop_rescue(item: Watched) -> None:
        if item.rescue:
            item.rescue.cancel()
            item.rescue = None
