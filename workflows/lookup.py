"""Lets a command ask a worker about a Node or a group. It changes nothing."""

from temporalio import workflow

from activities.lookup import LookupActivities, Question, Sighting
from workflows.calls import Calls
from workflows.contract import LOOKUP

# Whoever asks is waiting at a terminal, and bounds the run with an execution timeout.
TAKEOVER = 3.0


@workflow.defn(name=LOOKUP)
class Lookup:
    @workflow.run
    async def run(self, question: Question) -> Sighting:
        return await Calls(TAKEOVER).start(LookupActivities.look_up, question)
