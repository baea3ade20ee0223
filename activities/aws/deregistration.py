"""Takes one instance out of its load balancers, and waits until they have let it go."""

import asyncio
import time
from collections.abc import Callable, Iterable

import structlog

from activities.aws.balancers import Balancer, Balancers, Target
from activities.policy import Policy
from activities.progress import Progress, Stopwatch, Waited
from activities.values import Instant, Value

log = structlog.get_logger()

POLL_INTERVAL = 2.0
LONGEST_POLL_INTERVAL = 30.0
# Whether another target is healthy must be known from a recent reading, unlike whether we are a member.
HEALTH_AGE = 15.0


class Membership(Value):
    balancer: Balancer
    ports: tuple[int, ...] = ()
    left_at: Instant | None = None  # None if someone else deregistered it, at a time that we do not know.


def is_last_healthy(instance_id: str, targets: Iterable[Target], is_doomed: Callable[[str], bool]) -> bool:
    healthy = {target.instance_id for target in targets if target.healthy}
    return instance_id in healthy and all(is_doomed(other) for other in healthy - {instance_id})


class Deregistration:
    def __init__(self, balancers: Balancers, instance_id: str, stopwatch: Stopwatch) -> None:
        self._balancers = balancers
        self._instance_id = instance_id
        self._stopwatch = stopwatch

    async def discover(self, policy: Policy, since: float) -> list[Balancer]:
        candidates = await self._balancers.candidates(self._instance_id, policy, since)
        self._stopwatch.progress = Progress(waiting_for=f"a search of {len(candidates)} load balancers")
        return [balancer for balancer in candidates if await self._own_targets(balancer, since)]

    async def spare_last_targets(
        self, found: list[Balancer], limit: float, is_doomed: Callable[[str], bool]
    ) -> str:
        """Wait for another healthy target wherever we are the last. Returns a note if none came."""
        watch, since, began = self._stopwatch, time.time() - HEALTH_AGE, time.time()
        watch.charge()  # The search may have been slowed by throttling, which is no reason to time out.
        for balancer in found if limit > 0 else ():
            while is_last_healthy(
                self._instance_id, await self._balancers.targets(balancer, since), is_doomed
            ):
                if watch.spent.last_target >= limit:
                    return f"no other healthy target appeared in {balancer.name} in time"
                text = f"another healthy target in {balancer.name}, which has none that will stay"
                watch.progress = Progress(waiting_for=text, blocked=True)
                since = time.time()
                await asyncio.sleep(min(_poll_interval(since - began), limit - watch.spent.last_target + 0.5))
                watch.charge(work=True, last_target=True)
        return ""

    async def leave(self, found: list[Balancer], since: float) -> tuple[Membership, ...]:
        memberships = []
        for balancer in found:
            targets = await self._own_targets(balancer, since)
            if in_use := [target for target in targets if not target.draining]:
                await self._balancers.deregister(balancer, in_use)
                log.info("deregistered", balancer=balancer.name)
            ports = tuple(target.port for target in targets if target.port)
            memberships.append(
                Membership(balancer=balancer, ports=ports, left_at=time.time() if in_use else None)
            )
        return tuple(memberships)

    async def wait_until_drained(self, memberships: tuple[Membership, ...]) -> Waited:
        # One balancer at a time: all must be done, so asking the others meanwhile would only use up calls.
        for membership in memberships:
            names = ", ".join(item.balancer.name for item in memberships[memberships.index(membership) :][:5])
            self._stopwatch.progress = Progress(waiting_for=f"connections to drain from {names}")
            if not await self._drained(membership):
                return self._stopwatch.ended("timed out", "--max-time-to-process ran out")
        return self._stopwatch.ended("done")

    async def _drained(self, membership: Membership) -> bool:
        balancer, due = membership.balancer, time.time()
        if membership.left_at:
            due = membership.left_at + await self._balancers.draining_time(balancer)
        # A reading now and then before it is due shows a group that was deleted meanwhile.
        ask_at = min(due, time.time() + 4 * LONGEST_POLL_INTERVAL)
        while await self._sleep_until(ask_at):
            targets = await self._own_targets(balancer, ask_at)
            if not targets:
                return True
            if in_use := [target for target in targets if not target.draining]:  # A controller put it back.
                await self._balancers.deregister(balancer, in_use)
            now = time.time()
            ask_at = (
                min(due, now + 4 * LONGEST_POLL_INTERVAL) if now < due else now + _poll_interval(now - due)
            )
        return False

    async def _sleep_until(self, instant: float) -> bool:
        """False if the time limit comes first. Only this counts against it; waiting for AWS does not."""
        self._stopwatch.charge()
        while (left := instant - time.time()) > 0:
            if self._stopwatch.work_left <= 0:
                return False
            await asyncio.sleep(min(left, 1))
            self._stopwatch.charge(work=True)
        return True

    async def _own_targets(self, balancer: Balancer, since: float) -> list[Target]:
        targets = await self._balancers.targets(balancer, since)
        return [target for target in targets if target.instance_id == self._instance_id]


def _poll_interval(waited: float) -> float:
    return min(LONGEST_POLL_INTERVAL, max(POLL_INTERVAL, waited / 5))
