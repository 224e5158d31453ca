"""What the default earns in worlds with context. Seeds are fixed; each bound says what it is."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from policies.auto import Auto
from policies.core.problem import Contexts, Observations, Problem, Progress, Query
from policies.learning.learner import Learner
from policies.simulation.comparison import Setup
from policies.simulation.contextual import Blind, regrets
from policies.simulation.players import playing
from policies.simulation.simulator import simulate
from policies.simulation.worlds import visitors
from policies.simulation.worlds.tables import Labelled
from policies.stochastic.thompson import Thompson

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


def taught_by_segment(shown, clicks):
    """From (segments, K) counts."""
    shown, (segment, arm) = np.array(shown, dtype=float), np.nonzero(shown)
    learner = Learner(Auto(), Problem(shown.shape[1], categories=(len(shown),)))
    learn_counts(learner, segment, arm, shown, np.array(clicks))
    return learner


def learn_counts(learner, segment, arm, shown, clicks):
    rate, weight = (clicks / np.maximum(shown, 1))[segment, arm], 1.0 * shown[segment, arm]
    contexts = Contexts(np.zeros((len(arm), 0)), segment[:, None])
    learner.warm_start(Observations.of(arm, rate, square=rate, weight=weight, contexts=contexts))


def shares_by_segment(learner, decisions):
    (segments,), arms = learner.problem.categories, learner.problem.arms
    progress, rng = Progress(decisions, np.zeros((1, arms))), np.random.default_rng(0)
    contexts = Contexts(np.zeros((segments, 0)), np.arange(segments)[:, None])
    strategy = Auto().strategy(learner.problem, learner.state, progress, rng)
    return strategy.probabilities(Query(np.ones((1, arms), bool), 5000, contexts))


UNLUCKY = {
    "no click in its few visits": (
        0.002 + 0.003 * np.eye(3, 5),
        [
            [61097, 1277, 1471, 1248, 1720],
            [18922, 1454, 13910, 2316, 30439],
            [4138, 1931, 57255, 922, 1900],
        ],
        [[337, 3, 1, 4, 3], [37, 0, 25, 2, 71], [6, 4, 280, 1, 3]],
    ),
    "no click in any segment": (
        0.002 + 0.003 * np.eye(3, 5),
        [
            [58641, 292, 3089, 2433, 2075],
            [28674, 779, 27817, 6352, 3326],
            [20119, 611, 33762, 6457, 5573],
        ],
        [[313, 0, 9, 5, 7], [56, 0, 68, 11, 4], [37, 0, 166, 11, 10]],
    ),
    "poor on average": (
        np.array([[4, 2, 2, 2, 2], [4, 2, 2, 2, 2], [4, 6, 2, 2, 2]]) / 1000,
        [
            [129186, 1833, 826, 1237, 703],
            [126593, 2105, 801, 1956, 1147],
            [128213, 1806, 818, 1882, 894],
        ],
        [[502, 5, 2, 2, 1], [487, 4, 1, 5, 2], [542, 6, 1, 6, 2]],
    ),
}
"""The true rates, and the visits and clicks after which a segment's best arm looks poor."""


@pytest.mark.parametrize("name", UNLUCKY)
def test_with_rare_clicks_an_unlucky_arm_wins_its_segment_back(name):
    rates, shown, clicks = UNLUCKY[name]
    learner, made = taught_by_segment(shown, clicks), int(np.sum(shown))
    # From here on every arm gets just the clicks that its rate deserves.
    for burst in range(8):
        shares = shares_by_segment(learner, made + 5000 * burst)
        visits = np.round(shares * 5000 / 3)
        learn_counts(learner, *visits.nonzero(), visits, visits * rates)
    assert (shares[np.arange(3), rates.argmax(axis=1)] > 0.8).all()


class Newcomer(visitors.Visitors):
    """The last arm is offered only in the second half."""

    def __init__(self, rates, **described):
        self.problem, self.rates = Problem(len(rates), **described), np.array(rates)

    def means(self, visitors, played):
        return np.tile(self.rates, (len(visitors.numbers), 1))

    def conditions(self, played, turns, rng):
        eligible = np.ones((1, 1, len(self.rates)), bool)
        eligible[..., -1] = 2 * played >= self._rounds
        return replace(super().conditions(played, turns, rng), eligible=eligible)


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
