"""A workflow whose commands depend on how many signals it sees at once, as those of a termination can."""

import asyncio

from temporalio import workflow


@workflow.defn
class Batches:
    def __init__(self):
        self.unread = 0
        self.sizes = []

    @workflow.run
    async def run(self):
        while True:
            await workflow.wait_condition(lambda: self.unread > 0)
            self.sizes.append(self.unread)
            if self.unread == 1:
                self.timer = asyncio.create_task(workflow.sleep(3600))
            else:
                workflow.upsert_memo({"size": self.unread})
            self.unread = 0

    @workflow.signal
    def add(self):
        self.unread += 1

    @workflow.query
    def batches(self):
        return self.sizes
