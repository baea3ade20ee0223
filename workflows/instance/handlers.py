"""The signals and queries of a run. A handler only records what it hears, and the waiting step acts on it."""

from collections.abc import Callable, Mapping, Sequence

from temporalio import workflow
from temporalio.common import RawValue

from activities.model.events import InstanceEvent
from activities.model.progress import Checkpoint
from activities.model.slots import ANSWER_SIGNAL, CLAIM_QUERY, Answer, Claim
from activities.model.values import plain
from activities.runtime.execution import PROGRESS_SIGNAL, TROUBLE_SIGNAL
from workflows.instance.state import RunState
from workflows.instance.status import status_of
from workflows.instance.timeline import Timeline
from workflows.runtime.contract import NOTICE_SIGNAL, STATUS_QUERY, Status
from workflows.runtime.operator_signals import OperatorSignal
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
            obey(decode_operator_signal(name, payloads))
    except ValueError as error:
        timeline.note(f"signal {plain(name, 40)} refused: {plain(str(error))}")


def receive(state: RunState, name: str, payloads: Sequence[RawValue]) -> None:
    from_workers = {
        NOTICE_SIGNAL: lambda: _join(state, decode_as(InstanceEvent, payloads)),
        PROGRESS_SIGNAL: lambda: state.waits.hear(decode_as(Checkpoint, payloads)),
        ANSWER_SIGNAL: lambda: state.slot.hear(decode_as(Answer, payloads)),
    }
    dispatch(name, payloads, state.timeline, from_workers, state.run.control.obey)


def _join(state: RunState, event: InstanceEvent) -> None:
    if event.instance_id != state.timeline.instance_id:
        raise ValueError(f"it is about another instance, {event.instance_id}")
    state.run.receive(event)
    if state.run.events.ours:
        state.heartbeats.start()


class Handlers:
    """The base class of the termination and launch workflows."""

    state: RunState

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        receive(self.state, name, payloads)

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> Status:
        return status_of(self.state.run, self.state.timeline, self.state.slot.behind)

    @workflow.query(name=CLAIM_QUERY)
    def claim(self) -> Claim:
        return self.state.slot.claim

    def on_cancel(self) -> None:
        self.state.run.control.cancel()
