"""A run's three clocks: patience, the time limit, and AWS's ceiling.

The first two are counted inside the waiting activities, where an outage can stop them. Here are their limits.
"""

from collections.abc import Callable

from temporalio import workflow

from activities.model.policy import Policy
from activities.model.progress import Limits, Spent
from workflows.instance.heartbeats import Notices
from workflows.runtime.calls import wait_at_most

# The answer has to reach AWS before the ceiling does.
ANSWER_TIME = 1.0


class Clocks:
    def __init__(self, notices: Notices, time_limit: Callable[[Policy], float]) -> None:
        self.policy = Policy()
        self._time_limit = time_limit
        self.spent = Spent()
        self.spent_as_of = 0.0
        self._notices = notices
        self._extension = 0.0
        self._patience_change = 0.0
        self._patience_ended = False

    @property
    def patience(self) -> float:
        return 0 if self._patience_ended else self.policy.patience + self._patience_change

    @property
    def near_ceiling(self) -> bool:
        """From here on nothing may delay the drain: not the queue for a slot, and not a hold."""
        is_reclaimed = any(notice.reclaims for notice in self._notices.open)
        return is_reclaimed or any(moment <= workflow.time() for moment in self._moments()[:1])

    @property
    def at_ceiling(self) -> bool:
        return any(moment <= workflow.time() for moment in self._moments()[1:])

    def limits(self, *, held: bool) -> Limits:
        dead_kubelet = self.policy.drain_retries * self.policy.drain_timeout_unknown + self._extension
        return Limits(
            patience=self.patience,
            dead_kubelet=0 if self._patience_ended else dead_kubelet,
            work=self._time_limit(self.policy) + self._extension,
            ceiling=self._notices.ceiling,
            may_force=not self._notices.only_recommended,
            held=held,
        )

    def extend(self, seconds: float) -> None:
        self._patience_change = max(self.patience, self.spent.patience) + seconds - self.policy.patience
        self._patience_ended = False
        self._extension += seconds

    def end_patience(self) -> None:
        self._patience_ended = True

    def record(self, spent: Spent, as_of: float) -> None:
        self.spent, self.spent_as_of = spent, as_of

    async def keep_time(self) -> None:
        """Wakes the run when the ceiling comes near and when it arrives."""
        while True:
            await self._wait_for_next(self._moments())

    async def _wait_for_next(self, moments: list[float]) -> None:
        def moved() -> bool:
            return self._moments() != moments

        if coming := [moment for moment in moments if moment > workflow.time()]:
            await wait_at_most(coming[0] - workflow.time() + 0.01, moved, "until AWS's deadline comes near")
        else:
            await workflow.wait_condition(moved)

    def _moments(self) -> list[float]:
        if (ceiling := self._notices.ceiling) is None:
            return []
        return [ceiling - self.policy.ceiling_lead, ceiling - ANSWER_TIME]
