"""Manages the Temporal Schedules that run each periodic job on one replica at a time, without a leader."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
    ScheduleUpdateInput,
)
from temporalio.service import RPCError, RPCStatusCode

from activities.model.errors import Unavailable
from worker.temporal import LOOK_TIMEOUT, Temporal
from workflows.runtime.contract import JobRequest

# Each run has a timeout of at least this, because a run that hangs blocks the later ones.
SHORTEST_RUN_TIMEOUT = 120.0


async def set_schedule(temporal: Temporal, workflow_type: str, interval: float) -> None:
    """Create the job's Schedule, or bring it up to date. An interval of 0 removes it."""
    schedule_id = temporal.names.schedule_id(workflow_type)
    every = timedelta(seconds=max(1, round(interval)))
    wanted = Schedule(
        action=ScheduleActionStartWorkflow(
            workflow_type,
            JobRequest(takeover_time=temporal.takeover_time),
            id=schedule_id,
            task_queue=temporal.names.task_queue,
            execution_timeout=timedelta(seconds=max(SHORTEST_RUN_TIMEOUT, interval)),
            task_timeout=timedelta(seconds=temporal.takeover_time),
        ),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(every)]),
        policy=SchedulePolicy(catchup_window=max(every, timedelta(seconds=10))),
    )

    def update(current: ScheduleUpdateInput) -> ScheduleUpdate:
        # Keep the Schedule paused if an operator has paused it.
        wanted.state, spec = current.description.schedule.state, current.description.schedule.spec
        if [each.every for each in spec.intervals] == [every]:
            wanted.spec.start_at = spec.start_at  # It may have been put off.
        return ScheduleUpdate(wanted)

    async with temporal.calling() as client:
        schedule = client.get_schedule_handle(schedule_id)
        try:
            # Updating comes first, because a refused creation leaves a history that retention does not remove.
            await (schedule.update(update) if interval else schedule.delete())
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            if interval:
                with suppress(ScheduleAlreadyRunningError):  # Another replica has just created it.
                    await client.create_schedule(schedule_id, wanted)


async def put_off(temporal: Temporal, workflow_type: str, *, at_least: float, by: float) -> bool:
    """Keep the job's Schedule from starting a run for a while, because the caller does the job meanwhile.

    Return False if the Schedule is paused or has been removed. One that cannot be read does not stop the job.
    """
    is_wanted = True

    def update(current: ScheduleUpdateInput) -> ScheduleUpdate | None:
        nonlocal is_wanted
        schedule, now = current.description.schedule, datetime.now(UTC)
        is_wanted = not schedule.state.paused
        if not is_wanted or (schedule.spec.start_at or now) > now + timedelta(seconds=at_least):
            return None
        schedule.spec.start_at = now + timedelta(seconds=by)
        return ScheduleUpdate(schedule)

    with suppress(Unavailable):
        async with temporal.calling(LOOK_TIMEOUT) as client:
            try:
                await client.get_schedule_handle(temporal.names.schedule_id(workflow_type)).update(update)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return False
    return is_wanted
