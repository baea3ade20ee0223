"""A wait's time is taken from a clock that the whole worker shares, and that advances in jumps."""

import pytest

from activities.model.progress import Limits, Spent, Stopwatch


class Clocks:
    def __init__(self):
        self.real = self.shared = 100.0
        limits = Limits(patience=900, dead_kubelet=90, work=3600)
        self.watch = Stopwatch(limits, Spent(), lambda: self.shared, lambda: self.real)

    def run(self, real, shared, **running):
        self.real += real
        self.shared += shared
        self.watch.charge(**running)
        return self.watch.spent


@pytest.mark.parametrize("name", ["patience", "dead_kubelet", "work", "step"])
def test_the_part_of_a_span_before_the_wait_began_is_not_charged(name):
    assert getattr(Clocks().run(real=0.25, shared=4, **{name: True}), name) == 0.25


def test_the_part_of_a_span_before_a_budget_refused_spends_no_patience():
    clocks = Clocks()
    clocks.run(real=0.75, shared=0, work=True, patience=False)

    spent = clocks.run(real=0.25, shared=1, work=True, patience=True)

    assert (spent.work, spent.patience) == (1, 0.25)


def test_readings_out_of_step_with_the_spans_lose_no_time():
    clocks = Clocks()
    for real, shared in [(1.25, 1), (0.5, 0), (0.25, 1), (1.5, 1), (0.5, 1)]:
        spent = clocks.run(real, shared, patience=True)

    assert spent.patience == 4


def test_an_outage_is_not_charged_when_it_ends():
    clocks = Clocks()
    clocks.run(real=600, shared=0, patience=True)

    assert clocks.run(real=1, shared=1, patience=True).patience == 1
