"""The parts of one termination or launch, wired together. They exist before any signal is handled."""

import asyncio
from collections.abc import Callable, Sequence

from temporalio import workflow
from temporalio.common import RawValue

from activities.model.events import InstanceEvent
from activities.model.gates import GateStep
from activities.model.identity import Identity
from activities.model.policy import Policy
from activities.model.progress import Checkpoint
from activities.model.slots import ANSWER_SIGNAL, Answer
from activities.model.values import plain
from activities.runtime.execution import PROGRESS_SIGNAL, TROUBLE_SIGNAL
from workflows.instance.clocks import Clocks
from workflows.instance.control import Control
from workflows.instance.heartbeats import Notices
from workflows.instance.notifier import Notifier
from workflows.instance.slot import Slot
from workflows.instance.status import as_markdown, summarize, waiting_for
from workflows.instance.timeline import Timeline
from workflows.instance.waits import Waits
from workflows.runtime.calls import Calls, in_background
from workflows.runtime.contract import NOTICE_SIGNAL, Report, Result, RunRequest, Status, Step
from workflows.runtime.signals import decode, decode_as, read_signal


class RunState:
    def __init__(self, request: RunRequest, kind: str, time_limit: Callable[[Policy], float]) -> None:
        self.calls = Calls(request.takeover_time)
        self.journal = Timeline(request.instance_id, Step.FIND_NODE, self._publish)
        self.notices = Notices(self.calls, self.journal)
        self.clocks = Clocks(self.notices, time_limit)
        self.control = Control(self.notices, self.clocks, self.journal)
        self.slot = Slot(self.journal, self.clocks, self.control)
        self.waits = Waits(self.calls, self.control, self.clocks, self.slot, self.journal)
        self.publicity = Notifier(kind, self.calls, self.journal)
        self.gates: list[GateStep] = []  # Those still to be called.
        self.has_lost_a_node = False
        self.replace_refusal: str | None = None
        self._duties: list[asyncio.Task[None]] = []

    def adopt(self, identity: Identity) -> None:
        self.clocks.policy, self.gates = identity.policy, list(identity.gates)
        self.notices.recommendation_lasts = identity.policy.rebalance_drain
        self.journal.group, self.publicity.has_webhook = identity.group, identity.notifies

    async def has_more_to_do(self) -> bool:
        if not self._duties:
            self._duties = [
                in_background(self.clocks.keep_time()),
                in_background(self.slot.keep_informed()),
            ]
        await workflow.wait_condition(
            lambda: (self.slot.settled and self.publicity.settled) or bool(self.notices.unanswered)
        )
        # No await may come between this answer and the run's return, or a notice could be left unread.
        return bool(self.notices.unanswered)

    def finish(self) -> Report:
        journal = self.journal
        journal.result = result = journal.result or Result.GONE
        journal.enter(Step.DONE)
        return Report(
            result=result,
            instance_id=journal.instance_id,
            node=journal.node,
            forced_pods=self.clocks.spent.forced,
        )

    def receive(self, name: str, payloads: Sequence[RawValue]) -> None:
        try:
            if name == NOTICE_SIGNAL:
                self._join(decode_as(InstanceEvent, payloads))
            elif name == PROGRESS_SIGNAL:
                self.waits.hear(decode_as(Checkpoint, payloads))
            elif name == TROUBLE_SIGNAL:
                self.journal.report_trouble(str(decode(payloads)))
            elif name == ANSWER_SIGNAL:
                self.slot.hear(decode_as(Answer, payloads))
            else:
                self.control.obey(read_signal(name, decode(payloads)))
        except ValueError as error:
            self.journal.note(f"signal {plain(name, 40)} refused: {plain(str(error))}")

    def status(self) -> Status:
        journal, clocks, progress = self.journal, self.clocks, self.journal.progress
        finished = journal.step == Step.DONE
        patience_left = max(0.0, clocks.patience - clocks.spent.patience)
        return Status(
            instance_id=journal.instance_id,
            group=journal.group,
            node=journal.node,
            started=workflow.info().workflow_start_time.timestamp(),
            step=journal.step,
            summary=summarize(journal, held=self.control.held),
            waiting_for=waiting_for(journal),
            replace_refusal=self.replace_refusal,
            held=self.control.held and not finished,
            blocked=progress.blocked,
            pods=progress.pods,
            pods_left=progress.pods_left,
            behind=self.slot.behind,
            patience_left=None if finished else patience_left,
            patience_ends=clocks.spent_as_of + patience_left if progress.patience_runs else None,
            deadline=self.notices.ceiling,
            notices=tuple(item.status for item in self.notices.all),
            result=journal.result if finished else None,
            timeline=tuple(journal.timeline),
        )

    def _join(self, notice: InstanceEvent) -> None:
        if notice.instance_id != self.journal.instance_id:
            raise ValueError(f"it is about another instance, {notice.instance_id}")
        if self.notices.add(notice) and notice.reclaims:
            self.control.lift_holds()

    def _publish(self) -> None:
        status = self.status()
        workflow.set_current_details(as_markdown(status))
        if status.blocked and status.step == Step.DRAIN:
            blockers = tuple(
                pod.name for pod in status.pods if pod.state in ("blocked", "failing", "finishing")
            )
            self.publicity.tell("blocked", status.summary, blockers)
        if forced := self.clocks.spent.forced:
            text = f"Pods on node {status.node} were deleted against their budgets: {', '.join(forced)}."
            self.publicity.tell("forced", text, forced)
