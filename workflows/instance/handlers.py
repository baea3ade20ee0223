"""The signals and queries of a run. A handler only records what it hears, and the waiting step acts on it."""

from collections.abc import Callable, Mapping, Sequence

from temporalio import workflow
from temporalio.common import RawValue

from activities.model.events import InstanceEvent
from activities.model.progress import WAKE_SIGNAL, Checkpoint
from activities.model.resets import MEMORY_QUERY
from activities.model.slots import ANSWER_SIGNAL, CLAIM_QUERY, Answer, Claim
from activities.model.values import plain
from activities.runtime.execution import PROGRESS_SIGNAL, TROUBLE_SIGNAL
from workflows.core.memory import keep_finished_drain
from workflows.instance.memory import RunMemory, memory_of, names_no_step, restore
from workflows.instance.state import RunState
from workflows.instance.status import status_of
from workflows.instance.timeline import Timeline
from workflows.runtime.contract import NOTICE_SIGNAL, STATUS_QUERY, SignalName, Status, Step
from workflows.runtime.operator_signals import OperatorSignal
from workflows.runtime.resets import Resets, payloads_of
from workflows.runtime.signals import decode, decode_as, decode_operator_signal


def dispatch(
    name: str,
    payloads: Sequence[RawValue],
    timeline: Timeline,
    from_workers: Mapping[str, Callable[[], None]],
    obey: Callable[[OperatorSignal], None],
) -> None:
    """Passes a signal to its handler. One that cannot be read is refused, and the timeline says why."""
    try:
        if name in from_workers:
            from_workers[name]()
        elif name == TROUBLE_SIGNAL:
            timeline.report_trouble(str(decode(payloads)))
        else:
            obey(signal := decode_operator_signal(name, payloads))
            if not (timeline.timeline and timeline.timeline[-1].refusal):
                timeline.record_order(signal.order, signal.by, signal.reason)
    except ValueError as error:
        timeline.note(f"signal {plain(name, 40)} refused: {plain(str(error))}")


def is_kept(name: str) -> bool:
    """Whether a signal still matters after a reset. The answers of activities and of the slot workflow do not."""
    return name == NOTICE_SIGNAL or name.strip().lower() in tuple(SignalName)


def receive(state: RunState, name: str, payloads: Sequence[RawValue]) -> None:
    from_workers = {
        NOTICE_SIGNAL: lambda: _join(state, decode_as(InstanceEvent, payloads)),
        PROGRESS_SIGNAL: lambda: state.waits.hear(decode_as(Checkpoint, payloads)),
        WAKE_SIGNAL: state.waits.rests.wake,
        ANSWER_SIGNAL: lambda: state.slot.hear(decode_as(Answer, payloads)),
    }
    dispatch(name, payloads, state.timeline, from_workers, state.run.control.obey)


def _join(state: RunState, event: InstanceEvent) -> None:
    if event.instance_id != state.timeline.instance_id:
        raise ValueError(f"it is about another instance, {event.instance_id}")
    state.run.receive(event)
    if event.by:
        state.timeline.record_order("drain", event.by, event.event or "")
    if state.run.events.ours:
        state.heartbeats.start()


class Handlers:
    """The base class of the termination and launch workflows."""

    state: RunState
    _recalled: RunMemory | None = None
    _is_cancelled = False

    @property
    def resets(self) -> Resets:
        return self.state.resets

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        if is_kept(name):
            self.resets.record(name, payloads)
        if not self.resets.is_recalling:
            receive(self.state, name, payloads)

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> Status:
        return status_of(self.state.run, self.state.timeline, self.state.slot.behind)

    @workflow.query(name=CLAIM_QUERY)
    def claim(self) -> Claim:
        return self.state.slot.claim

    @workflow.query(name=MEMORY_QUERY)
    def memory(self) -> RunMemory | None:
        return memory_of(self.state) if self.resets.has_memory else None

    def on_cancel(self) -> None:
        self._is_cancelled = True
        if not self.resets.is_recalling:
            self.state.run.control.cancel()

    async def recall(self) -> bool:
        """After a reset, takes over from the run that was replaced. Returns whether that left work unfinished."""
        state, heard = self.state, self.resets.heard
        if not self.resets.is_recalling:
            return False
        self._recalled = memory = await self.resets.recall(state.calls, RunMemory)
        if memory:
            restore(state, memory)
            state.timeline.note("the workflow was reset, and goes on from where it was")
        else:
            state.timeline.note(
                "the workflow was reset and starts over, without any `skip` that names no step"
            )
        state.slot.renew(memory.claim if memory else None)
        for signal in memory.later(heard) if memory else [each for each in heard if not names_no_step(each)]:
            receive(state, signal.name, payloads_of(signal))
        if self._is_cancelled:
            self.on_cancel()
        return memory is not None and memory.step != Step.DONE

    def keep_finished_drain(self) -> None:
        if self._recalled:
            keep_finished_drain(self.state.run, self._recalled.known)
            self._recalled = None
