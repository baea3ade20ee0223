"""A run's claim on a drain slot, of which it keeps the slot workflow informed."""

import asyncio
from typing import Literal

from temporalio import workflow
from temporalio.exceptions import FailureError

from activities.model.progress import Progress
from activities.model.slots import CLAIM_SIGNAL, Answer, CarriedClaim, Claim
from workflows.core.clocks import Clocks
from workflows.core.control import Control
from workflows.instance.timeline import Timeline
from workflows.runtime.calls import in_background, wait_at_most
from workflows.runtime.contract import Step
from workflows.runtime.names import slots_id
from workflows.runtime.patches import Patch

# A waiting run repeats its claim, ever less often, in case a new slot workflow has not heard of it.
FIRST_REMINDER = 300.0
LONGEST_REMINDER = 900.0
# A slot that was granted before the cordon goes back if the cordon takes longer than this.
UNUSED_FOR = 15.0


class Slot:
    def __init__(self, journal: Timeline, clocks: Clocks, control: Control) -> None:
        info = workflow.info()
        self.claim = Claim(workflow_id=info.workflow_id, run_id=info.first_execution_run_id, state="free")
        self._told = self.claim
        self.told_forced = False
        self.behind: tuple[str, ...] = ()
        self._limit = ""
        self._timeline = journal
        self._clocks = clocks
        self._control = control
        self._telling = self._asked = False
        self._is_carried = False  # An activity is delivering the claim, or is about to.
        self._reminds = True
        self._watchdog: asyncio.Task[None] | None = None

    @property
    def granted(self) -> bool:
        return self.claim.state == "holding"

    @property
    def is_outdated(self) -> bool:
        return self.claim.state == "waiting" and self.claim.resumed_at != self._control.resumed_at

    @property
    def settled(self) -> bool:
        return self.claim == self._told and not (self._telling or self._asked)

    @property
    def _needs_reminder(self) -> bool:
        return self.claim.state == "waiting" and self.settled and self._reminds

    def request(self) -> None:
        if self.claim.state == "free" or self.is_outdated:
            self._change("waiting")

    def request_early(self) -> None:
        self.request()
        self._watchdog = in_background(self._free_if_unused())

    async def _free_if_unused(self) -> None:
        """A node that cannot be cordoned must not keep the others waiting."""

        def moved_on() -> bool:
            return self._timeline.step not in (Step.FIND_NODE, Step.CORDON)

        await workflow.wait_condition(lambda: self.granted or moved_on())
        if not moved_on() and not await wait_at_most(UNUSED_FOR, moved_on, "until an unused slot goes back"):
            self.free()

    def seize(self) -> None:
        """Takes a slot without waiting in the queue. It still counts against the limit."""
        if not self.granted:
            self._change("holding")

    def free(self) -> None:
        if self.claim.state != "free":
            # Report a forced drain only once, so that a run which is resumed does not count twice.
            forced_at = workflow.time() if self._clocks.spent.forced and not self.told_forced else None
            self.told_forced |= forced_at is not None
            self.claim, self.behind = (
                self.claim.model_copy(update={"state": "free", "forced_at": forced_at}),
                (),
            )

    def keep_for_carrier(self) -> None:
        """Sends no change of the claim until `carried`, because an activity that can deliver it comes next."""
        self._is_carried = True

    def hand_to_carrier(self) -> CarriedClaim | None:
        """Returns the claim for an activity to deliver, if it has changed. `carried` must follow."""
        self._is_carried = self.claim != self._told and not self._telling
        slots = slots_id(workflow.info().task_queue)
        return CarriedClaim(slots_id=slots, claim=self.claim) if self._is_carried else None

    def carried(self, delivered: CarriedClaim | None) -> None:
        """A claim that was not delivered now goes by signal."""
        self._is_carried = False
        if delivered:
            self._record_told(delivered.claim)
            self._reminds = self.claim.state != "waiting"

    def start_reminders(self) -> None:
        """Most runs have their slot before their second heartbeat, so a carried claim needs no timer until then."""
        self._reminds = True

    def renew(self, before: Claim | None) -> None:
        """After a reset, the slot workflow may know any earlier claim. A new one keeps its place in the queue."""
        if before and not before.ticket:
            return
        # This ticket is above every earlier one, even if those are unknown.
        self.claim = self.claim.model_copy(update={"ticket": int(workflow.time() * 1000)})
        if before and before.state != "free":
            self.request()

    def hear(self, answer: Answer) -> None:
        if answer.run_id not in ("", self.claim.run_id):
            return
        if answer.repeat:
            self._asked = self.claim.state != "free"
        if answer.granted and self.claim.state == "free" and workflow.patched(Patch.LEAN):
            # A claim that an activity carried can arrive late, or outlive the workflow task that made it.
            self.claim = self.claim.model_copy(update={"ticket": max(self.claim.ticket, answer.ticket)})
            self._asked = True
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
        if self.behind and self._timeline.step == Step.SLOT:
            text = f"a drain slot (the limit is {self._limit}), behind {', '.join(self.behind)}"
            self._timeline.show(Progress(waiting_for=text))

    async def keep_informed(self) -> None:
        """Sends each change of the claim. It sends one signal at a time, so that they arrive in order."""
        reminder = FIRST_REMINDER
        while True:
            if self._needs_reminder:
                if await wait_at_most(
                    reminder, lambda: self.claim.state != "waiting" or not self.settled, "until a reminder"
                ):
                    continue
                reminder = min(2 * reminder, LONGEST_REMINDER)
            else:
                await workflow.wait_condition(
                    lambda: not self._is_carried and (self._needs_reminder or not self.settled)
                )
                if self._needs_reminder and workflow.patched(Patch.LEAN):
                    continue
            await self._tell(self.claim)

    async def _tell(self, claim: Claim) -> None:
        self._telling, self._asked = True, False
        try:
            slots = workflow.get_external_workflow_handle(slots_id(workflow.info().task_queue))
            await slots.signal(CLAIM_SIGNAL, claim)
        except FailureError:
            # The slot workflow was terminated. Its successor asks every run for its claim.
            if claim.state == "waiting":
                await workflow.sleep(2, summary="until the slot workflow is back")
                return
        finally:
            self._telling = False
        self._record_told(claim)

    def _record_told(self, claim: Claim) -> None:
        # The grant can overtake the confirmation of the signal that asked for it. `hear` has then recorded it.
        if (claim.state, self.claim.state, self.claim.ticket) != ("waiting", "holding", claim.ticket):
            self._told = claim

    def _change(self, state: Literal["waiting", "holding"]) -> None:
        policy = self._clocks.policy
        update = {
            "state": state,
            "ticket": self.claim.ticket + 1,
            "label": self._timeline.node or self._timeline.instance_id,
            "group": self._timeline.group,
            "limit": policy.max_drain_concurrency,
            "group_limit": policy.max_group_drain_concurrency,
            "hold_after_forced": policy.hold_after_forced,
            "urgent": self._clocks.near_ceiling,
            "resumed_at": self._control.resumed_at,
        }
        self.claim, self.behind = self.claim.model_copy(update=update), ()
