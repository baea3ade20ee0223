"""A run's own account of itself: the step that it is in, what that waits for, and what has happened."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from activities.model.progress import Progress
from activities.model.values import plain
from workflows.runtime.contract import Entry, GivenOrder, Result, SearchKey, Step

# The status keeps this many entries. The workflow's history keeps every signal.
LONGEST_TIMELINE = 200
MOST_ORDERS = 50
# Each update of a search attribute costs the server a write, so these steps are indexed only if they last.
OFTEN_BRIEF = (Step.CORDON, Step.DEREGISTER, Step.DRAIN, Step.VOLUMES, Step.COMPLETE)


class Timeline:
    def __init__(self, instance_id: str, step: Step, on_change: Callable[[], None]) -> None:
        self.instance_id = instance_id
        self.group: str | None = None
        self.node: str | None = None
        self.step = step
        self.often_brief: tuple[Step, ...] = OFTEN_BRIEF
        self.progress = Progress()
        self.trouble = ""  # Why the present step is being retried.
        self.result: Result | None = None
        self.replace_refusal: str | None = None
        self.forced_pods: tuple[str, ...] = ()
        self.failed_gates: tuple[str, ...] = ()
        self.orders: deque[GivenOrder] = deque(maxlen=MOST_ORDERS)
        self.timeline: deque[Entry] = deque(maxlen=LONGEST_TIMELINE)
        self.step_seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self._entered = workflow.info().workflow_start_time.timestamp()
        self._on_change = on_change
        self._said: set[str] = set()
        self._indexed: dict[SearchKey, str | None] = {SearchKey.STEP: step}

    def note(self, text: str, request: str | None = None, refusal: str | None = None) -> None:
        self.timeline.append(Entry(time=workflow.time(), text=text, request=request, refusal=refusal))
        workflow.logger.info(text, extra={"instance": self.instance_id, "node": self.node})
        self._on_change()

    def record_order(self, name: str, by: str | None, reason: str) -> None:
        self.orders.append(GivenOrder(time=workflow.time(), signal=name, by=by, reason=reason))

    def note_once(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._said:
                self._said.add(text)
                self.note(text)

    def report_trouble(self, text: str) -> None:
        self.trouble = plain(text, 400)
        self.note(self.trouble)
        self.index()

    def enter(self, step: Step) -> None:
        if step != self.step:
            self.step_seconds[self.step] += workflow.time() - self._entered
            self.step, self.progress, self._entered = step, Progress(), workflow.time()
            self.trouble = ""
            self.note(f"finished: {self.result}" if step == Step.DONE else f"step: {step}")
            if step not in self.often_brief:
                self.index()

    def show(self, progress: Progress) -> None:
        newly_blocked = progress.blocked and not self.progress.blocked
        self.progress, self.trouble = progress, ""
        self.note_once(progress.notes)
        if progress.waiting_for:
            self.index()
        if newly_blocked:
            self.note(f"blocked: waiting for {progress.waiting_for}")
        self._on_change()

    def index(self) -> None:
        """Updates the search attributes that have changed."""
        # A run that started without search attributes is in a namespace that does not have them.
        if not any(pair.key.name == SearchKey.STEP for pair in workflow.info().typed_search_attributes):
            return
        wanted = {
            SearchKey.GROUP: self.group,
            SearchKey.NODE: self.node,
            SearchKey.STEP: self.step,
            SearchKey.RESULT: self.result if self.step == Step.DONE else None,
        }
        changed = {key: value for key, value in wanted.items() if value and value != self._indexed.get(key)}
        self._indexed |= changed
        if changed:
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(str(k)).value_set(str(v)) for k, v in changed.items()]
            )
