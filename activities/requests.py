"""What the termination's activities take and return."""

from activities.aws.deregistration import Membership
from activities.aws.hooks import HookResult
from activities.kube.nodes import NodeRef
from activities.notices import Notice
from activities.policy import Policy
from activities.progress import Limits, Spent, Waited
from activities.values import Instant, Value


class Subject(Value):
    instance_id: str
    node: NodeRef | None = None
    notices: tuple[Notice, ...] = ()


class NodeSearch(Subject):
    join_by: Instant


class HookCall(Subject):
    notice: Notice
    first: bool = False
    result: HookResult = "CONTINUE"


class NodeRemoval(Subject):
    node: NodeRef
    keep: bool = False


class Work(Subject):
    """A step that runs against the clocks."""

    node: NodeRef
    policy: Policy
    limits: Limits
    spent: Spent
    since: Instant = 0  # When the termination began. Any later reading of the load balancers will do.
    turn: int = 0  # Echoed in its checkpoints.
    urgent: bool = False
    memberships: tuple[Membership, ...] = ()


class Deregistered(Waited):
    memberships: tuple[Membership, ...] = ()


class Drained(Waited):
    has_volumes: bool = False
