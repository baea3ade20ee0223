"""Moves messages from the queue into Temporal. Every replica does this, and duplicates join the same run.

SQS goes on serving a long poll after its worker has gone, and hides the message that it gives to that poll. Nothing
can cancel the poll, and workers have no permission to make a message visible again. So a long poll hides messages
only briefly. A replica that is falling behind needs them hidden for longer, and then uses polls that are short
enough to be waited for when it stops.

A replica that has lost Temporal cannot ask whether the others have too. Its lifeline must hear of each message in
case they have, and they must get it in case they have not. So it glances through the queue, and then stays away.
"""

import asyncio
import time
from typing import Any

import structlog
from prometheus_client import Counter

from activities.aws.clients import Aws
from activities.aws.queue import Queue
from activities.model.errors import Unavailable
from activities.model.events import InstanceEvent
from activities.model.values import plain
from activities.runtime import metrics
from worker.server.message_times import clock_lead, sent_by
from worker.server.messages import Unreadable, read_message
from worker.server.standby import Standby
from worker.server.triage import Triage

log = structlog.get_logger()

# This is the longest that a worker's end can delay a message, unless that worker had fallen behind.
BRIEF_VISIBILITY_TIMEOUT = 2
# A message that a replica could not hand over still reaches another well within the shortest hook timeout.
VISIBILITY_TIMEOUT = 10
SHORT_POLL = 1
# A replica counts as behind for long enough to receive again the messages that it could not hand over.
BEHIND_FOR = VISIBILITY_TIMEOUT + 2
# This is well above the brief visibility timeout, so that another replica receives what this one glanced at.
REST = 5.0
BATCH_SIZE = 10
MOST_IN_HAND = 200
LONGEST_LOGGED_BODY = 1000

MESSAGES = Counter("lifecycle_manager_messages", "Queue messages, by what became of them", ["outcome"])
for _outcome in ("accepted", "not_ours", "ignored", "unreadable"):
    MESSAGES.labels(_outcome)


