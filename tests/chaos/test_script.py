import pytest
from click.testing import CliRunner

from lab.chaos.command import chaos
from lab.chaos.scale import SPOT_WARNING
from lab.chaos.script import KINDS, NEIGHBOURS, write_script


def test_a_seed_always_means_the_same_script_and_another_seed_another():
    assert write_script(1, 100) == write_script(1, 100) != write_script(2, 100)


@pytest.mark.parametrize("terminations", [30, 400, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_two_seeds_have_every_fault_and_each_has_a_reclaim_while_temporal_is_away(seed, terminations):
    script = write_script(seed, terminations)

    assert sum(len(episode.before + episode.during) for episode in script) == terminations
    # A short run has one form of each long outage, and the next seed has the other.
    assert {episode.fault.kind for episode in script + write_script(seed + 1, terminations)} == set(KINDS)
    assert any(
        episode.fault.kind.startswith("temporal-") and episode.fault.seconds > SPOT_WARNING and plan.spot
        for episode in script
        for plan in episode.during
    )


def test_a_run_of_the_default_length_has_every_neighbour_and_hides_one_in_an_outage():
    plans = [plan for episode in write_script(1, 60) for plan in episode.before]

    assert {plan.neighbour for plan in plans} == {None, *NEIGHBOURS}
    assert [plan.neighbour for plan in plans if plan.in_outage] == ["name-taken"]


def test_a_neighbour_can_be_asked_for_without_any_fault():
    [episode] = write_script(1, 3, ["uncordon"])

    assert sorted(plan.neighbour or "" for plan in episode.before) == ["", "", "uncordon"]


def test_a_product_folder_that_is_no_checkout_is_refused_before_the_lab_starts(tmp_path):
    result = CliRunner().invoke(chaos, ["--product", str(tmp_path)])

    assert result.exit_code == 2
    assert "needs a checkout" in result.output and "Starting" not in result.output


def test_too_few_terminations_for_the_faults_is_refused_before_the_lab_starts():
    result = CliRunner().invoke(chaos, ["--terminations", "3"])

    assert result.exit_code == 2
    assert "Raise --terminations" in result.output and "Starting" not in result.output
