"""The fitter and the ablation of `auto`, at sizes that take moments."""

from itertools import islice

import numpy as np
import pytest
from click.testing import CliRunner

from loadtest.tuning.__main__ import main
from loadtest.tuning.ablation import STEPS, turned_off
from loadtest.tuning.paired import SameLuck, change, play
from loadtest.tuning.search import current_values, search
from policies.simulation.comparison import Setup
from policies.simulation.suite.trials import MAIN

TINY = ["--rounds", "400", "--learn-every", "200", "--runs", "2"]


def run(*arguments):
    return CliRunner().invoke(main, [*arguments, *TINY], catch_exceptions=False).output


def test_the_nth_pull_of_an_arm_pays_the_same_in_any_order():
    def rewards_by_arm(arms):
        world, rng = SameLuck(MAIN["clicks"].world), np.random.default_rng(0)
        world.start(1, len(arms), rng)
        paid = []
        for batch in np.split(arms[None], 4, axis=1):
            world.observe(batch)
            paid.extend(world.pay(np.full(batch.shape, 0.5), rng)[0])
        return np.array(paid)[arms.argsort(kind="stable")]

    arms = np.arange(1000) % 10
    rewards = rewards_by_arm(arms)
    np.testing.assert_array_equal(rewards, rewards_by_arm(np.sort(arms)))
    assert rewards.mean() == pytest.approx(0.5, abs=0.05)  # Three standard errors.


def test_a_change_is_a_geometric_mean_in_which_a_world_left_out_is_unchanged():
    before = {"a": np.array([1.0, 1.0]), "b": np.array([5.0, 6.0])}
    found = change(before, {"a": np.array([2.0, 6.0])}, ["a", "b"])
    assert (found.mean, found.error) == pytest.approx((1.0, 0.25))


def test_the_search_nears_the_best_values_though_each_seed_shifts_the_loss():
    def loss(values, seed):
        return np.log(values["a"] / 3) ** 2 + np.log(values["b"] / -0.5) ** 2 + seed % 100

    *_, found = islice(search({"a": 1.0, "b": -1.0}, loss, 8, np.random.default_rng(0)), 20)
    assert found == pytest.approx({"a": 3, "b": -0.5}, rel=0.3)


def test_fit_prints_every_constant_with_a_score_and_leaves_them_as_they_were():
    start = current_values()
    *lines, score = run(
        "fit", "--generations", "1", "--pairs", "1", "--held-out-runs", "2"
    ).splitlines()
    found = {line.split()[0]: float(line.split()[2]) for line in lines}
    assert found.keys() == start.keys()
    assert found != pytest.approx(start, rel=0.01)
    assert score.startswith("Regret on the held-out seed: ")
    assert current_values() == start


def test_every_step_can_be_turned_off_and_is_restored():
    def regrets():
        trials = {name: MAIN[name] for name in ("revenue", "demand")}
        return np.concatenate(list(play(trials, Setup(1500, 2, learn_every=500)).values()))

    usual = regrets()
    with turned_off(STEPS):
        assert np.isfinite(without := regrets()).all()
    assert (without != usual).all()
    np.testing.assert_array_equal(regrets(), usual)


def test_ablate_finds_that_the_demand_curve_matters_only_with_prices():
    row = run("ablate", "demand").splitlines()[-1].split(" | ")
    assert row[0] == "| demand"
    assert not row[1].startswith("+0.0%")
    assert row[3].split("`")[1] in {"demand", "orders", "stepped-demand"}


def test_a_constant_of_pricing_is_measured_against_its_present_value(monkeypatch):
    monkeypatch.setattr("policies.simulation.catalogue.traffic.ROUNDS", 8)
    arguments = (
        "catalogue exploration --world anchored --products 30 --shops 2 --factor 1 --factor 9"
    )
    *_, same, bolder = CliRunner().invoke(main, arguments.split()).output.splitlines()
    assert same.endswith("| +0.00 ± 0.00 |")
    assert float(bolder.split("|")[2].split()[0]) < -1
