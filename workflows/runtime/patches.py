"""The ids that workflows give to `workflow.patched`. Histories store them, so none is ever renamed.

A workflow asks about a patch only at the moment when it would act differently from version 1. Each patch that a run
records costs it two history events, so an ordinary termination has only `LEAN`.
"""

from enum import StrEnum


class Patch(StrEnum):
    OWN_PASS = "own-pass"  # An event that missed steps it is due gets a pass of its own.
    # A gate that was skipped, or failed with `abandon`, is called in the next pass.
    GATES_AGAIN = "gates-again"
    CALLED_OFF = "called-off"  # A drain by hand that was given up has no say in what becomes of the Node.
    LAST_CALL = "last-call"  # The waits that follow the drain end shortly before the ceiling.
    OWN_GRACE = "own-grace"  # With no cap on grace, the pods' own grace decides when the ceiling is near.
    HOLD_ENDS_NEAR_CEILING = "hold-ends-near-ceiling"
    HOLD_ENDS_WHEN_DOWN = "hold-ends-when-down"
    FORCED_RESULT = "forced-result"  # A run that forced pods says so, even if its instance then went away.
    LATE_GROUP = "late-group"  # A run that started without knowing its group adopts that group's settings.
    CANCEL_KEEPS_DRAINING = "cancel-keeps-draining"
    # Stopping an activity that is already cancelled does not fail the run.
    CANCELLED_TWICE = "cancelled-twice"
    NEAR_MISSES = "near-misses"  # A signal with a misspelt step, duration or key is refused.
    AWAIT_NODE_LIST = "await-node-list"  # A maintenance timer waits for the Nodes before it says `not ours`.
    LAST_LOOK = "last-look"  # A run whose Node has changed since its drain starts a new pass.
    # A failure before the drain does not cost the pods their SIGTERM.
    DRAIN_BEFORE_ABANDON = "drain-before-abandon"
    CLOSURES = "closures"  # A maintenance timer remembers the Health events that were closed.
    # A root volume replacement that is stale, or that a real termination has overtaken, does not keep the Node.
    NO_REBOOT = "no-reboot"
    # A workflow that was reset, to its first task or to a later one, continues as new.
    RESET_AT_START = "reset-at-start"
    RESET = "reset"
    ORDERS_ON_NODE = "orders-on-node"  # A run records a hold, an abort or a skipped drain on its Node.
    LOST_NODE = "lost-node"  # An instance whose Node has vanished still leaves its load balancers.
    STALLS = "stalls"  # The webhook hears of a blocked drain only once no pod has moved for a while.
    NO_DELAYING_RECLAIMS = "no-delaying-reclaims"  # `hold` and `extend` are refused after a Spot notice.
    # A termination tries its first heartbeat and its cordon locally, and its hook's calls carry its claim on a slot.
    LEAN = "lean"
    STALE_CLAIMS = "stale-claims"  # The slot workflow ignores a claim that a newer one has overtaken.
    # A wait with nothing to do goes on in an activity that seldom heartbeats. `LEAN` includes this.
    RESTS = "rests"