class Intake:
    def __init__(self, aws: Aws, queue: Queue, triage: Triage, long_poll: float) -> None:
        self._aws = aws
        self._queue = queue
        self._triage = triage
        self._long_poll = min(20, round(long_poll))
        self._in_hand: set[asyncio.Task[None]] = set()
        self._receipts: dict[str, str] = {}  # This has the latest receipt of each message in hand, by its id.
        self._behind_until = 0.0
        self._clock_lead = 0.0
        self._short_poll = asyncio.Lock()  # It is held while a short poll is open.
        self._is_stopping = False
        self._last_warning = ("", 0.0)

    async def run(self, standby: Standby | None = None) -> None:
        while not self._is_stopping:
            try:
                if standby and not standby.takes_work():
                    await asyncio.sleep(SHORT_POLL)
                elif standby and standby.has_lost_temporal():
                    await self._glance(standby)
                elif await self._poll() and standby:
                    standby.note_work()
            except Unavailable as error:
                self._warn("waiting for the queue", error)
                await asyncio.sleep(1)
            while len(self._in_hand) >= MOST_IN_HAND:
                await asyncio.wait(self._in_hand, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.Future()  # Returning would end the replica before it has handed its work over.

    def stop_polling(self) -> None:
        """Open no more polls. Messages that the open poll still brings are handled."""
        self._is_stopping = True

    async def finish(self) -> None:
        """Wait for an open short poll and for the messages in hand, but not for an open long poll."""
        async with self._short_poll:
            while self._in_hand:
                await asyncio.wait(self._in_hand)

    async def _poll(self) -> set[str]:
        if len(self._in_hand) >= BATCH_SIZE or time.monotonic() < self._behind_until:
            async with self._short_poll:
                return await self._receive(SHORT_POLL, VISIBILITY_TIMEOUT)
        return await self._receive(self._long_poll, BRIEF_VISIBILITY_TIMEOUT)

    async def _glance(self, standby: Standby) -> None:
        seen: set[str] = set()
        while not self._is_stopping and len(self._in_hand) < MOST_IN_HAND:
            received = await self._receive(SHORT_POLL, BRIEF_VISIBILITY_TIMEOUT)
            if not received or received & seen:
                break
            seen |= received
        rest_until = time.monotonic() + (REST if seen else SHORT_POLL)
        while standby.has_lost_temporal() and time.monotonic() < rest_until:
            await asyncio.sleep(0.25)

    async def _receive(self, wait: int, visibility_timeout: int) -> set[str]:
        """Take what one poll brings, and return the messages' ids."""
        reply = await self._aws.call(
            "sqs",
            "receive_message",
            QueueUrl=self._queue.url,
            MaxNumberOfMessages=BATCH_SIZE,
            WaitTimeSeconds=wait,
            VisibilityTimeout=visibility_timeout,
            MessageSystemAttributeNames=["SentTimestamp"],
        )
        metrics.LAST_CONTACT.labels("queue").set_to_current_time()
        messages, self._clock_lead = reply.get("Messages", ()), max(0, clock_lead(reply, time.time()))
        for message in messages:
            self._take(message, sent_by(message, reply, time.time()))
        return {message["MessageId"] for message in messages}

    def _take(self, message: dict[str, Any], sent: float) -> None:
        """Each message gets a task of its own, so that none can delay another."""
        if message["MessageId"] in self._receipts:  # It became visible again while it was being handled.
            self._fall_behind()
        else:
            self._in_hand.add(
                task := asyncio.create_task(self._handle(message["MessageId"], message["Body"], sent))
            )
            task.add_done_callback(self._in_hand.discard)
        self._receipts[message["MessageId"]] = message["ReceiptHandle"]

    async def _handle(self, message_id: str, body: str, sent: float) -> None:
        try:
            outcome = await self._act_on(body, sent)
            # SQS may ignore a deletion with any but the latest receipt.
            receipt = self._receipts[message_id]
            await self._aws.call("sqs", "delete_message", QueueUrl=self._queue.url, ReceiptHandle=receipt)
        except Unavailable as error:
            self._fall_behind()
            self._warn("a message could not be handled, and stays in the queue", error)
        else:
            MESSAGES.labels(outcome).inc()
            metrics.REJECTED_EVENTS.inc(outcome in ("unreadable", "not_ours"))
        finally:
            del self._receipts[message_id]

    async def _act_on(self, body: str, sent: float) -> str:
        try:
            reading = read_message(body, sent)
        except Unreadable as error:
            log.warning("unreadable message", cause=str(error), body=plain(body, LONGEST_LOGGED_BODY))
            return "unreadable"
        # One Health event names many instances. One that cannot be judged yet must not hold back the others.
        offers = (self._offer(event, is_broadcast=reading.broadcast) for event in reading.notices)
        taken = await asyncio.gather(*offers, return_exceptions=True)
        if error_raised := next((each for each in taken if isinstance(each, BaseException)), None):
            raise error_raised
        return "accepted" if any(taken) else "not_ours" if reading.notices else "ignored"

    async def _offer(self, event: InstanceEvent, *, is_broadcast: bool) -> bool:
        """Deliver the event if it is ours, and return whether it was."""
        # Only a lookup that began after the event can show that it is not ours, so both need the same clock.
        by_our_clock = event.model_copy(update={"time": event.time + self._clock_lead})
        if is_broadcast and not await self._triage.concerns_us(by_our_clock):
            return False
        if await self._triage.is_a_neighbours_hook(by_our_clock):
            return False
        await self._triage.deliver(event)
        metrics.QUEUE_DELAY.observe(max(0, time.time() - event.time))
        return True

    def _fall_behind(self) -> None:
        self._behind_until = time.monotonic() + BEHIND_FOR

    def _warn(self, text: str, error: Unavailable) -> None:
        """In an outage every poll and every message fails alike, so one cause is logged once a minute."""
        cause, logged_at = self._last_warning
        if str(error) != cause or time.monotonic() > logged_at + 60:
            self._last_warning = (str(error), time.monotonic())
            log.warning(text, cause=str(error))
