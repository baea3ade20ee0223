"""Moves messages from the queue into Temporal. Every replica runs this; the workflow id sorts out duplicates."""

import asyncio
import time
from typing import Any

import structlog
from prometheus_client import Counter

from activities.aws.clients import Aws
from activities.aws.queue import Queue
from activities.model.errors import Unavailable
from activities.model.values import plain
from activities.runtime import metrics
from worker.server.messages import Unreadable, read_message
from worker.server.triage import Triage

log = structlog.get_logger()

# A message that a replica took and could not hand over reaches another well within the shortest hook timeout.
VISIBILITY_TIMEOUT = 10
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

    async def run(self) -> None:
        said = ""
        while True:
            try:
                messages = await self._receive()
            except Unavailable as error:
                if str(error) != said:
                    log.warning("waiting for the queue", cause=(said := str(error)))
                await asyncio.sleep(1)
                continue
            said = ""
            metrics.LAST_CONTACT.labels("queue").set_to_current_time()
            for message in messages:  # Each by itself, so that none can delay another.
                self._in_hand.add(task := asyncio.create_task(self._handle(message)))
                task.add_done_callback(self._in_hand.discard)
            while len(self._in_hand) >= MOST_IN_HAND:
                await asyncio.wait(self._in_hand, return_when=asyncio.FIRST_COMPLETED)

    async def _receive(self) -> list[dict[str, Any]]:
        reply = await self._aws.call(
            "sqs",
            "receive_message",
            QueueUrl=self._queue.url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=self._long_poll,
            VisibilityTimeout=VISIBILITY_TIMEOUT,
        )
        return list(reply.get("Messages", ()))

    async def _handle(self, message: dict[str, Any]) -> None:
        try:
            outcome = await self._act_on(message["Body"])
            await self._aws.call(
                "sqs", "delete_message", QueueUrl=self._queue.url, ReceiptHandle=message["ReceiptHandle"]
            )
        except Unavailable as error:
            log.warning("message stays in the queue", cause=str(error))
        else:
            MESSAGES.labels(outcome).inc()
            metrics.REJECTED_EVENTS.inc(outcome in ("unreadable", "not_ours"))

    async def _act_on(self, body: str) -> str:
        try:
            reading = read_message(body, time.time())
        except Unreadable as error:
            log.warning("unreadable message", cause=str(error), body=plain(body, LONGEST_LOGGED_BODY))
            return "unreadable"
        ours = [n for n in reading.notices if not reading.broadcast or await self._triage.concerns_us(n)]
        await asyncio.gather(*map(self._triage.deliver, ours))
        for notice in ours:
            metrics.QUEUE_DELAY.observe(max(0, time.time() - notice.time))
        return "accepted" if ours else "not_ours" if reading.notices else "ignored"
