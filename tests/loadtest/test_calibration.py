"""Small versions of the measurements in docs/reference/statistics.md."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from loadtest.calibration import catalogue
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


@pytest.mark.parametrize("holdout", [0.0, 0.1])
@pytest.mark.parametrize("name", [name for name in catalogue.CASES if name != "100 days"])
def test_a_catalogues_lift_covers_the_truth(name, holdout):
    case = catalogue.CASES[name]
    found = catalogue.coverage(replace(case, decisions=min(case.decisions, 6000)), holdout, 60, 0)
    assert found.runs > 50
    assert found.covered >= 0.85


@pytest.mark.parametrize("name", ["regulars", "30 days"])
def test_a_holdout_that_ignored_units_would_not_cover(name):
    assert catalogue.coverage(catalogue.CASES[name], 0.1, 40, 0, by_unit=False).covered < 0.75


@pytest.mark.parametrize("holdout", [0.0, 0.1])
def test_pending_orders_do_not_bias_a_catalogues_lift(holdout):
    case = catalogue.Case(decisions=10_000, rate=30, keenness=0.0, pending=0.7)
    found = catalogue.coverage(case, holdout, 60, 0)
    # The width is about four standard errors of one run, and so thirty of the mean of 60.
    assert abs(found.estimate - found.truth) < found.width / 10 < found.truth / 2


def test_the_catalogue_command_prints_a_row_for_each_case():
    result = CliRunner().invoke(main, ["catalogue", "--runs", "2"], catch_exceptions=False)
    assert [line.split(" | ")[0][2:] for line in result.output.splitlines()[2:]] == [
        *catalogue.CASES
    ]
