"""Cordons the Node, and keeps the run's open events recorded on it for the lifeline."""

import asyncio

from temporalio import workflow

from activities.model.requests import Cordoning
from activities.termination import TerminationActivities as Activities
from workflows.core.run import Run
from workflows.core.termination import record_cordon
from workflows.instance.notifier import Notifier
from workflows.instance.steps.requests import cordoning
from workflows.instance.timeline import Timeline
from workflows.instance.waits import outcome
from workflows.runtime.calls import Calls, cancel_and_wait, in_background
from workflows.runtime.contract import Step


class Cordon:
    def __init__(self, run: Run, calls: Calls, timeline: Timeline, notifier: Notifier) -> None:
        self._run = run
        self._calls = calls
        self._timeline = timeline
        self._notifier = notifier
        self._recorder: asyncio.Task[None] | None = None
        self._is_stopping = False

    async def cordon(self) -> None:
        control, timeline = self._run.control, self._timeline
        if not self._run.clocks.policy.patience:
            timeline.note("cordon and drain are turned off by --drain-timeout or --drain-retries")
            control.skipped_by_policy = True
        elif control.allows(Step.CORDON):
            timeline.enter(Step.CORDON)
            request = cordoning(self._run)
            record_cordon(self._run, await self._patch(request))
            if self._run.current.may_evict:
                self._recorder = in_background(self._record_later_events(request))
                causes = ", ".join(event.title for event in request.notices)
                self._notifier.tell(
                    "started", f"Node {timeline.node} is cordoned and will be drained ({causes})."
                )

    async def stop_recording(self) -> None:
        """Waits for a patch that is under way, so that it cannot cordon a Node that has been restored."""
        if self._recorder:
            self._is_stopping = True
            await workflow.wait_condition(self._recorder.done)
            self._recorder, self._is_stopping = None, False

    async def _patch(self, request: Cordoning) -> bool | None:
        calls, name = self._calls, self._timeline.node
        if calls.is_lean and (exists := await calls.try_here(Activities.cordon, request, name)) is not None:
            return exists
        return await outcome(self._run.control, Step.CORDON, calls.start(Activities.cordon, request, name))

    async def _record_later_events(self, recorded: Cordoning) -> None:
        while await self._has_news(recorded):
            recorded = cordoning(self._run)
            await self._record(recorded)

    async def _has_news(self, recorded: Cordoning) -> bool:
        events = self._run.events
        await workflow.wait_condition(
            lambda: self._is_stopping or any(event not in recorded.notices for event in events.open)
        )
        return not self._is_stopping

    async def _record(self, request: Cordoning) -> None:
        handle = self._calls.start(Activities.cordon, request, "record a later event")
        await workflow.wait_condition(lambda: handle.done() or self._is_stopping)
        await cancel_and_wait(handle)
