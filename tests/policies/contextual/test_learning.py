"""What the default earns in worlds with context. Seeds are fixed; each bound says what it is."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from loadtest.comparison import Setup
from loadtest.contextual import Blind, regrets
from loadtest.players import playing
from loadtest.simulator import simulate
from loadtest.worlds import visitors
from loadtest.worlds.labelled import Labelled
from policies.auto import Auto
from policies.problem import Contexts, Problem
from policies.thompson import Thompson

TOLD, BLIND = playing(Auto()), partial(Blind, Auto())


def regret(world, rounds, learn_every, player=TOLD, runs=1, **more):
    return regrets(world, player, Setup(rounds, runs, learn_every=learn_every, **more)).mean()


def test_two_kinds_of_user_with_rare_clicks_earn_over_3_9_percent():
    assert 0.04 - regret(visitors.TwoKinds(), 1_000_000, 5000) / 1_000_000 > 0.039


def test_one_useful_feature_is_found_among_idle_ones():
    # Ignoring the context loses 0.5% of decisions: 500.
    assert regret(visitors.TwoKinds(idle=8), 100_000, 2000, runs=3) < 250


def test_with_irrelevant_context_it_beats_thompson_that_ignores_it():
    # Runs differ by about half their mean, so six leave 20% of noise.
    players = TOLD, partial(Blind, Thompson())
    told, plain = (regret(visitors.Irrelevant(), 50_000, 1000, p, runs=6) for p in players)
    assert told < plain


class Newcomer(visitors.Visitors):
    """The last arm is offered only in the second half."""

    def __init__(self, rates, **described):
        self.problem, self.rates = Problem(len(rates), **described), np.array(rates)

    def means(self, visitors, played):
        return np.tile(self.rates, (len(visitors.numbers), 1))

    def scene(self, played, turns, rng):
        eligible = np.ones((1, 1, len(self.rates)), bool)
        eligible[..., -1] = 2 * played >= self._rounds
        return replace(super().scene(played, turns, rng), eligible=eligible)


LADDER = np.append(np.arange(8.0), 0)
NEWCOMERS = {
    "features like the worst arm's": Newcomer(
        [*(0.01 + 0.005 * LADDER[:-1]), 0.09], features=LADDER[:, None]
    ),
    "the same at high rates": Newcomer(
        [*(0.1 + 0.07 * LADDER[:-1]), 0.7], features=LADDER[:, None]
    ),
    "one star among poor arms": Newcomer([0.3, *[0.05] * 18, 0.4], categories=(2,)),
}


@pytest.mark.parametrize("name", NEWCOMERS)
def test_a_late_arm_that_is_best_wins_however_poor_it_was_expected_to_be(name):
    # Of its 20,000 chances, a starved arm gets none and a tried one nearly all.
    for seed in range(3):
        result = simulate(NEWCOMERS[name], TOLD, 40_000, seed=seed, learn_every=500)
        assert result.pulls[0, -1] > 0.7 * 20_000


def test_a_late_arm_that_is_as_poor_as_expected_gets_only_a_trial():
    world = Newcomer(0.01 + 0.005 * LADDER, features=LADDER[:, None])
    # 100 pulls of the leader would give 4.5 clicks, and 1,000 leave no doubt.
    assert 50 < simulate(world, TOLD, 40_000, learn_every=250).pulls[0, -1] < 1000


def test_arm_features_at_least_halve_the_regret_in_a_catalogue():
    told, blind = (regret(visitors.Catalogue(), 30_000, 500, p, runs=2) for p in (TOLD, BLIND))
    assert told < blind / 2


def test_it_recovers_when_tastes_swap():
    # Keeping the old choices after the swap loses 4,000.
    assert regret(visitors.TwoKinds(0.5, 0.3, swaps=True), 40_000, 200) < 1000


def test_a_short_half_life_follows_a_swap_too():
    forgetful = playing(Auto(half_life=500))
    assert regret(visitors.TwoKinds(0.5, 0.3, swaps=True), 40_000, 200, forgetful) < 1000


def bands():
    """Three labels set by bands of a skewed number, and overruled by one text in twelve."""
    rng = np.random.default_rng(0)
    hidden, city = rng.normal(size=(3000, 2)), rng.integers(12, size=(3000, 1))
    labels = np.where(city[:, 0] == 0, 2, np.abs(hidden[:, 0]) < 0.7)
    contexts = Contexts(np.exp(3 * hidden) * [1e9, 1e-9], city * 104_729)
    return Labelled(Problem(3, numbers=2, categories=(None,)), contexts, labels, {})


@pytest.mark.parametrize("full_feedback", [False, True])
def test_it_learns_bands_of_a_skewed_number_and_any_text(full_feedback):
    # No single cut of the number can do better than 660 mistakes.
    assert regret(bands(), 3000, 50, runs=3, full_feedback=full_feedback) < 400
