"""The events that a run has received about its instance, and which of them still need an answer."""

from dataclasses import dataclass, field
from typing import Literal

from activities.model.events import Cause, InstanceEvent
from activities.model.hooks import Beat, HookDefinition
from activities.model.values import plain
from workflows.core.context import Context, Notes
from workflows.runtime.contract import NoticeStatus, Result, Step


@dataclass(eq=False)
class Received:
    """One event in a run. A hook is `new` until a heartbeat has shown whether it is open."""

    notice: InstanceEvent
    state: Literal["new", "open", "closed"] = "new"
    confirmed: bool = False  # The event is or was open, so its message was not stale.
    ceiling: float | None = None
    last_heartbeat: float | None = None
    lapsed: bool = False  # The event is a rebalance recommendation that no termination followed in time.
    result: Result | None = None  # The result of the pass that settled the event.
    # Signals are recorded on each event, so that they do not apply to an event that joins after them.
    aborted: bool = False
    skips: set[Step] = field(default_factory=set)

    @property
    def status(self) -> NoticeStatus:
        return NoticeStatus(
            key=self.notice.key,
            title=self.notice.title,
            cause=self.notice.cause,
            state=self.state,
            last_heartbeat=self.last_heartbeat,
        )

    @property
    def has_token(self) -> bool:
        """A hook that the sweep found has no token, because only its message carries one."""
        return bool(self.notice.hook and self.notice.hook.token)

    def is_same_hook(self, other: InstanceEvent) -> bool:
        return bool(self.notice.hook and other.hook and self.notice.hook.name == other.hook.name)


class Events:
    def __init__(self, context: Context, timeline: Notes) -> None:
        self.context = context
        self.all: list[Received] = []
        self.ours = False
        self.down = False
        self._timeline = timeline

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
    def is_terminating(self) -> bool:
        """Whether a confirmed event has shown that the instance will go, whatever the run does."""
        return any(item.notice.is_terminating and item.confirmed for item in self.all)

    @property
    def only_recommended(self) -> bool:
        return bool(self.open) and all(event.cause == Cause.REBALANCE for event in self.open)

    def add(self, notice: InstanceEvent) -> bool:
        """Returns whether the event joined the run. A duplicate does not, and neither does a state change."""
        if notice.cause == Cause.DOWN:
            self.went_down()
            return False
        if any(item.notice.key == notice.key for item in self.all):
            return False
        if notice.hook and not notice.hook.token and any(i.is_same_hook(notice) for i in self.unanswered):
            return False
        self.all.append(Received(notice))
        self._timeline.note(
            f"received {notice.title}" + (f" ({plain(notice.event)})" if notice.event else "")
        )
        if self.ours:
            self.take_ownership()
        return True

    def went_down(self) -> None:
        if not self.down:
            self.down = True
            self._timeline.note("the instance is off, so there is nothing left to wait for")

    def take_ownership(self) -> None:
        """An event with no hook needs no heartbeat to confirm it: it is open until its deadline."""
        self.ours = True
        for item in self.unanswered:
            if item.state == "new" and not item.notice.hook:
                item.ceiling = item.notice.deadline
                item.confirmed = not item.ceiling or item.ceiling > self.context.now()
                item.state = "open" if item.confirmed else "closed"

    def record_heartbeat(self, item: Received, beat: Beat) -> None:
        if item.state == "closed":  # The hook was completed while this heartbeat was under way.
            return
        if not beat.open:
            item.state = "closed"
            self._timeline.note(f"{item.notice.title} is not open")
            return
        item.last_heartbeat = beat.sent or self.context.now()
        if item.state == "new":
            self._confirm(item, beat.definition)

    def completed(self, item: Received, asked: float) -> None:
        """Closes the hook, and its twin if the hook's own message arrived during a completion with no token."""
        item.state = "closed"
        for twin in () if item.has_token else self.unanswered:
            if twin.is_same_hook(item.notice) and twin.notice.time <= asked:
                twin.state = "closed"

    def doubt_open_hooks(self) -> None:
        """ABANDON on one hook ends the instance's other hooks, so a heartbeat has to confirm each again."""
        for item in self.unanswered:
            if item.notice.hook:
                item.state = "new"

    def stop_lapsing(self) -> None:
        for item in self.all:
            item.lapsed = False

    def _confirm(self, item: Received, hook: HookDefinition) -> None:
        item.state, item.confirmed = "open", True
        item.ceiling = hook.ceiling(item.notice.time, self.context.now())
        for twin in self.unanswered:
            # The sweep found the same action before its message came. Keep one, so that it is completed once.
            if twin is not item and twin.is_same_hook(item.notice) and not twin.has_token:
                twin.state = "closed"
                item.aborted, item.skips = item.aborted or twin.aborted, item.skips | twin.skips
        self._timeline.note(f"{item.notice.title} is open, and is being kept alive")
