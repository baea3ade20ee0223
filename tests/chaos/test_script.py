import pytest
from click.testing import CliRunner

from lab.chaos.command import chaos
from lab.chaos.scale import SPOT_WARNING
from lab.chaos.script import KINDS, write_script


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


def test_too_few_terminations_for_the_faults_is_refused_before_the_lab_starts():
    result = CliRunner().invoke(chaos, ["--terminations", "3"])

    assert result.exit_code == 2
    assert "Raise --terminations" in result.output and "Starting" not in result.output
