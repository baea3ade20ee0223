"""Notes when each disruption budget last let a pod go, on whichever node and at whoever's request."""

import time
from collections.abc import Mapping
from typing import Any

MOST_BUDGETS = 2000

BudgetKey = tuple[str, str]


class Disruptions:
    def __init__(self) -> None:
        self.latest: dict[BudgetKey, float] = {}  # This maps a namespace and a name to a monotonic time.
        self._listed: dict[BudgetKey, frozenset[tuple[str, str]]] = {}

    def observe(self, budget: Mapping[str, Any]) -> None:
        key = budget["metadata"]["namespace"], budget["metadata"]["name"]
        # An entry includes its time, because a StatefulSet's pod comes back under the same name.
        listed = frozenset((budget.get("status", {}).get("disruptedPods") or {}).items())
        if listed - self._listed.get(key, frozenset()):
            self.latest.pop(key, None)
            self.latest[key] = time.monotonic()
        if key in self.latest:
            self._listed[key] = listed
        if len(self.latest) > MOST_BUDGETS:
            oldest = next(iter(self.latest))
            del self.latest[oldest], self._listed[oldest]
