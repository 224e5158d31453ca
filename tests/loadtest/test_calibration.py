"""Small versions of the measurements in docs/reference/statistics.md."""

import numpy as np
import pytest
from click.testing import CliRunner

from loadtest.calibration.__main__ import main
from loadtest.calibration.cases import COVERAGE, TIES
from loadtest.calibration.measures import coverage, first_winners, record
from policies.core.registry import POLICIES
from policies.simulation.worlds.stochastic import Bernoulli


@pytest.mark.parametrize("policy", ["auto", "thompson", "exp3"])
@pytest.mark.parametrize("world", ["five identical", "slump", "prices"])
def test_intervals_cover_the_truth(world, policy):
    traces = record(COVERAGE[world](2000), POLICIES[policy](), 2000, 60)
    for name, found in coverage(traces).items():
        # A true 95% falls below 51 of 60 about once in 1,400 times.
        assert found.covered >= 0.85, name
        assert found.width < 2000 * np.ptp(traces.reward) * (40 if world == "prices" else 1) / 4


def test_peeking_at_a_tie_names_few_winners():
    traces = record(TIES["two identical, slump"](3000), POLICIES["uniform"](), 3000, 60)
    assert len(first_winners(traces, 100)) <= 3


def test_a_real_gap_is_found():
    traces = record(Bernoulli([0.10, 0.12]), POLICIES["uniform"](), 50_000, 10)
    assert [arm for arm, _ in first_winners(traces, 2500)] == [1] * 10


@pytest.mark.parametrize("command", ["coverage", "ties", "power"])
def test_the_commands_print_a_row_for_each_case(command):
    options = ["--runs", "2", "--rounds", "60", "--policy", "auto"]
    result = CliRunner().invoke(main, [command, *options], catch_exceptions=False)
    cases = {"coverage": len(COVERAGE) - 1, "ties": len(TIES), "power": 1}
    assert result.output.count("| auto |") == cases[command]
