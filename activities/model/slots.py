"""What runs and the slot workflow tell each other."""

from typing import Literal

from activities.model.resets import KeptSignal, Memory
from activities.model.values import Instant, Value

CLAIM_SIGNAL = "claim"
CLAIM_QUERY = "claim"
ANSWER_SIGNAL = "slot"


class Claim(Value):
    """A run's whole claim on a slot. Hearing it twice, or hearing only the latest one, does no harm."""

    workflow_id: str
    run_id: str  # This is the id of the first run, which a reset does not change.
    state: Literal["waiting", "holding", "free"]
    ticket: int = 0  # Each new claim has a higher ticket, so that a late grant for an old one is ignored.
    label: str = ""
    group: str | None = None
    limit: int = 32
    group_limit: int | None = None
    urgent: bool = False  # The run is near its ceiling, which overrides a group's hold.
    resumed_at: Instant = 0  # A hold from before then has been lifted for this run.
    forced_at: Instant | None = None
    hold_after_forced: int = 0


class CarriedClaim(Value):
    """A claim that an activity delivers beside its own work, which spares the run a signal and a workflow task."""

    slots_id: str
    claim: Claim


class Answer(Value):
    ticket: int
    run_id: str = ""  # This repeats the claim's, because a later run of the instance uses the same tickets.
    granted: bool = False
    behind: tuple[str, ...] = ()
    limit: str = ""
    repeat: bool = False  # A new slot workflow could not query the run, and asks it to send its claim again.


class GroupHold(Value):
    group: str | None  # None holds every group.
    since: Instant
    reason: str = ""
    automatic: bool = False
    by: str | None = None
    runs: tuple[tuple[str, str], ...] = ()  # The workflow id and run id of each run that was told to hold.


class SlotsState(Value):
    takeover_time: float = 3
    claims: tuple[Claim, ...] | None = None  # This is None on a fresh start, and the runs are then asked.
    holds: tuple[GroupHold, ...] = ()
    forced: dict[str, dict[str, Instant]] = {}  # By group, the runs whose drains were forced, and when.
    heard_before_reset: tuple[KeptSignal, ...] | None = None  # Only the run that follows a reset has this.


class SlotsMemory(Memory):
    state: SlotsState


class RollCall(Value):
    workflow_type: str
    known: tuple[Claim, ...] = ()  # The claims from before a reset. Each stands if its run does not answer.
