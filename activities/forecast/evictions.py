"""Stands in for the API server in a simulation. It answers evictions, and tracks what each budget has left.

A server-side dry run cannot do this. It uses up no disruption, so a budget that allows one would let every pod go.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from activities.drain.eviction import Refusal, Why
from activities.kube.pods import Budget, Pod, parse_budget


class Account(Budget):
    healthy: int = 0
    needed: int = 0
    frees_unhealthy: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


def parse_account(body: Mapping[str, Any]) -> Account:
    status = body.get("status", {})
    return Account(
        **dict(parse_budget(body)),
        healthy=status.get("currentHealthy", 0),
        needed=status.get("desiredHealthy", 0),
        frees_unhealthy=body["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


class Evictions:
    def __init__(
        self, accounts: Sequence[Account], pending: Collection[str], denials: Mapping[str, Refusal]
    ) -> None:
        """Pods in `pending` are exempt from budgets, and admission refuses those in `denials`. Both hold UIDs."""
        self._accounts = {account.full_name: account for account in accounts}
        self._pending = pending
        self._denials = denials
        self._owed: list[str] = []

    @property
    def budgets(self) -> tuple[Account, ...]:
        return tuple(self._accounts.values())

    def covering(self, pod: Pod) -> list[Account]:
        return [account for account in self._accounts.values() if account.covers(pod)]

    def evict(self, pod: Pod) -> Refusal | None:
        accounts = [] if pod.uid in self._pending else self.covering(pod)
        if len(accounts) > 1:
            names = ", ".join(account.name for account in accounts)
            return Refusal(
                why=Why.RULE, message=f"Kubernetes evicts no pod that has several budgets ({names})"
            )
        if pod.uid in self._denials or not accounts:
            return self._denials.get(pod.uid)
        (account,) = accounts
        if not pod.ready and (account.frees_unhealthy or account.healthy >= account.needed > 0):
            return None
        if account.allowed <= 0:
            return Refusal(why=Why.BUDGET, message=_why_not(account), budget=account.full_name)
        self._change(account.full_name, -1)
        if pod.owner:
            self._owed.append(account.full_name)
        return None

    def replace_evicted(self) -> bool:
        """Make the replacements of the pods evicted so far Ready. Return False if there are none."""
        owed, self._owed = self._owed, []
        for name in owed:
            self._change(name, +1)
        return bool(owed)

    def _change(self, name: str, by: int) -> None:
        old = self._accounts[name]
        update = {"allowed": old.allowed + by, "healthy": old.healthy + by, "version": f"{old.version}'"}
        self._accounts[name] = old.model_copy(update=update)


def _why_not(account: Account) -> str:
    if account.never_allows:
        return f"budget {account.name} allows no disruption even with every replica healthy"
    return f"budget {account.name} needs {account.needed} healthy and has {account.healthy}"
