"""What a run knows about its instance: whether it is ours, its Node, and the settings that apply to it."""

from activities.model.gates import GateStep
from activities.model.policy import Policy
from activities.model.values import Instant, Value


class NodeRef(Value):
    """Pinned by UID: a later Node of the same name is another machine."""

    name: str
    uid: str

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.name}"


class Identity(Value):
    ours: bool | None
    policy: Policy = Policy()
    group: str | None = None
    node: NodeRef | None = None
    join_by: Instant = 0  # When to stop waiting for a Node.
    gates: tuple[GateStep, ...] = ()
    notifies: bool = False  # A webhook is set.
    is_down: bool = False  # The machine is off already, so there is nothing to drain.
