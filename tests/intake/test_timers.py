"""How a Health event reaches a maintenance timer, given the memo of the instance's latest timer."""

import asyncio
from types import SimpleNamespace

from activities.model.events import Cause, InstanceEvent
from worker.server.timers import MOST_REMEMBERED, MaintenanceTimers

EVENT = InstanceEvent(cause=Cause.MAINTENANCE, instance_id="i-0000000a", time=1, deadline=99, event="arn")
CLOSURE = EVENT.model_copy(update={"cause": Cause.MAINTENANCE_OVER})


def timer(is_open=False, **memo):
    async def read():
        return memo

    return SimpleNamespace(id="timer", run_id="run", close_time=None if is_open else 1, memo=read)


def deliver(event, *descriptions):
    """Each look at the latest timer gets the next description. Only the last of them still holds afterwards."""
    left, done = list(descriptions), []

    class Temporal:
        async def latest_run(self, _):
            return left.pop(0)

        async def tell_run(self, *_):
            done.extend([] if left else ["signalled"])
            return not left

        async def hand_over(self, _, memo):
            done.append(memo)

    asyncio.run(MaintenanceTimers(Temporal()).deliver(event))
    return done


def test_a_closure_that_overtakes_its_event_starts_a_timer():
    assert deliver(CLOSURE, None) == [{"closed": [], "declined": []}]


def test_an_event_that_is_closed_or_declined_starts_nothing():
    assert deliver(EVENT, timer(closed=["arn"])) == []
    assert deliver(CLOSURE, timer(closed=["arn"])) == []
    assert deliver(EVENT, timer(declined=[EVENT.window])) == []


def test_the_closure_of_a_declined_event_is_still_remembered():
    assert deliver(CLOSURE, timer(declined=[EVENT.window])) == [{"closed": [], "declined": [EVENT.window]}]


def test_a_new_timer_carries_the_newest_entries_of_the_last_timers_memo():
    keys = [str(number) for number in range(MOST_REMEMBERED + 1)]

    assert deliver(EVENT, timer(closed=keys, declined=keys)) == [{"closed": keys[1:], "declined": keys[1:]}]


def test_an_open_timer_is_signalled():
    assert deliver(EVENT, timer(is_open=True)) == ["signalled"]


def test_a_timer_that_ends_just_before_the_signal_has_its_final_memo_read():
    assert deliver(EVENT, timer(is_open=True), timer(closed=["arn"])) == []
