"""The one long-lived workflow of a cluster, which grants drain slots across all replicas.

Each run knows its own claim, so the queue can be rebuilt. Workers start this workflow again if it is terminated,
and it then asks every open run for its claim.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from activities.model.slots import ANSWER_SIGNAL, CLAIM_SIGNAL, Answer, Claim, RollCall, SlotsState
from activities.slots import SlotActivities
from workflows.group_holds import GroupHolds
from workflows.runtime.calls import Calls, in_background
from workflows.runtime.contract import SLOTS, STATUS_QUERY, TERMINATION, SignalName
from workflows.runtime.signals import decode_operator_signal

# While any run waits, the holders of slots are checked this often for having been terminated.
AUDIT_INTERVAL = 3.0
# The workflow continues as new at this length, which another worker can replay well within a task's timeout.
LONGEST_HISTORY = 1000
MOST_HOLDERS_NAMED = 5


def next_in_line(claims: Sequence[Claim]) -> list[Claim]:
    """Returns the waiting claims that fit now, oldest first. A full group does not hold up the others."""
    holders = Counter(claim.group for claim in claims if claim.state == "holding")
    granted, taken = [], holders.total()
    # Keep this loop cheap: it runs for each change to the queue, and for all of them again in a replay.
    for claim in claims:
        if taken >= claim.limit or claim.state != "waiting":
            continue
        if claim.group_limit is None or holders[claim.group] < claim.group_limit:
            granted.append(claim)
            holders[claim.group] += 1
            taken += 1
    return granted


def explain_wait(claim: Claim, holders: Sequence[Claim]) -> Answer:
    in_group = [holder for holder in holders if holder.group == claim.group]
    if claim.group_limit is not None and len(in_group) >= claim.group_limit:
        holders, limit = in_group, f"{claim.group_limit} for group {claim.group}"
    else:
        limit = f"{claim.limit} for the cluster"
    behind = tuple(holder.label for holder in holders[:MOST_HOLDERS_NAMED])
    return Answer(ticket=claim.ticket, behind=behind, limit=limit)


@workflow.defn(name=SLOTS)
class DrainSlots:
    @workflow.init
    def __init__(self, state: SlotsState) -> None:
        self._state = state
        self._calls = Calls(state.takeover_time)
        self._claims = {claim.workflow_id: claim for claim in state.claims or ()}
        self._holds = GroupHolds(state, self._calls)
        self._heard_from: set[str] = set()
        self._explained: dict[str, Answer] = {}
        self._answers: list[asyncio.Task[None]] = []
        self._changed = True

    @workflow.run
    async def run(self, state: SlotsState) -> None:
        if state.claims is None:
            await self._ask_every_run()
        audits = in_background(self._audit())
        while not self._is_long():
            await workflow.wait_condition(lambda: self._changed or self._is_long())
            self._changed = False
            claims = list(self._claims.values())
            self._holds.pass_on(claims)
            for claim in next_in_line(self._holds.spare(claims)):
                self._claims[claim.workflow_id] = claim.model_copy(update={"state": "holding"})
                self._answer(claim, Answer(ticket=claim.ticket, granted=True))
        audits.cancel()
        await workflow.wait_condition(
            lambda: self._holds.settled and all(answer.done() for answer in self._answers)
        )
        workflow.continue_as_new(self.status())

    @workflow.signal(name=CLAIM_SIGNAL)
    def claim(self, claim: Claim) -> None:
        self._heard_from.add(claim.workflow_id)
        if claim.state == "free":
            self._claims.pop(claim.workflow_id, None)
            self._holds.count_if_forced(claim)
        elif not self._is_granted(claim):  # A run may repeat its claim just as the grant is on its way.
            self._claims[claim.workflow_id] = claim
        self._changed = True

    @workflow.signal(dynamic=True)
    def order(self, name: str, payloads: Sequence[RawValue]) -> None:
        """Takes `hold` and `resume`, for the payload's `group` or else for every group."""
        try:
            signal = decode_operator_signal(name, payloads, for_groups=True)
            if signal.order not in (SignalName.HOLD, SignalName.RESUME):
                raise ValueError("the slot workflow takes only hold and resume")
        except ValueError as error:
            workflow.logger.warning(f"signal refused: {error}")
            return
        self._holds.obey(signal)
        self._changed = True

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> SlotsState:
        return self._state.model_copy(update={"claims": tuple(self._claims.values()), **self._holds.state()})

    def _is_granted(self, claim: Claim) -> bool:
        return self._claims.get(claim.workflow_id) == claim.model_copy(update={"state": "holding"})

    def _is_long(self) -> bool:
        # A long queue gets a longer history, because telling each run what it waits behind would fill a short one.
        return workflow.info().get_current_history_length() > LONGEST_HISTORY + 5 * len(self._claims)

    def _in_state(self, state: str) -> list[Claim]:
        return [claim for claim in self._claims.values() if claim.state == state]

    async def _ask_every_run(self) -> None:
        claims = await self._calls.start(SlotActivities.roll_call, RollCall(workflow_type=TERMINATION))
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
                run = workflow.get_external_workflow_handle(claim.workflow_id, run_id=claim.run_id)
                await run.signal(ANSWER_SIGNAL, answer)
            except FailureError:
                self._drop(claim)

        self._answers = [task for task in self._answers if not task.done()] + [asyncio.create_task(send())]

    def _drop(self, claim: Claim) -> None:
        if (current := self._claims.get(claim.workflow_id)) and current.run_id == claim.run_id:
            del self._claims[claim.workflow_id]
            self._changed = True
