"""A run's own account of itself: the step that it is in, what that waits for, and what has happened."""

from collections import deque
from collections.abc import Callable

from temporalio import workflow

from activities.progress import Progress
from workflows.contract import Entry, Result, Step

# The history keeps every signal; the status keeps this many entries.
LONGEST_TIMELINE = 200


class Journal:
    def __init__(self, instance_id: str, step: Step, on_change: Callable[[], None]) -> None:
        self.instance_id = instance_id
        self.group: str | None = None
        self.node: str | None = None
        self.step = step
        self.progress = Progress()
        self.result: Result | None = None
        self.timeline: deque[Entry] = deque(maxlen=LONGEST_TIMELINE)
        self._on_change = on_change

    def note(self, text: str) -> None:
        self.timeline.append(Entry(time=workflow.time(), text=text))
        workflow.logger.info(text, extra={"instance": self.instance_id, "node": self.node})
        self._on_change()

    def enter(self, step: Step) -> None:
        if step != self.step:
            self.step, self.progress = step, Progress()
            self.note(f"step: {step}")

    def show(self, progress: Progress) -> None:
        newly_blocked = progress.blocked and not self.progress.blocked
        self.progress = progress
        if newly_blocked:
            self.note(f"blocked: waiting for {progress.waiting_for}")
        self._on_change()
