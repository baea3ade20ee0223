"""The signals and queries of a termination or a launch."""

from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue

from activities.model.slots import CLAIM_QUERY, Claim
from workflows.instance.state import RunState
from workflows.runtime.contract import STATUS_QUERY, Status


class Handlers:
    state: RunState

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        # A typed handler would drop a payload of another type unseen, and fail on a missing one.
        self.state.receive(name, payloads)

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> Status:
        return self.state.status()

    @workflow.query(name=CLAIM_QUERY)
    def claim(self) -> Claim:
        return self.state.slot.claim

    def on_cancel(self) -> None:
        self.state.control.cancel()
