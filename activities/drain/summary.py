"""Turns a drain's plan into the progress that its status shows."""

from collections import Counter
from typing import get_args

from activities.drain.plan import Plan
from activities.model.progress import PodState, Progress

# A report or a result names at most this many pods, and counts the rest.
MOST_PODS_NAMED = 30


def summarize(plan: Plan, dead: bool, notes: tuple[str, ...]) -> Progress:
    waits = sorted(plan.waits, key=lambda wait: get_args(PodState).index(wait.state))
    counts = ", ".join(f"{count} {state}" for state, count in Counter(w.state for w in waits).items())
    budgets = sorted({wait.budget for wait in waits if wait.budget})
    text = f"{len(waits)} pod{'s' * (len(waits) != 1)} to leave ({counts})"
    if budgets:
        text += f", held up by the disruption budget {', '.join(budgets[:5])}"
    if dead:
        text += "; the node's kubelet is dead"
    return Progress(
        waiting_for=text,
        pods=tuple(waits[:MOST_PODS_NAMED]),
        pods_left=len(waits),
        blocked=any(wait.state in ("blocked", "failing", "finishing") for wait in waits),
        patience_runs=plan.patience_runs,
        notes=notes[:MOST_PODS_NAMED],
    )
