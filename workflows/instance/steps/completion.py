"""Waits out a hold, and then completes the hooks that a pass answers."""

from collections.abc import Callable

from temporalio import workflow

from activities.instance import Completion, InstanceActivities
from activities.model.requests import InstanceRef
from workflows.core.answers import Answer, record_answer
from workflows.core.events import Received
from workflows.core.run import Run
from workflows.instance.notifier import Notifier
from workflows.instance.steps.requests import instance_ref
from workflows.instance.timeline import Timeline
from workflows.instance.waits import until
from workflows.runtime.calls import Calls
from workflows.runtime.contract import UNTOUCHED, Step


class CompletionSteps:
    def __init__(self, run: Run, calls: Calls, timeline: Timeline, notifier: Notifier) -> None:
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

    async def complete(self, answer: Answer) -> None:
        run, instance = self._run, instance_ref(self._run)
        if answer.result not in UNTOUCHED:
            self._timeline.enter(Step.COMPLETE)
            # A hook is completed only after a heartbeat has shown that it is open.
            await workflow.wait_condition(lambda: all(item.state != "new" for item in answer.events))
            for item in answer.events:
                if item.notice.hook and item.state == "open":
                    await self._complete_hook(item, instance, answer)
        self._timeline.result = result = record_answer(run, answer)
        if result == answer.result:
            self._abandoned = answer.abandons
        if not run.events.open:
            self._notifier.count(instance, result, abandoned=self._abandoned)

    async def _complete_hook(self, item: Received, instance: InstanceRef, answer: Answer) -> None:
        title, word = item.notice.title, answer.hook_result
        # The last completion also records the run's metrics, which saves an activity.
        is_last = self._run.events.unanswered == [item]
        call = Completion(
            instance_id=instance.instance_id,
            node=instance.node,
            notice=item.notice,
            result=word,
            tally=self._notifier.take_tally(instance, answer.result, abandoned=answer.abandons)
            if is_last
            else None,
        )
        asked = workflow.time()
        accepted = await self._calls.start(InstanceActivities.complete, call, f"{title}: {word}")
        self._run.events.completed(item, asked)
        self._timeline.note(
            f"{title} completed with {word}" if accepted else f"{title} had ended before it could get {word}"
        )
