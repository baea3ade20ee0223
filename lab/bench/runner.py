"""Runs a case's trials on one lab, for the product and for the baseline in turn."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab.bench.results import Details, Figure, Goal, Report
from lab.bench.sides import SIDES
from lab.bench.trial import Trial
from lab.lab import Lab

Play = Callable[[Trial], dict[str, float]]


class Samples(defaultdict[tuple[str, str], list[float]]):
    """The measurements of a case, kept by side and by the figure's name."""

    def figure(self, name: str, unit: str, goal: Goal, floor: float | None = None) -> Figure:
        return Figure(name, unit, goal, self["ours", name], self["baseline", name], floor)


@dataclass
class Runner:
    lab: Lab
    report: Report
    runs: int
    with_baseline: bool
    idle_seconds: float
    blocked_seconds: float
    keep: Path | None
    say: Callable[[str], None]

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.report.scale))

    def compare(self, case: str, play: Play) -> Samples:
        """The sides take turns, so that a drift in the machine's speed falls on both."""
        sides = list(SIDES) if self.with_baseline else ["ours"]
        return self._play(case, play, [(side, run + 1) for run in range(self.runs) for side in sides])

    def repeat(self, case: str, play: Play) -> Samples:
        return self._play(case, play, [("ours", run + 1) for run in range(self.runs)])

    def once(self, case: str, play: Play) -> Samples:
        return self._play(case, play, [("ours", 1)])

    def _play(self, case: str, play: Play, turns: list[tuple[str, int]]) -> Samples:
        samples = Samples(list)
        for side, run in turns:
            for name, value in self._trial(Details(case, side, run), play).items():
                samples[side, name].append(value)
        return samples

    def _trial(self, details: Details, play: Play) -> dict[str, float]:
        name = f"{details.case}-{details.side}-{details.run}"
        self.say(f"{name}: setting up")
        with SIDES[details.side](self.lab) as side:
            trial = Trial(side, details, lambda text: self.say(f"{name}: {text}"))
            try:
                values = play(trial)
            finally:
                if self.keep:
                    trial.keep(self.keep / name)
            self.report.trials.append(details)
            self.say(f"{name}: " + ", ".join(f"{figure} {value:.4g}" for figure, value in values.items()))
            for worker in trial.workers:
                worker.kill()  # Stop the workers first, so that they do not react while the stage is cleared.
            trial.stage.clear()
        return values
