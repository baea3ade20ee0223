"""A durable timer for one instance's scheduled maintenance, which has it replaced a lead time before."""

from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue

from activities.instance import InstanceActivities
from activities.model.events import Cause, InstanceEvent
from activities.model.progress import Progress
from activities.model.requests import InstanceRef
from activities.model.values import plain, spell_time
from activities.runtime.execution import TROUBLE_SIGNAL
from workflows.instance.status import as_markdown, summarize, waiting_for
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import Calls, wait_at_most
from workflows.runtime.cancellation import outlives_cancellation
from workflows.runtime.contract import (
    DECLINED_MEMO,
    MAINTENANCE,
    NOTICE_SIGNAL,
    STATUS_QUERY,
    Report,
    Result,
    RunRequest,
    SignalName,
    Status,
    Step,
)
from workflows.runtime.signals import OperatorSignal, decode, decode_as, read_signal


@workflow.defn(name=MAINTENANCE)
class Maintenance:
    @workflow.init
    def __init__(self, request: RunRequest) -> None:
        self._calls = Calls(request.takeover_time)
        self._journal = Timeline(request.instance_id, Step.FIND_NODE, self._publish)
        self._events: dict[str | None, InstanceEvent] = {}  # The latest word on each Health event.
        self._lead = 0.0
        self._held = self._at_once = False
        self._ending: Result | None = None

    @workflow.run
    @outlives_cancellation
    async def run(self, request: RunRequest) -> Report:
        journal = self._journal
        identity = await self._calls.start(
            InstanceActivities.identify, InstanceRef(instance_id=request.instance_id)
        )
        journal.group, journal.node = identity.group, identity.node.name if identity.node else None
        self._lead += identity.policy.maintenance_lead
        result = await self._wait_until_due() if identity.ours else Result.NOT_OURS
        if result is None:
            journal.enter(Step.REPLACE)
            subject = InstanceRef(
                instance_id=request.instance_id, node=identity.node, notices=self._upcoming()[:1]
            )
            journal.note(await self._calls.start(InstanceActivities.retire, subject))
        elif result == Result.ABORTED:
            workflow.upsert_memo({DECLINED_MEMO: [notice.window for notice in self._upcoming()]})
        journal.result = result or Result.REPLACED
        journal.enter(Step.DONE)
        return Report(result=journal.result, instance_id=request.instance_id, node=journal.node)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        try:
            if name == NOTICE_SIGNAL:
                self._hear(decode_as(InstanceEvent, payloads))
            elif name == TROUBLE_SIGNAL:
                self._journal.report_trouble(str(decode(payloads)))
            else:
                self._obey(read_signal(name, decode(payloads)))
        except ValueError as error:
            self._journal.note(f"signal {plain(name, 40)} refused: {plain(str(error))}")

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> Status:
        journal = self._journal
        return Status(
            instance_id=journal.instance_id,
            group=journal.group,
            node=journal.node,
            started=workflow.info().workflow_start_time.timestamp(),
            step=journal.step,
            summary=summarize(journal, held=self._held),
            waiting_for=waiting_for(journal),
            held=self._held,
            deadline=self._window(),
            result=journal.result,
            timeline=tuple(journal.timeline),
        )

    def on_cancel(self) -> None:
        self._obey(OperatorSignal(SignalName.ABORT, "the workflow was cancelled"))

    async def _wait_until_due(self) -> Result | None:
        """None when it is time to replace the instance."""
        self._journal.enter(Step.WINDOW)
        while not self._ending and (due := self._due()) is not None:
            if due <= workflow.time():
                return None
            self._journal.show(
                Progress(waiting_for=f"{spell_time(due)}, when it is replaced ahead of maintenance")
            )
            await wait_at_most(
                due - workflow.time(),
                lambda: bool(self._ending) or self._due() != due,
                "until the replacement",
            )
        return self._ending or Result.GONE

    def _due(self) -> float | None:
        if (window := self._window()) is None:
            return None
        # A hold lasts until the window itself: after that, AWS would take the instance undrained.
        return 0 if self._at_once else window if self._held else window - max(0, self._lead)

    def _upcoming(self) -> tuple[InstanceEvent, ...]:
        return tuple(notice for notice in self._events.values() if notice.cause == Cause.MAINTENANCE)

    def _window(self) -> float | None:
        return min((notice.deadline or notice.time for notice in self._upcoming()), default=None)

    def _hear(self, notice: InstanceEvent) -> None:
        known = self._events.get(notice.event)
        if notice.cause == Cause.DOWN:
            self._ending = Result.GONE
            self._journal.note("the instance is off")
        elif notice != known and (
            known is None or notice.time >= known.time
        ):  # Updates can overtake each other.
            self._events[notice.event] = notice
            starts = f"starts at {spell_time(notice.deadline or notice.time)}"
            self._journal.note(
                f"maintenance {starts if notice.cause == Cause.MAINTENANCE else 'is called off'}"
            )

    def _obey(self, instruction: OperatorSignal) -> None:
        match instruction.order:
            case _ if self._journal.step == Step.REPLACE:
                effect = "no effect, the replacement has begun"
            case SignalName.ABORT:
                self._ending, effect = Result.ABORTED, "the instance will not be replaced"
            case SignalName.SKIP | SignalName.FORCE:
                self._at_once, effect = True, "the instance is replaced now"
            case SignalName.HOLD:
                self._held, effect = True, "the replacement waits until the window starts"
            case SignalName.RESUME:
                self._held, effect = False, "the replacement keeps its lead time"
            case SignalName.EXTEND:
                self._lead -= 900 if instruction.seconds is None else instruction.seconds
                effect = "the replacement is put off, but not past the start of the window"
        self._journal.note(f"signal {instruction}: {effect}", instruction.request)

    def _publish(self) -> None:
        workflow.set_current_details(as_markdown(self.status()))
