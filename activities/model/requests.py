"""What the activities of a termination or a launch take and return."""

from activities.model.balancers import Membership
from activities.model.events import InstanceEvent
from activities.model.gates import GateStep
from activities.model.identity import NodeRef
from activities.model.policy import Policy
from activities.model.progress import Limits, Spent, Waited
from activities.model.values import Instant, Value


class InstanceRef(Value):
    instance_id: str
    node: NodeRef | None = None
    notices: tuple[InstanceEvent, ...] = ()


class NodeSearch(InstanceRef):
    join_by: Instant


class HookCall(InstanceRef):
    notice: InstanceEvent
    first: bool = False


class Cordoning(InstanceRef):
    policy: Policy | None = None  # Version 1 sends neither this nor the ceiling.
    ceiling: Instant | None = None


class NodeRemoval(InstanceRef):
    node: NodeRef
    keep: bool = False
    returns_after: Instant | None = None
    policy: Policy | None = None  # Version 1 leaves it out.


class Timed(InstanceRef):
    """A step that runs against the clocks. `Waits` fills in the limits, what is spent, and the turn."""

    policy: Policy
    group: str | None = None
    since: Instant = 0  # When the pass began. A reading from AWS that is newer than this can be reused.
    limits: Limits = Limits(patience=0, dead_kubelet=0, work=0)
    spent: Spent = Spent()
    turn: int = 0  # The activity repeats this in its checkpoints, so that the run can ignore late ones.


class Work(Timed):
    node: NodeRef
    urgent: bool = False
    memberships: tuple[Membership, ...] = ()


class GateCall(Timed):
    gate: GateStep
    key: str
    give_up_at: Instant | None = (
        None  # This is set near a ceiling. Unlike the timeout, no outage puts it off.
    )


class Deregistered(Waited):
    memberships: tuple[Membership, ...] = ()


class Drained(Waited):
    has_volumes: bool = False


class Joined(Waited):
    node: NodeRef | None = None
    was_drained: bool = False  # The Node still has our cordon from before the instance was stopped.
