"""Builds the parts of one termination or launch. They all exist before the first signal is handled."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

from activities.model.events import Cause, InstanceEvent
from activities.model.policy import Policy
from activities.model.values import spell_time
from workflows.core.run import Run
from workflows.instance.heartbeats import Heartbeats, keep_time
from workflows.instance.notifier import Notifier
from workflows.instance.orders import keep_orders_recorded
from workflows.instance.slot import Slot
from workflows.instance.status import as_markdown, status_of
from workflows.instance.timeline import Timeline
from workflows.instance.waits import Waits
from workflows.runtime.calls import Calls, in_background
from workflows.runtime.contract import ForcedPod, Report, Result, RunRequest, Status, Step
from workflows.runtime.patches import Patch
from workflows.runtime.resets import Resets


class WorkflowContext:
    """Gives the core the workflow's own time and patches, both of which replay."""

    def now(self) -> float:
        return workflow.time()

    def patched(self, patch: Patch) -> bool:
        return workflow.patched(patch)


class RunState:
    def __init__(self, request: RunRequest, kind: str, time_limit: Callable[[Policy], float]) -> None:
        self.calls = calls = Calls(request.takeover_time)
        self.timeline = timeline = Timeline(request.instance_id, Step.FIND_NODE, self._publish)
        self.run = run = Run(WorkflowContext(), timeline, time_limit)
        self.slot = Slot(timeline, run.clocks, run.control)
        self.heartbeats = Heartbeats(run.events, run.clocks, calls, timeline, self.slot)
        self.waits = Waits(calls, run.control, run.clocks, self.slot, timeline)
        self.notifier = Notifier(kind, calls, timeline)
        self.resets = Resets(request.heard_before_reset)
        self._background: list[asyncio.Task[None]] = []

    def ask_less_of_temporal(self) -> None:
        if workflow.patched(Patch.LEAN):
            self.calls.is_lean = True
            self.timeline.often_brief += (Step.SLOT, Step.DELETE_NODE)

    async def has_more_to_do(self) -> bool:
        if not self._background:
            self._background = [
                in_background(keep_time(self.run.clocks, is_lean=self.calls.is_lean)),
                in_background(self.slot.keep_informed()),
                in_background(keep_orders_recorded(self.run, self.calls, self.timeline.instance_id)),
            ]
        await workflow.wait_condition(
            lambda: (self.slot.settled and self.notifier.settled) or bool(self.run.events.unanswered)
        )
        # No await may come between this answer and the run's return, or an event could be left unread.
        return bool(self.run.events.unanswered)

    def finish(self) -> Report:
        timeline, spent = self.timeline, self.run.clocks.spent
        timeline.result = result = self.run.result or Result.GONE
        timeline.enter(Step.DONE)
        return Report(
            result=result,
            instance_id=timeline.instance_id,
            node=timeline.node,
            forced_pods=spent.forced,
            group=timeline.group,
            cause=", ".join(dict.fromkeys(_cause(item.notice) for item in self.run.events.all)),
            forced=tuple(
                ForcedPod(pod=pod, workload=spent.forced_workloads.get(pod)) for pod in spent.forced
            ),
            failed_gates=timeline.failed_gates,
            orders=tuple(timeline.orders),
            workloads=spent.workloads,
        )

    def _publish(self) -> None:
        self.timeline.forced_pods = forced = self.run.clocks.spent.forced
        status = status_of(self.run, self.timeline, self.slot.behind)
        workflow.set_current_details(as_markdown(status))
        if status.blocked and status.step == Step.DRAIN:
            self._tell_of_block(status)
        if forced:
            text = f"Pods on node {status.node} were deleted against their budgets: {', '.join(forced)}."
            self.notifier.tell("forced", f"{text} Check that their workloads have recovered.", forced)

    def _tell_of_block(self, status: Status) -> None:
        if self.timeline.progress.is_brief and self.notifier.has_webhook and workflow.patched(Patch.STALLS):
            self.notifier.allow_another_block()
            return
        blockers = tuple(pod.name for pod in status.pods if pod.state in ("blocked", "failing", "finishing"))
        then = "It needs you if that will not change by itself."
        if status.patience_ends:
            then = f"Unless you act, the blocked pods are deleted at {spell_time(status.patience_ends)}."
        self.notifier.tell("blocked", f"{status.summary} {then}", blockers)


def _cause(event: InstanceEvent) -> str:
    if event.reboots:
        return "root volume"
    return "maintenance" if event.cause == Cause.MANUAL and event.event == "maintenance" else event.cause
