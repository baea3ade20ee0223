"""The one long-lived workflow of a cluster, which grants drain slots across all replicas.

Each run knows its own claim, so the queue can be rebuilt. Workers start this workflow again if it is terminated,
and it then asks every open run for its claim.
"""

import asyncio
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from activities.model.resets import MEMORY_QUERY, KeptSignal
from activities.model.slots import (
    ANSWER_SIGNAL,
    CLAIM_SIGNAL,
    Answer,
    Claim,
    RollCall,
    SlotsMemory,
    SlotsState,
)
from activities.slots import SlotActivities
from workflows.core.slots import MOST_HOLDERS_NAMED, explain_wait, is_overtaken, next_in_line
from workflows.group_holds import GroupHolds
from workflows.runtime.calls import Calls, in_background
from workflows.runtime.contract import SLOTS, STATUS_QUERY, TERMINATION
from workflows.runtime.patches import Patch
from workflows.runtime.resets import Resets, payloads_of

__all__ = ["MOST_HOLDERS_NAMED", "DrainSlots"]

# While any run waits, the holders of slots are checked this often for having been terminated.
AUDIT_INTERVAL = 3.0
# The workflow continues as new at this length, which another worker can replay well within a task's timeout.
LONGEST_HISTORY = 1000


@workflow.defn(name=SLOTS)
class DrainSlots:
    @workflow.init
    def __init__(self, state: SlotsState) -> None:
        self._state = state
        self._calls = Calls(state.takeover_time)
        carried = state.claims if state.heard_before_reset is None else None
        self._claims = {claim.workflow_id: claim for claim in carried or ()}
        self._holds = GroupHolds(state, self._calls)
        self._heard_from: set[str] = set()
        self._explained: dict[str, Answer] = {}
        self._answers: list[asyncio.Task[None]] = []
        self._changed = True
        self._resets = Resets(state.heard_before_reset)

    @workflow.run
    async def run(self, state: SlotsState) -> None:
        resets = self._resets
        resets.watch()
        if not resets.happened:
            known = await self._recall() if resets.is_recalling else None
            if known is not None or state.claims is None:
                await self._ask_every_run(known or ())
        audits = in_background(self._audit())
        while not self._is_long():
            await workflow.wait_condition(lambda: self._changed or self._is_long() or resets.happened)
            if resets.happened:
                break
            self._changed = False
            claims = list(self._claims.values())
            self._holds.pass_on(claims)
            for claim in next_in_line(self._holds.spare(claims)):
                self._claims[claim.workflow_id] = claim.model_copy(update={"state": "holding"})
                self._answer(claim, Answer(ticket=claim.ticket, granted=True))
        audits.cancel()
        await workflow.wait_condition(
            lambda: (
                resets.happened or (self._holds.settled and all(answer.done() for answer in self._answers))
            )
        )
        if resets.happened:
            # If the run that was replaced cannot be read, its first holds and its signals give the present ones.
            lately = {"claims": self.status().claims, "heard_before_reset": tuple(resets.heard)}
            workflow.continue_as_new(state.model_copy(update=lately))
        workflow.continue_as_new(self.status())

    @workflow.signal(name=CLAIM_SIGNAL)
    def claim(self, claim: Claim) -> None:
        if is_overtaken(claim, self._claims.get(claim.workflow_id)) and workflow.patched(Patch.STALE_CLAIMS):
            return
        self._heard_from.add(claim.workflow_id)
        if claim.state == "free":
            self._claims.pop(claim.workflow_id, None)
            if claim.forced_at is not None:
                self._hear(
                    CLAIM_SIGNAL, payloads_of(KeptSignal(name=CLAIM_SIGNAL, data=claim.model_dump_json()))
                )
        elif not self._is_granted(claim):  # A run may repeat its claim just as the grant is on its way.
            self._claims[claim.workflow_id] = claim
        self._changed = True

    @workflow.signal(dynamic=True)
    def order(self, name: str, payloads: Sequence[RawValue]) -> None:
        """Takes `hold` and `resume`, for the payload's `group` or else for every group."""
        self._hear(name, payloads)

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> SlotsState:
        now = {"claims": tuple(self._claims.values()), "heard_before_reset": None, **self._holds.state()}
        return self._state.model_copy(update=now)

    @workflow.query(name=MEMORY_QUERY)
    def memory(self) -> SlotsMemory | None:
        resets = self._resets
        return SlotsMemory(heard=tuple(resets.heard), state=self.status()) if resets.has_memory else None

    def _hear(self, name: str, payloads: Sequence[RawValue]) -> None:
        """Takes a signal that bears on the holds. After a reset, it waits until the earlier holds are known."""
        self._resets.record(name, payloads)
        if not (self._resets.is_recalling or self._resets.happened):
            self._holds.hear(name, payloads)
            self._changed = True

    async def _recall(self) -> tuple[Claim, ...]:
        """Takes over the holds of the run that a reset replaced, and returns its claims."""
        memory = await self._resets.recall(self._calls, SlotsMemory)
        memory = memory or SlotsMemory(state=self._state)
        self._holds = GroupHolds(memory.state, self._calls)
        for signal in memory.later(self._resets.heard):
            self._holds.hear(signal.name, payloads_of(signal))
        return memory.state.claims or ()

    def _is_granted(self, claim: Claim) -> bool:
        return self._claims.get(claim.workflow_id) == claim.model_copy(update={"state": "holding"})

    def _is_long(self) -> bool:
        # A long queue gets a longer history, because telling each run what it waits behind would fill a short one.
        return workflow.info().get_current_history_length() > LONGEST_HISTORY + 5 * len(self._claims)

    def _in_state(self, state: str) -> list[Claim]:
        return [claim for claim in self._claims.values() if claim.state == state]

    async def _ask_every_run(self, known: tuple[Claim, ...]) -> None:
        roll_call = RollCall(workflow_type=TERMINATION, known=known)
        claims = await self._calls.start(SlotActivities.roll_call, roll_call)
        # A claim that a run has sent since the roll call began is newer than its answer to the roll call.
        older = {claim.workflow_id: claim for claim in claims if claim.workflow_id not in self._heard_from}
        self._claims = older | self._claims

    async def _audit(self) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(self._in_state("waiting")))
            before, waiting = self._in_state("holding"), len(self._in_state("waiting"))
            # Telling a long queue what it waits behind costs a signal for each run in it.
            await workflow.sleep(AUDIT_INTERVAL * min(10, 1 + waiting // 10))
            # Only a holder whose claim has not changed meanwhile can have been terminated.
            if suspects := [claim for claim in before if self._claims.get(claim.workflow_id) == claim]:
                for ended in await self._calls.start(SlotActivities.find_ended, suspects):
                    self._drop(ended)
            has_grown = len(self._in_state("waiting")) > waiting + 10
            # In a queue that moves, what a run waits behind would be out of date at once.
            if (holders := self._in_state("holding")) == before and not has_grown:
                self._explain(holders)

    def _explain(self, holders: list[Claim]) -> None:
        for claim in self._in_state("waiting"):
            if (answer := explain_wait(claim, holders)) != self._explained.get(claim.workflow_id):
                self._explained[claim.workflow_id] = answer
                self._answer(claim, answer)

    def _answer(self, claim: Claim, answer: Answer) -> None:
        async def send() -> None:
            try:
                run = workflow.get_external_workflow_handle(claim.workflow_id)
                await run.signal(ANSWER_SIGNAL, answer.model_copy(update={"run_id": claim.run_id}))
            except FailureError:
                self._drop(claim)

        self._answers = [task for task in self._answers if not task.done()] + [asyncio.create_task(send())]

    def _drop(self, claim: Claim) -> None:
        if (current := self._claims.get(claim.workflow_id)) and current.run_id == claim.run_id:
            del self._claims[claim.workflow_id]
            self._changed = True
