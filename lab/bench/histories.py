"""What terminations cost in Temporal: events from its histories, and billable actions from its metrics."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from datetime import UTC

import urllib3
from prometheus_client.parser import text_string_to_metric_families
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHistory

from lab.site import Site

TERMINATIONS = "WorkflowId STARTS_WITH 'terminate-'"
METRICS_LAG = 1.1  # The server publishes its counters once a second.
FETCHES_AT_ONCE = 8
COUNTED = {
    "activities": EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    "markers": EventType.EVENT_TYPE_MARKER_RECORDED,  # Markers record local activities and patches.
    "workflow_tasks": EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    "signals": EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
    "timers": EventType.EVENT_TYPE_TIMER_STARTED,
}
# These events only follow from other events, so they do not count as growth of a history.
CONSEQUENCES = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
)


def finished(site: Site) -> int:
    return site.run(site.client.count_workflows(f"{TERMINATIONS} AND ExecutionStatus != 'Running'")).count


def fetch(site: Site) -> list[WorkflowHistory]:
    """Fetch the histories of the terminations, and of every run of the slot workflow."""
    return site.run(_fetch(site.client))


def events_between(history: WorkflowHistory, began: float, ended: float) -> list[HistoryEvent]:
    return [e for e in history.events if began <= e.event_time.ToDatetime(UTC).timestamp() <= ended]


def totals(events: list[HistoryEvent]) -> dict[str, int]:
    kinds = Counter(event.event_type for event in events)
    sizes = {"events": len(events), "bytes": sum(event.ByteSize() for event in events)}
    return sizes | {name: kinds[kind] for name, kind in COUNTED.items()}


def activities(events: Iterable[HistoryEvent]) -> Counter[str]:
    return Counter(filter(None, map(_activity_name, events)))


def beyond_heartbeats(history: WorkflowHistory, began: float, ended: float) -> list[str]:
    """Find the events of that period that belong neither to a hook's heartbeat nor to the timer before one."""
    strays = []
    for event in events_between(history, began, ended):
        cause = _cause(history, event)
        label = _activity_name(cause) or cause.user_metadata.summary.data.decode()
        if event.event_type not in CONSEQUENCES and "heartbeat" not in label:
            strays.append(f"{EventType.Name(event.event_type).removeprefix('EVENT_TYPE_')} {label}".strip())
    return strays


def actions(site: Site) -> Counter[str]:
    """Read the server's count of actions by kind. Unlike a history, it includes activity heartbeats."""
    time.sleep(METRICS_LAG)
    with urllib3.PoolManager(retries=False, timeout=30) as pool:
        page = pool.request("GET", site.lab.temporal_server.metrics_url).data.decode()
    wanted = "\n".join(line for line in page.splitlines() if line.startswith("action{"))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            if sample.labels["namespace"] == site.temporal_namespace.replace("-", "_"):
                counts[sample.labels["action_type"]] += int(sample.value)
    return counts


def _activity_name(event: HistoryEvent) -> str:
    return event.activity_task_scheduled_event_attributes.activity_type.name


def _cause(history: WorkflowHistory, event: HistoryEvent) -> HistoryEvent:
    """Find the event that scheduled this event's activity or started its timer, or else the event itself."""
    number = (
        event.activity_task_started_event_attributes.scheduled_event_id
        or event.activity_task_completed_event_attributes.scheduled_event_id
        or event.timer_fired_event_attributes.started_event_id
    )
    return history.events[number - 1] if number else event


async def _fetch(client: Client) -> list[WorkflowHistory]:
    room = asyncio.Semaphore(FETCHES_AT_ONCE)

    async def one(workflow_id: str, run_id: str) -> WorkflowHistory:
        async with room:
            return await client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()

    runs = [run async for run in client.list_workflows()]
    wanted = [run for run in runs if run.id.startswith("terminate-") or run.id.endswith(".slots")]
    return await asyncio.gather(*(one(run.id, run.run_id) for run in wanted))
