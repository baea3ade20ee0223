"""The background tasks that keep a run's hooks open and wake it when a deadline comes."""

from temporalio import workflow

from activities.instance import InstanceActivities
from activities.model.events import Cause
from activities.model.hooks import Beat
from activities.model.requests import HookCall
from workflows.core.clocks import Clocks
from workflows.core.events import Events, Received
from workflows.instance.slot import Slot
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import Calls, in_background, wait_at_most
from workflows.runtime.contract import Step

# With three heartbeats in each timeout, two can be lost before the hook expires.
HEARTBEATS_PER_TIMEOUT = 3


class Heartbeats:
    def __init__(
        self, events: Events, clocks: Clocks, calls: Calls, timeline: Timeline, slot: Slot | None = None
    ) -> None:
        self._slot = slot
        self._events = events
        self._clocks = clocks
        self._calls = calls
        self._timeline = timeline
        self._tasks: dict[Received, object] = {}

    def start(self) -> None:
        """Heartbeats each hook until it is answered, and starts the timer of each rebalance recommendation."""
        for item in self._events.unanswered:
            if item not in self._tasks and (item.notice.hook or item.notice.cause == Cause.REBALANCE):
                self._tasks[item] = in_background(
                    self._keep_alive(item) if item.notice.hook else self._let_lapse(item)
                )

    async def _keep_alive(self, item: Received) -> None:
        event = item.notice
        while item in self._events.unanswered:
            call = HookCall(instance_id=event.instance_id, notice=event, first=item.state == "new")
            beat = await self._try_here(call)
            beat = beat or await self._calls.start(InstanceActivities.heartbeat, call, event.title)
            self._events.record_heartbeat(item, beat)
            if item.state == "closed":
                return
            pause = beat.definition.heartbeat_timeout / HEARTBEATS_PER_TIMEOUT
            # A busy worker may read the result long after the heartbeat was sent.
            late = min(max(0, workflow.time() - (item.last_heartbeat or 0)), pause / 2)
            await wait_at_most(pause - late, lambda: item.state == "new", "until the next heartbeat")
            self._timeline.index()
            if self._slot:
                self._slot.start_reminders()

    async def _try_here(self, call: HookCall) -> Beat | None:
        """The heartbeat that a pass waits for is tried locally, and carries the run's claim on a slot."""
        if not (self._slot and self._calls.is_lean and call.first and self._timeline.step == Step.FIND_NODE):
            return None
        carried = self._slot.hand_to_carrier()
        call = call.model_copy(update={"carried": carried})
        beat = await self._calls.try_here(InstanceActivities.heartbeat, call, call.notice.title)
        self._slot.carried(carried if beat and beat.claim_delivered else None)
        return beat

    async def _let_lapse(self, item: Received) -> None:
        lasts = max(1, self._clocks.policy.rebalance_drain)
        await workflow.sleep(lasts, summary="until the recommendation lapses")
        item.lapsed = True


async def keep_time(clocks: Clocks, *, is_lean: bool = False) -> None:
    """Wakes the run at each of the clocks' moments, so that its waits look at the time again."""
    while True:
        await _wait_for_next(clocks, clocks.moments, is_lean)


async def _wait_for_next(clocks: Clocks, moments: list[float], is_lean: bool) -> None:
    def moved() -> bool:
        # A run whose hooks are answered is about to end, so cancelling its timer would only add an event.
        return clocks.moments != moments and (bool(clocks.moments) or not is_lean)

    if coming := [moment for moment in moments if moment > workflow.time()]:
        await wait_at_most(coming[0] - workflow.time() + 0.01, moved, "until AWS's deadline comes near")
    else:
        await workflow.wait_condition(moved)
