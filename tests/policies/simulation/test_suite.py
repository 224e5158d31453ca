import json

import numpy as np
import pytest
from click.testing import CliRunner

from policies.simulation.comparison import Setup
from policies.simulation.delayed import FeedbackTiming
from policies.simulation.suite.fresh import FRESH
from policies.simulation.suite.scores import FinalRegret, play, ratios
from policies.simulation.suite.trials import FURTHER, MAIN
from policies.stochastic.thompson import Thompson
from service.cli import main

TINY = ["--rounds", "500", "--runs", "2"]


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("name", MAIN | FURTHER | FRESH)
def test_a_world_pays_the_means_that_regret_is_measured_by(name):
    world, rng = (MAIN | FURTHER | FRESH)[name].world, np.random.default_rng(0)
    world.start(2, 40_000, rng)
    conditions = world.conditions(20_000, 20_000, rng)
    means = conditions.means[..., :3]
    if conditions.rewards is None:
        rewards = world.pay(np.broadcast_to(means, (2, 20_000, means.shape[-1])), rng)
    else:
        rewards = conditions.rewards[..., :3]
    assert 0 <= rewards.min() <= rewards.max() <= 1
    # Four standard errors, over about 180 comparisons.
    error = rewards.std(axis=1) / np.sqrt(20_000)
    assert (np.abs(rewards.mean(axis=1) - means[:, 0]) <= 4 * error + 1e-4).all()


def test_overall_is_the_geometric_mean():
    own = {"a": FinalRegret(1, 0, 3), "b": FinalRegret(8, 0, 12)}
    baseline = {"a": FinalRegret(8, 0, 3), "b": FinalRegret(4, 0, 3)}
    assert ratios(own, baseline)["overall"] == pytest.approx((0.5, 2))


@pytest.mark.parametrize("delay", [300, 6000])
def test_with_clicks_only_weighing_the_unanswered_halves_the_regret_of_waiting(delay):
    """The set-up of docs/reference/delayed-feedback.md. The ratio is about a third."""
    reporting, setup = FeedbackTiming(delay, window=30_000), Setup(100_000, 8, learn_every=1000)
    waiting = play(MAIN["clicks"], reporting.waiting_for_the_window(Thompson()), setup)
    weighing = play(MAIN["clicks"], reporting.weighing_unanswered(Thompson()), setup)
    assert weighing.mean < waiting.mean / 2


def test_the_command_plays_every_world_and_draws_them(tmp_path):
    result = simulate("suite", *TINY, "--plot", tmp_path / "suite.svg")
    assert all(name in result.output for name in [*MAIN, "overall"])
    assert (tmp_path / "suite.svg").stat().st_size


def test_the_fresh_worlds_are_played_apart_from_the_others():
    regret = json.loads(simulate("suite", *TINY, "--fresh", "--json").stdout)["regret"]
    assert list(regret["auto"]) == list(FRESH)
    assert not FRESH.keys() & (MAIN | FURTHER).keys()


def test_headline_tests_outside_the_suspect_period_are_played(tmp_path):
    path = tmp_path / "tests.csv"
    rows = "a,100,0,0\na,100,100,0\nb,100,9,1\nb,100,8,1\nb,100,7,1\n"
    path.write_text("test_id,impressions,clicks,suspect_period\n" + rows)
    options = "--upworthy", path, "-w", "upworthy", "-p", "uniform", "--json"
    regret = json.loads(simulate("suite", *TINY, *options).stdout)["regret"]
    assert regret["uniform"]["upworthy"]["mean"] == 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["-w", "tides"], "no world 'tides'"), (["-p", "hedge"], "full feedback")],
)
def test_the_command_names_what_it_refuses(options, cause):
    result = simulate("suite", *TINY, *options)
    assert result.exit_code == 2
    assert cause in result.output


def test_the_silence_command_compares_both_treatments_of_each_application():
    rows = json.loads(simulate("silence", "--rounds", 1000, "--runs", 2, "--json").stdout)
    assert [(row["clicks_only"], row["mean_delay"]) for row in rows] == [
        (True, 3),
        (True, 60),
        (False, 3),
        (False, 60),
    ]
    assert all(row["waiting"]["mean"] > 0 < row["weighing"]["mean"] for row in rows)
