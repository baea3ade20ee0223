"""What a run tells the webhook and the metrics. None of it is awaited until the run has nothing else to do."""

import asyncio
from contextlib import suppress
from typing import Literal

from temporalio import workflow
from temporalio.exceptions import ActivityError

from activities.model.requests import InstanceRef
from activities.outbound.webhook import News
from activities.reports import ReportActivities, RunMetrics
from workflows.instance.status import describe_result
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import Calls
from workflows.runtime.contract import UNTOUCHED, Result

Event = Literal["started", "blocked", "forced", "finished"]


class Notifier:
    def __init__(self, kind: str, calls: Calls, journal: Timeline) -> None:
        self.has_webhook = False
        self.outcomes: dict[str, bool] = {}
        self._kind = kind
        self._calls = calls
        self._journal = journal
        self._told: set[str] = set()
        self._sending: list[asyncio.Task[None]] = []
        self._last_notice: asyncio.Task[None] | None = None

    @property
    def settled(self) -> bool:
        return all(task.done() for task in self._sending)

    def tell(self, event: Event, text: str, pods: tuple[str, ...] = ()) -> None:
        """Each event once in a run."""
        if not self.has_webhook or event in self._told:
            return
        self._told.add(event)
        journal = self._journal
        news = News(
            event=event,
            key=f"{workflow.info().run_id}/{event}",
            time=workflow.time(),
            text=text,
            instance_id=journal.instance_id,
            node=journal.node,
            group=journal.group,
            result=journal.result if event == "finished" else None,
            pods=pods,
        )
        self._last_notice = asyncio.create_task(self._notify(news, after=self._last_notice))
        self._sending.append(self._last_notice)

    def count(self, subject: InstanceRef, result: Result, *, abandoned: bool) -> None:
        if tally := self.take_tally(subject, result, abandoned=abandoned):
            self._sending.append(self._calls.start(ReportActivities.tally, tally))
        if "started" in self._told or abandoned:
            self.tell("finished", describe_result(self._journal, result))

    def take_tally(self, subject: InstanceRef, result: Result, *, abandoned: bool) -> RunMetrics | None:
        """None if it has been taken: a run counts once, however many passes it makes."""
        if "counted" in self._told:
            return None
        if result not in UNTOUCHED:  # A real notice may yet follow a stale one.
            self._told.add("counted")
        journal = self._journal
        return RunMetrics(
            **dict(subject),
            kind=self._kind,
            result=result,
            summary=describe_result(journal, result),
            group=journal.group,
            succeeded=None if result in UNTOUCHED else not abandoned,
            seconds=workflow.time() - workflow.info().workflow_start_time.timestamp(),
            steps=dict(journal.step_seconds),
            outcomes=self.outcomes,
        )

    async def _notify(self, news: News, after: "asyncio.Task[None] | None") -> None:
        if after:  # In order.
            await after
        if not await notify(self._calls, news):
            self._journal.note(f"the webhook did not take the {news.event} event")


async def notify(calls: Calls, news: News) -> bool:
    with suppress(ActivityError):
        await calls.start(ReportActivities.notify, news, news.event, give_up_after=30)
        return True
    return False
