"""A run's side of the drain slots: it states what it wants, and keeps the slot workflow informed."""

import asyncio
from typing import Literal

from temporalio import workflow
from temporalio.exceptions import FailureError

from activities.model.progress import Progress
from activities.model.slots import CLAIM_SIGNAL, Answer, Claim
from workflows.instance.clocks import Clocks
from workflows.instance.control import Control
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import in_background, wait_at_most
from workflows.runtime.contract import Step
from workflows.runtime.names import slots_id

# A waiting run repeats its claim, ever less often, in case a new slot workflow's roll call did not list it.
FIRST_REMINDER = 300.0
LONGEST_REMINDER = 900.0
UNUSED_FOR = 15.0


class Slot:
    def __init__(self, journal: Timeline, clocks: Clocks, control: Control) -> None:
        info = workflow.info()
        self.claim = self._told = Claim(workflow_id=info.workflow_id, run_id=info.run_id, state="free")
        self.behind: tuple[str, ...] = ()
        self._limit = ""
        self._journal = journal
        self._clocks = clocks
        self._control = control
        self._telling = self._told_forced = self._asked = False
        self._minder: asyncio.Task[None] | None = None

    @property
    def granted(self) -> bool:
        return self.claim.state == "holding"

    @property
    def is_outdated(self) -> bool:
        return self.claim.state == "waiting" and self.claim.resumed_at != self._control.resumed_at

    @property
    def settled(self) -> bool:
        return self.claim == self._told and not (self._telling or self._asked)

    def request(self) -> None:
        if self.claim.state == "free" or self.is_outdated:
            self._change("waiting")

    def request_early(self) -> None:
        self.request()
        self._minder = in_background(self._free_if_unused())

    async def _free_if_unused(self) -> None:
        """A node that cannot be cordoned must not keep the others waiting."""

        def moved_on() -> bool:
            return self._journal.step not in (Step.FIND_NODE, Step.CORDON)

        await workflow.wait_condition(lambda: self.granted or moved_on())
        if not moved_on() and not await wait_at_most(UNUSED_FOR, moved_on, "until an unused slot goes back"):
            self.free()

    def seize(self) -> None:
        """Urgent work passes the queue, but still counts against the limit."""
        if not self.granted:
            self._change("holding")

    def free(self) -> None:
        if self.claim.state != "free":
            # Told once, or a run that is resumed would count again.
            forced_at = workflow.time() if self._clocks.spent.forced and not self._told_forced else None
            self._told_forced |= forced_at is not None
            self.claim, self.behind = (
                self.claim.model_copy(update={"state": "free", "forced_at": forced_at}),
                (),
            )

    def hear(self, answer: Answer) -> None:
        if answer.repeat:
            self._asked = self.claim.state != "free"
        if answer.repeat or answer.ticket != self.claim.ticket or self.claim.state != "waiting":
            return
        self.behind = answer.behind
        if answer.granted:
            self.claim = self.claim.model_copy(update={"state": "holding"})
            self._told = self.claim
        else:
            self._limit = answer.limit
            self.explain()

    def explain(self) -> None:
        if self.behind and self._journal.step == Step.SLOT:
            text = f"a drain slot (the limit is {self._limit}), behind {', '.join(self.behind)}"
            self._journal.show(Progress(waiting_for=text))

    async def keep_informed(self) -> None:
        """One signal at a time, so that they arrive in order."""
        reminder = FIRST_REMINDER
        while True:
            if self.claim.state == "waiting" and self.settled:
                if await wait_at_most(
                    reminder, lambda: self.claim.state != "waiting" or not self.settled, "until a reminder"
                ):
                    continue
                reminder = min(2 * reminder, LONGEST_REMINDER)
            else:
                await workflow.wait_condition(lambda: not self.settled)
            await self._tell(self.claim)

    async def _tell(self, claim: Claim) -> None:
        self._telling, self._asked = True, False
        try:
            slots = workflow.get_external_workflow_handle(slots_id(workflow.info().task_queue))
            await slots.signal(CLAIM_SIGNAL, claim)
        except FailureError:  # It was terminated. Its successor will call the roll.
            if claim.state == "waiting":
                await workflow.sleep(2, summary="until the slot workflow is back")
                return
        finally:
            self._telling = False
        if (claim.state, self.claim.state, self.claim.ticket) != ("waiting", "holding", claim.ticket):
            self._told = claim  # Unless its grant has overtaken the confirmation that it arrived.

    def _change(self, state: Literal["waiting", "holding"]) -> None:
        policy = self._clocks.policy
        update = {
            "state": state,
            "ticket": self.claim.ticket + 1,
            "label": self._journal.node or self._journal.instance_id,
            "group": self._journal.group,
            "limit": policy.max_drain_concurrency,
            "group_limit": policy.max_group_drain_concurrency,
            "hold_after_forced": policy.hold_after_forced,
            "urgent": self._clocks.near_ceiling,
            "resumed_at": self._control.resumed_at,
        }
        self.claim, self.behind = self.claim.model_copy(update=update), ()
