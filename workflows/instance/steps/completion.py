"""Waits out a hold, and then completes the hooks that a pass answers."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from activities.instance import Completion, InstanceActivities
from activities.model.hooks import Completed
from activities.model.requests import NODE_CHANGED, InstanceRef, Look
from workflows.core.answers import Answer, record_answer
from workflows.core.control import Ended
from workflows.core.events import Received
from workflows.core.run import Run
from workflows.instance.notifier import Notifier
from workflows.instance.slot import Slot
from workflows.instance.steps.requests import instance_ref
from workflows.instance.timeline import Timeline
from workflows.instance.waits import until
from workflows.runtime.calls import Calls
from workflows.runtime.contract import UNTOUCHED, Step


class CompletionSteps:
    def __init__(
        self, run: Run, calls: Calls, timeline: Timeline, notifier: Notifier, slot: Slot | None = None
    ) -> None:
        self._slot = slot
        self._run = run
        self._calls = calls
        self._timeline = timeline
        self._notifier = notifier
        self._abandoned = False

    async def wait_while_held(self, may_complete: Callable[[Run], bool]) -> None:
        control = self._run.control
        self._timeline.enter(Step.COMPLETE)
        await until(control, self._timeline, Step.COMPLETE, lambda: may_complete(self._run))
        if control.held:
            self._timeline.note("AWS's deadline is near and the node is empty, so the hold ends")
            control.lift_holds()

    async def complete(self, answer: Answer, look: Look | None = None) -> None:
        """If the last look finds that the Node has changed, the hooks stay open for a new pass."""
        try:
            await self._answer(answer, None if answer.abandons else look)
        except ActivityError as error:
            if not (isinstance(error.cause, ApplicationError) and error.cause.type == NODE_CHANGED):
                raise
            self._run.control.answering = []
            with suppress(Ended):
                self._run.control.go_back(error.cause.message)

    async def _answer(self, answer: Answer, look: Look | None) -> None:
        run, instance = self._run, instance_ref(self._run)
        if answer.result not in UNTOUCHED:
            self._timeline.enter(Step.COMPLETE)
            # A hook is completed only after a heartbeat has shown that it is open.
            await workflow.wait_condition(lambda: all(item.state != "new" for item in answer.events))
            for item in answer.events:
                if item.notice.hook and item.state == "open":
                    await self._complete_hook(item, instance, answer, look)
        self._timeline.result = result = record_answer(run, answer)
        if result == answer.result:
            self._abandoned = answer.abandons
        if not run.events.open:
            self._notifier.count(instance, result, abandoned=self._abandoned)

    async def _complete_hook(
        self, item: Received, instance: InstanceRef, answer: Answer, look: Look | None
    ) -> None:
        title, word = item.notice.title, answer.hook_result
        # The last completion also records the run's metrics, which saves an activity.
        is_last = self._run.events.unanswered == [item]
        carried = self._slot.hand_to_carrier() if self._slot and self._calls.is_lean else None
        call = Completion(
            instance_id=instance.instance_id,
            node=instance.node,
            notice=item.notice,
            result=word,
            look=look,
            carried=carried,
            tally=self._notifier.take_tally(instance, answer.result, abandoned=answer.abandons)
            if is_last
            else None,
        )
        asked = workflow.time()
        try:
            outcome = await self._calls.start(InstanceActivities.complete, call, f"{title}: {word}")
        except ActivityError:
            if call.tally:
                self._notifier.put_back_tally()
            raise
        if self._slot:
            self._slot.carried(carried if isinstance(outcome, Completed) else None)
        accepted = outcome.was_open if isinstance(outcome, Completed) else outcome
        self._run.events.completed(item, asked)
        self._timeline.note(
            f"{title} completed with {word}" if accepted else f"{title} had ended before it could get {word}"
        )
