"""Decides which pods go next and when to force them. The decision is pure, and is taken on every pass of a drain."""

import math
from collections import Counter

from activities.drain.eviction import Refusal, Removal, Why
from activities.kube.pods import Budget, Pod, Tier
from activities.model.progress import PodState, PodWait
from activities.model.values import Value

# This much time is kept free before a deadline, for a stopped pod's volumes to unmount.
UNMOUNT_TIME = 5.0
# A refused eviction is retried at kubectl's interval, or sooner if the pod's budget changes.
REFUSAL_RETRY = 5.0
ERROR_RETRY = 1.0


class Attempt(Value):
    """Describes the latest eviction or deletion that was requested for a pod."""

    age: float = 0  # This counts the seconds since the request was answered.
    force: bool = False
    budget_version: str = ""
    answered: bool = True
    refusal: Refusal | None = None


class Situation(Value):
    pods: tuple[Pod, ...]  # These are the pods that must leave.
    budgets: tuple[Budget, ...] | None = ()  # This is None if the permission to read budgets is missing.
    attempts: dict[str, Attempt] = {}  # The keys are pod UIDs.
    # This maps the UID of each pod that waits for its replacement to the reason.
    surging: dict[str, str] = {}
    evict_last: tuple[str, ...] = ()
    max_grace: float = 900
    patience_left: float = math.inf
    work_left: float = math.inf
    ceiling_left: float = math.inf
    held: bool = False
    may_delete: bool = True

    def budget_of(self, pod: Pod) -> Budget | None:
        return next((budget for budget in self.budgets or () if budget.covers(pod)), None)

    def capped_grace(self, pod: Pod) -> float:
        return min(pod.grace, self.max_grace) if self.max_grace else pod.grace

    def ceiling_requires(self, pod: Pod) -> bool:
        return self.ceiling_left <= self.capped_grace(pod) + UNMOUNT_TIME

    def time_limit_requires(self, pod: Pod) -> bool:
        """Return whether the pod must be evicted now, for the patience and its grace to fit in the time limit."""
        may_be_refused = self.budgets is None or self.budget_of(pod) is not None
        patience = max(0.0, self.patience_left) if may_be_refused else 0.0
        return (
            self.work_left < math.inf and self.work_left <= patience + self.capped_grace(pod) + UNMOUNT_TIME
        )

    def patience_ended_for(self, pod: Pod) -> bool:
        return self.patience_left <= 0 and not self.held and pod.tier(self.evict_last) != Tier.LAST


class Plan(Value):
    removals: tuple[Removal, ...]
    waits: tuple[PodWait, ...]
    patience_runs: bool
    work_runs: bool
    gives_up: bool  # Patience has ended and policy forbids forcing.


def decide(now: Situation) -> Plan:
    tier = min((pod.tier(now.evict_last) for pod in now.pods), default=Tier.ORDINARY)
    asking = Counter(_budget_key(now, pod) for pod in now.pods if _in_flight(now, pod))
    removals, waits, refused, failing = [], [], [], []
    for pod in now.pods:
        attempt = now.attempts.get(pod.uid)
        if pod.terminating or (attempt and attempt.answered and not attempt.refusal):
            waits.append(_wait(pod, "stopping"))
        elif reason_to_wait := _reason_to_wait(now, pod, tier):
            waits.append(_wait(pod, *reason_to_wait))
        else:
            if removal := _next_request(now, pod, attempt, asking):
                removals.append(removal)
            refusal = attempt.refusal if attempt else None
            waits.append(_describe(pod, refusal))
            if refusal and refusal.is_deliberate:
                refused.append(pod)
            elif refusal and refusal.why == Why.ERROR:
                failing.append(pod)
    overridable = [pod for pod in refused if pod.tier(now.evict_last) != Tier.LAST]
    stalled = bool(failing) and not refused
    return Plan(
        removals=tuple(removals),
        waits=tuple(waits),
        patience_runs=bool(overridable) and not now.held,
        work_runs=not (now.held or stalled or (tier == Tier.LAST and bool(refused))),
        gives_up=not now.max_grace
        and any(now.patience_ended_for(pod) for pod in overridable)
        and all(wait.state not in ("stopping", "evicting") for wait in waits),
    )


def _reason_to_wait(now: Situation, pod: Pod, tier: Tier) -> tuple[PodState, str] | None:
    if now.ceiling_requires(pod):
        return None
    if now.held:
        return "queued", "the run is on hold"
    if now.time_limit_requires(pod):
        return None
    if pod.asks_to_finish:
        return "finishing", f"it asks to finish first ({pod.asks_to_finish})"
    if (own := pod.tier(now.evict_last)) > tier:
        return "queued", "we depend on it, so it goes last" if own == Tier.LAST else "it is system-critical"
    if pod.uid in now.surging:
        return "surging", now.surging[pod.uid]
    return None


def _next_request(now: Situation, pod: Pod, last: Attempt | None, asking: Counter[object]) -> Removal | None:
    if last is None:
        return Removal(pod=pod, grace=_grace(now, pod))
    if not last.answered or last.refusal is None:
        return None
    budget = now.budget_of(pod)
    # An unready pod uses up no disruption, so it may be let go by a budget that allows none.
    if budget and last.refusal.why == Why.BUDGET and budget.version != last.budget_version:  # noqa: SIM102
        if not pod.ready or asking[_budget_key(now, pod)] < budget.allowed:
            asking[_budget_key(now, pod)] += 1
            return Removal(pod=pod, grace=_grace(now, pod))
    must_go = now.ceiling_requires(pod) or (now.patience_ended_for(pod) and last.refusal.is_deliberate)
    if must_go and now.max_grace and now.may_delete and not last.force:
        return Removal(pod=pod, force=True, grace=_grace(now, pod))
    if last.age >= (ERROR_RETRY if last.refusal.why == Why.ERROR else REFUSAL_RETRY):
        return Removal(pod=pod, grace=_grace(now, pod))
    return None


def _grace(now: Situation, pod: Pod) -> int | None:
    if not (now.patience_ended_for(pod) or now.ceiling_requires(pod)):
        return None
    # The grace is at least 1 s, because at 0 the Pod object would vanish while its containers may still run.
    return max(1, math.ceil(min(now.capped_grace(pod), now.ceiling_left - UNMOUNT_TIME)))


def _in_flight(now: Situation, pod: Pod) -> bool:
    return pod.uid in now.attempts and not now.attempts[pod.uid].answered


def _budget_key(now: Situation, pod: Pod) -> object:
    budget = now.budget_of(pod)
    return budget and (budget.namespace, budget.name)


def _describe(pod: Pod, refusal: Refusal | None) -> PodWait:
    if refusal is None:
        return _wait(pod, "evicting")
    if not refusal.is_deliberate:
        return _wait(pod, "failing" if refusal.why == Why.ERROR else "stopping", refusal.message)
    reason = refusal.message
    if refusal.why == Why.BUDGET and not pod.ready:
        reason += (
            ". Unhealthy replicas, this one among them, have spent the budget;"
            " unhealthyPodEvictionPolicy: AlwaysAllow on it would let them go"
        )
    return PodWait(name=pod.full_name, state="blocked", reason=reason, budget=refusal.budget)


def _wait(pod: Pod, state: PodState, reason: str = "") -> PodWait:
    return PodWait(name=pod.full_name, state=state, reason=reason)
