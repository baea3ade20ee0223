"""What a chaos run tells its user, as a table or as JSON."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lab.chaos.checker import Violation
from lab.chaos.evidence import LAUNCH_HOOK, OUR_HOOKS, SURGE_LABEL, Evidence
from lab.chaos.takeovers import GOALS

MOST_VIOLATIONS_SHOWN = 30


@dataclass
class Report:
    seed: int
    seconds: float
    terminations: int
    results: dict[str, int]  # As the runs gave them. The checker does not look at these.
    faults: dict[str, int]
    exercised: dict[str, int]
    violations: list[Violation]
    logs: str | None = None
    takeovers: dict[str, dict[str, float]] = field(default_factory=dict)

    def add_takeovers(self, times: dict[str, list[float]]) -> None:
        for name, seconds in times.items():
            figures = {"median": statistics.median(seconds), "max": max(seconds)}
            rounded = {key: round(value, 2) for key, value in figures.items()}
            self.takeovers[name] = {"count": len(seconds), **rounded, "goal": GOALS[name]}


def count_faults(seen: Evidence) -> dict[str, int]:
    counts = Counter(fault.kind for fault in seen.disturbances)
    outages = [fault for fault in seen.disturbances if fault.kind.startswith("temporal-")]
    for warned in filter(None, (machine.warned for machine in seen.machines)):
        is_away = any(outage.began <= warned <= outage.ended for outage in outages)
        counts["spot-notice-without-temporal" if is_away else "spot-notice"] += 1
    return dict(sorted(counts.items()))


def count_exercised(seen: Evidence) -> dict[str, int]:
    """How much there was to judge: a promise that nothing tried is kept too easily."""
    hooks = [action.hook_name for machine in seen.machines for action in machine.actions]
    moved = [pod for pod in seen.pods if pod.deleted and pod.labels.get("app", "").startswith(SURGE_LABEL)]
    return {
        "launches": hooks.count(LAUNCH_HOOK),
        "foreign hooks": sum(name not in OUR_HOOKS for name in hooks),
        "pods evicted": sum(pod.evicted for pod in seen.pods),
        "budgets overridden": sum(removal.forced and removal.status < 300 for removal in seen.removals),
        "only replicas moved": len(moved),
        "volumes detached": sum(len(machine.volumes) for machine in seen.machines),
        "deregistrations": sum(call.action == "DeregisterTargets" and not call.error for call in seen.calls),
    }


def show(console: Console, report: Report) -> None:
    table = Table("", "", "Count", title=f"Seed {report.seed}, {report.seconds:.0f} s")
    table.columns[2].justify = "right"
    sections = {
        "Terminations": {"": report.terminations},
        "Results": report.results,
        "Faults": report.faults,
        "Exercised": report.exercised,
        "Violations": Counter(violation.kind for violation in report.violations) or {"": 0},
    }
    for title, counts in sections.items():
        for index, (name, count) in enumerate(counts.items()):
            table.add_row("" if index else title, name, str(count), end_section=index == len(counts) - 1)
    console.print(table)
    if report.takeovers:
        console.print(_takeovers(report))
    for violation in report.violations[:MOST_VIOLATIONS_SHOWN]:
        console.print(Text.assemble((violation.kind, "red"), f": {violation.subject}: {violation.detail}"))
    if report.logs:
        console.print(
            f"The workers' logs and the evidence are in {report.logs}", soft_wrap=True, markup=False
        )


def _takeovers(report: Report) -> Table:
    table = Table("Signal", "Count", "Median", "Max", "Goal", title="Seconds until evictions went on")
    for name, row in report.takeovers.items():
        worst = Text(f"{row['max']:.1f}", "green" if row["max"] <= row["goal"] else "yellow")
        table.add_row(name, str(row["count"]), f"{row['median']:.1f}", worst, str(row["goal"]))
    return table
