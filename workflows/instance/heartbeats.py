"""The notices that a run has received, and the heartbeats that keep its hooks open."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

from temporalio import workflow

from activities.instance import InstanceActivities
from activities.model.events import Cause, InstanceEvent
from activities.model.hooks import HookDefinition
from activities.model.requests import HookCall
from activities.model.values import plain
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import Calls, in_background, wait_at_most
from workflows.runtime.contract import NoticeStatus, Step

# Two can be lost before the hook expires. AWS's ceiling is 100 timeouts, so a hook gets at most 300.
HEARTBEATS_PER_TIMEOUT = 3


@dataclass(eq=False)
class Received:
    notice: InstanceEvent
    state: Literal["new", "open", "closed"] = "new"
    confirmed: bool = False  # It is or was open, and so was no stale message.
    ceiling: float | None = None
    last_heartbeat: float | None = None
    keeper: "asyncio.Task[None] | None" = None
    lapsed: bool = False  # A recommendation that nothing followed.
    # Orders are kept with each notice, so that they do not apply to one that joins after them.
    aborted: bool = False
    skips: set[Step] = field(default_factory=set)

    @property
    def status(self) -> NoticeStatus:
        key, title = self.notice.key, self.notice.title
        return NoticeStatus(
            key=key,
            title=title,
            state=self.state,
            last_heartbeat=self.last_heartbeat,
            cause=self.notice.cause,
        )

    def is_same_hook(self, other: InstanceEvent) -> bool:
        return bool(self.notice.hook and other.hook and self.notice.hook.name == other.hook.name)


class Notices:
    def __init__(self, calls: Calls, journal: Timeline) -> None:
        self.all: list[Received] = []
        self.ours = False
        self.down = False
        self.recommendation_lasts = 0.0
        self._calls = calls
        self._journal = journal

    @property
    def unanswered(self) -> list[Received]:
        return [item for item in self.all if item.state != "closed"]

    @property
    def open(self) -> tuple[InstanceEvent, ...]:
        return tuple(item.notice for item in self.all if item.state == "open")

    @property
    def ceiling(self) -> float | None:
        return min((item.ceiling for item in self.unanswered if item.ceiling is not None), default=None)

    @property
    def doomed(self) -> bool:
        """A notice has shown that the instance will go, whatever we do."""
        return any(item.notice.is_terminating and item.confirmed for item in self.all)

    @property
    def only_recommended(self) -> bool:
        return bool(self.open) and all(notice.cause == Cause.REBALANCE for notice in self.open)

    def went_down(self) -> None:
        if not self.down:
            self.down = True
            self._journal.note("the instance is off, so there is nothing left to wait for")

    def doubt_open_hooks(self) -> None:
        """ABANDON on one hook cuts the others short, so each has to be shown open again."""
        for item in self.unanswered:
            if item.notice.hook:
                item.state = "new"

    def completed(self, item: Received, asked: float) -> None:
        """A call with no token ends whichever action was open, and that one's message may have come since."""
        item.state = "closed"
        for twin in () if _has_token(item) else self.unanswered:
            if twin.is_same_hook(item.notice) and twin.notice.time <= asked:
                twin.state = "closed"

    def stop_lapsing(self) -> None:
        for item in self.all:
            item.lapsed = False

    def add(self, notice: InstanceEvent) -> bool:
        """Whether it joined."""
        if notice.cause == Cause.DOWN:
            self.went_down()
            return False
        if any(item.notice.key == notice.key for item in self.all):
            return False
        if notice.hook and not notice.hook.token and any(i.is_same_hook(notice) for i in self.unanswered):
            return False
        self.all.append(Received(notice))
        self._journal.note(f"received {notice.title}" + (f" ({plain(notice.event)})" if notice.event else ""))
        if self.ours:
            self.take_ownership()
        return True

    def take_ownership(self) -> None:
        self.ours = True
        for item in self.unanswered:
            if item.notice.hook:
                item.keeper = item.keeper or in_background(self._keep_alive(item))
            elif item.state == "new":
                item.ceiling = item.notice.deadline
                item.confirmed = not item.ceiling or item.ceiling > workflow.time()
                item.state = "open" if item.confirmed else "closed"
                if item.notice.cause == Cause.REBALANCE:
                    item.keeper = in_background(self._let_lapse(item))

    async def _let_lapse(self, item: Received) -> None:
        await workflow.sleep(max(1, self.recommendation_lasts), summary="until the recommendation lapses")
        item.lapsed = True

    async def _keep_alive(self, item: Received) -> None:
        notice = item.notice
        while item in self.unanswered:
            call = HookCall(instance_id=notice.instance_id, notice=notice, first=item.state == "new")
            beat = await self._calls.start(InstanceActivities.heartbeat, call, notice.title)
            if item not in self.unanswered:  # Completed while this heartbeat was under way.
                return
            if not beat.open:
                item.state = "closed"
                self._journal.note(f"{notice.title} is not open")
                return
            item.last_heartbeat = beat.sent or workflow.time()
            if item.state == "new":
                self._confirm(item, beat.definition)
            pause = beat.definition.heartbeat_timeout / HEARTBEATS_PER_TIMEOUT
            late = min(max(0, workflow.time() - item.last_heartbeat), pause / 2)
            await wait_at_most(pause - late, lambda: item.state == "new", "until the next heartbeat")
            self._journal.index()

    def _confirm(self, item: Received, hook: HookDefinition) -> None:
        item.state, item.confirmed = "open", True
        item.ceiling = hook.ceiling(item.notice.time, workflow.time())
        for twin in self.unanswered:
            # The sweep found it first, with no token. One action is completed once.
            if twin is not item and twin.is_same_hook(item.notice) and not _has_token(twin):
                twin.state = "closed"
                item.aborted, item.skips = item.aborted or twin.aborted, item.skips | twin.skips
        self._journal.note(f"{item.notice.title} is open, and is being kept alive")


def _has_token(item: Received) -> bool:
    return bool(item.notice.hook and item.notice.hook.token)
