"""The lifeline stands in for a run that is not heartbeating its hook, as when Temporal is away.

Each replica watches the events that it has received and those recorded on Nodes, and checks that a run is handling
each. The lifeline completes no hook, and what it does is harmless when other replicas do it too.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import structlog
from prometheus_client import Counter, Gauge

from activities.model.errors import Unavailable
from activities.model.events import InstanceEvent
from activities.model.hooks import HookDefinition
from activities.model.identity import Identity
from activities.runtime.tasks import in_turn
from activities.services import Services
from worker.server.rescue import drain_without_temporal
from worker.temporal import LOOK_TIMEOUT, Temporal
from workflows.runtime.contract import EventStatuses

log = structlog.get_logger()

# By the first check most runs have heartbeated their hook, and a Spot warning has lost little of its two minutes.
FIRST_LOOK = 2.0
# Checks come this often while a run seems not to be working, and while a ceiling is near.
DOUBT_INTERVAL = 5.0
# The checks of a burst's hooks fall due together, and would time out if they all ran at once.
LOOKS_AT_ONCE = 2
# A closed event is remembered for this long, so that its late duplicates cost nothing.
MEMORY = 600.0

ACTIONS = Counter(
    "lifecycle_manager_lifeline_actions", "What replicas did in place of a workflow", ["action"]
)
COVERED = Gauge(
    "lifecycle_manager_lifeline_notices", "Events that this replica handles in place of a workflow"
)
for _action in ("heartbeat", "drain"):
    ACTIONS.labels(_action)


class _Finding(Enum):
    """What a check showed about an event's run."""

    WORKING = auto()
    STALLED = auto()  # The run has the event, but has not confirmed it or heartbeated it in time.
    UNAWARE = auto()  # There is no run, or it does not have the event.
    NO_ANSWER = auto()
    CLOSED = auto()


@dataclass
class Watched:
    notice: InstanceEvent
    alive_at: float  # This is the time of the hook's latest known heartbeat.
    handed_over: bool = False
    doubts: int = 0  # This counts the checks in a row that did not find a run working.
    identity: Identity | None = None
    ceiling: float | None = None
    rescue: "asyncio.Task[None] | None" = None

    def next_look(self, timeout: float, lead: float) -> tuple[float, float]:
        """Return when the next check is due, and until when it may wait behind other checks.

        A run heartbeats every third of the hook's timeout, so by half of it there must be a new heartbeat. If there
        is none, the lifeline can still send one at two thirds. No check waits once the ceiling is within `lead`.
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
        """Give an event to its workflow. The lifeline watches the event from now on, even if that fails."""
        await self._running.wait()
        is_new = notice.key not in self._watched
        if (item := self._watch(notice)) and is_new and notice.is_terminating:
            self._services.cluster.arrivals.expect(notice.instance_id)
        await self._temporal.hand_over(notice)
        if item:
            item.handed_over = True

    async def cover(self, notice: InstanceEvent) -> None:
        """Watch a hook that the sweep found open while its run could not be queried."""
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
                # A kubelet can annotate its own Node, so a record must not speak for another instance.
                elif notice.is_terminating and notice.instance_id == node.instance_id:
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
            while (pause := await self._check(item)) is not None:
                await asyncio.sleep(pause)
        finally:
            self._stop_rescue(item)
            del self._watched[item.notice.key]
            self._services.cluster.arrivals.forget(item.notice.instance_id)
            self._closed[item.notice.key] = time.time()

    async def _check(self, item: Watched) -> float | None:
        """Return the seconds until the next check, or None if the event needs no more."""
        notice = item.notice
        if notice.deadline and notice.deadline < time.time():
            return None
        try:
            hook = await self._services.hooks.definition(notice.hook) if notice.hook else None
            timeout = (hook or HookDefinition()).heartbeat_timeout
            if hook and not item.ceiling:
                item.ceiling = hook.ceiling(notice.time, time.time())
            pause, longest_wait = (0.0, 0.0) if item.doubts else self._until_next_check(item, timeout)
            if pause > 0:
                return pause
            async with in_turn(self._turns, longest_wait):
                finding = await self._ask_run(item, timeout)
            if finding == _Finding.CLOSED:
                return None
            if finding == _Finding.WORKING:
                item.doubts = 0
                self._stop_rescue(item)
                return max(self._until_next_check(item, timeout)[0], min(DOUBT_INTERVAL, timeout / 6))
            item.doubts += 1
            if finding == _Finding.UNAWARE:
                with suppress(Unavailable):
                    await self._temporal.hand_over(notice, min(LOOK_TIMEOUT, timeout / 6))
                    item.handed_over = True
            if not await self._stand_in(item, timeout):
                return None
            return min(DOUBT_INTERVAL, timeout / 6)
        except Unavailable as error:
            log.debug("the lifeline's check failed and will be repeated", cause=str(error))
            return 1

    def _until_next_check(self, item: Watched, timeout: float) -> tuple[float, float]:
        lead = item.identity.ceiling_lead if item.identity else self._services.identifier.widest_lead
        due, latest = item.next_look(timeout, lead)
        return due - time.time(), latest - time.time()

    async def _ask_run(self, item: Watched, timeout: float) -> _Finding:
        try:
            run = await self._temporal.look_at(item.notice, min(LOOK_TIMEOUT, timeout / 6))
        except Unavailable:
            return _Finding.NO_ANSWER
        if run == "finished" and item.handed_over:  # A run reads all its events before it returns.
            return _Finding.CLOSED
        if not isinstance(run, EventStatuses) or not (known := run.about(item.notice)):
            return _Finding.UNAWARE
        item.handed_over = True
        if known.state == "closed":
            return _Finding.CLOSED
        if not item.notice.hook:
            return _Finding.WORKING if known.state == "open" else _Finding.STALLED
        beat = known.last_heartbeat or 0
        item.alive_at = max(item.alive_at, beat)
        return _Finding.WORKING if beat > time.time() - timeout / 2 else _Finding.STALLED

    async def _stand_in(self, item: Watched, timeout: float) -> bool:
        """Do what the run should be doing. Return False if the hook has ended or the instance is not ours."""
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
            log.warning(
                "Temporal is not handling this instance, so this worker is standing in. Check Temporal.",
                notice=notice.title,
            )
        if notice.is_terminating and (
            item.rescue is None or (item.rescue.done() and self._is_urgent(item, identity))
        ):
            item.rescue = self._tasks.create_task(self._rescue(item, identity))
        return True

    def _is_urgent(self, item: Watched, identity: Identity) -> bool:
        is_near = item.ceiling is not None and time.time() > item.ceiling - identity.ceiling_lead
        # The run may be on hold, so one slow answer from it is not enough to start evicting.
        return is_near and (item.doubts > 1 or not item.handed_over) and identity.policy.patience > 0

    async def _rescue(self, item: Watched, identity: Identity) -> None:
        editor, node = self._services.editor, identity.node
        with suppress(Unavailable):
            if node and not self._is_urgent(item, identity):
                # A replica that starts after the message has been deleted finds the event on the Node.
                await editor.record(node, item.notice)
            elif node:
                ACTIONS.labels("drain").inc()
                await drain_without_temporal(self._services, node, item.notice, identity.policy, item.ceiling)

    @staticmethod
    def _stop_rescue(item: Watched) -> None:
        if item.rescue:
            item.rescue.cancel()
            item.rescue = None
