"""Published figures, stated bounds and recovery, in small seeded simulations."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from policies.adversarial.exp3 import Exp3, Exp3Ix
from policies.adversarial.hedge import Hedge, WeightedMajority
from policies.adversarial.tsallis_inf import TsallisInf
from policies.core.base import ForgettingPolicy
from policies.core.registry import POLICIES
from policies.simulation.players import playing
from policies.simulation.published import bernoulli_figures, gaussian_figures, hedge_figures
from policies.simulation.simulator import expected_regret, simulate
from policies.simulation.worlds.adversaries import Oblivious, Undercutter
from policies.simulation.worlds.base import Conditions
from policies.simulation.worlds.stochastic import Bernoulli, Correlated, Gaussian, Switching
from policies.stochastic.correlated import CorrelatedThompson, CorrelatedUcb
from policies.stochastic.explore_then_commit import Etc
from policies.stochastic.thompson import Thompson
from policies.stochastic.ucb import Ucb


def pseudo_regret(world, policy, rounds, runs, **options):
    return simulate(world, playing(policy), rounds, runs, **options).pseudo_regret[:, -1].mean()


def regrets(world, policy, rounds, runs):
    return simulate(world, playing(policy), rounds, runs, hindsight=True).regret[:, -1]


def test_published_figures():
    figures = [*gaussian_figures(200), *bernoulli_figures(200, rounds=1000), *hedge_figures()]
    assert len(figures) == 21
    assert [figure for figure in figures if not figure.agrees] == []


GAPS = np.array([0.4, 0.8])


def test_the_bound_of_etc():
    m, rounds = 40, 1000
    bound = m * GAPS.sum() + (rounds - 3 * m) * (GAPS * np.exp(-m * GAPS**2 / 4)).sum()
    regret = pseudo_regret(Gaussian([0, *-GAPS]), Etc(m=m), rounds, 300, learn_every=3 * m)
    assert m * GAPS.sum() <= regret <= bound


def test_the_bound_of_ucb():
    bound = 3 * GAPS.sum() + (16 * math.log(2000) / GAPS).sum()
    assert pseudo_regret(Gaussian([0, *-GAPS]), Ucb(delta=2000**-2), 2000, 30) <= bound


@given(arrays(float, (24, 3), elements=st.sampled_from([0, 0.5, 1]), fill=st.nothing()))
def test_the_bounds_of_hedge_hold_for_any_rewards(rewards):
    tuned, adaptive = math.sqrt(24 * math.log(3) / 2), math.sqrt(24 * math.log(3))
    for policy, paid, bound in (
        (Hedge(horizon=24), rewards, tuned),
        (WeightedMajority(horizon=24), rewards.round(), tuned),
        (Hedge(), rewards, adaptive + 4 / 3 * math.log(3) + 2),
    ):
        assert policy.regret_bound(3, 24) == pytest.approx(bound)
        assert expected_regret(policy, paid) <= bound


def test_an_adversary_defeats_ucb_but_not_the_policies_made_for_it():
    world, rounds = Oblivious(np.array([1, 0.6]), Ucb()), 2000
    assert regrets(world, Ucb(), rounds, 5).min() > 0.49 * rounds
    for policy, bound in (
        (Exp3(horizon=rounds), 2 * math.sqrt(rounds * 2 * math.log(2))),
        (TsallisInf(), 4 * math.sqrt(2 * rounds) + 1),
    ):
        assert policy.regret_bound(2, rounds) == pytest.approx(bound)
        assert regrets(world, policy, rounds, 20).mean() <= bound


def test_exp3_ix_holds_in_every_run_against_an_opponent_who_adapts():
    """The high-probability bound of Exp3-IX, for a failure rate of 1%."""
    rounds, arms = 6000, 3
    world = Undercutter(np.array([8.0, 10, 12]), np.array([1, 0.8, 0.7]), loyal=0.0)
    log = math.log(arms + 1)
    bound = math.sqrt(8 * rounds * arms * log) + math.log(100 * (arms + 1))
    bound += math.sqrt(rounds * arms / (2 * log)) * math.log(100)
    assert regrets(world, Exp3Ix(horizon=rounds), rounds, 30).max() <= bound


class OftenAbsent(Bernoulli):
    def conditions(self, played, turns, rng):
        return Conditions(self.means, eligible=np.array([[[True, True, played % 50 == 0]]]))


@pytest.mark.parametrize("policy", [Exp3(), Exp3Ix(), TsallisInf(), Hedge()], ids=repr)
def test_absence_does_not_flatter_a_poor_arm(policy):
    world, full = OftenAbsent([0.7, 0.7, 0.3]), policy.needs_full_feedback
    result = simulate(world, playing(policy), 5000, 10, learn_every=10, full_feedback=full)
    assert result.pulls[:, 2].mean() < 0.25 * 1000  # It is eligible in 1,000 rounds.


FORGETTING = [kind for kind in POLICIES.values() if issubclass(kind, ForgettingPolicy)]


@pytest.mark.parametrize("kind", FORGETTING, ids=lambda kind: kind.name)
def test_with_a_half_life_of_500_a_swap_is_followed_within_1500_rounds(kind):
    world, full = Switching([0.7, 0.3], period=5000), kind.needs_full_feedback
    player = playing(kind(half_life=500))
    result = simulate(world, player, 6500, 10, learn_every=13, full_feedback=full)
    lost_lately = np.diff(result.pseudo_regret[:, [-3, -1]]).mean()
    assert 1 - lost_lately / 0.4 / np.diff(result.rounds[[-3, -1]]).item() >= 0.7


@pytest.mark.parametrize(("kind", "plain"), [(CorrelatedUcb, Ucb), (CorrelatedThompson, Thompson)])
def test_true_pseudo_rewards_save_most_of_the_regret(kind, plain):
    world = Correlated([0.6, 0.45, 0.4, 0.3])
    informed, blind = (
        pseudo_regret(world, policy, 1000, 30, learn_every=4)
        for policy in (kind(**world.known_parameters()), plain())
    )
    assert informed < blind / 2
