"""The scorekeeping, checked with players whose every move is known."""

import numpy as np
import pytest

from policies.core.problem import Problem
from policies.simulation.players import playing
from policies.simulation.simulator import simulate
from policies.simulation.worlds.adversaries import Undercutter
from policies.simulation.worlds.base import Conditions
from policies.simulation.worlds.stochastic import Bernoulli, Correlated, Drifting, Switching
from policies.simulation.worlds.tables import Recorded
from policies.stochastic.thompson import Thompson


class Stubborn:
    """Always plays the last arm."""

    def __init__(self, problem, runs, rng):
        self.runs, self.arm = runs, problem.arms - 1

    def choose(self, offer):
        return np.full((self.runs, offer.turns), self.arm)

    def learn(self, rewards, every_reward):
        pass


@pytest.mark.parametrize("learn_every", [1, 7, 500])
def test_pseudo_regret_is_gap_times_pulls(learn_every):
    world = Bernoulli([0.9, 0.5, 0.2])
    result = simulate(world, playing(Thompson()), 100, 4, learn_every=learn_every)
    assert result.rounds[-1] == 100
    assert result.pulls.sum(axis=1).tolist() == [100] * 4
    np.testing.assert_allclose(result.pseudo_regret_by_arm, result.pulls * [0, 0.4, 0.7])
    np.testing.assert_allclose(result.pseudo_regret[:, -1], result.pulls @ [0, 0.4, 0.7])


def test_regret_is_against_the_best_single_arm_so_far():
    world = Recorded(np.array([[1, 0, 0.5], [0, 1, 0.25], [0, 1, 0.25]]))
    result = simulate(world, Stubborn, 3, hindsight=True)
    assert result.regret.tolist() == [[0.5, 0.25, 1.0]]
    assert result.reward.tolist() == [1.0]
    with pytest.raises(ValueError, match="ends after round 3"):
        simulate(world, Stubborn, 4)


def test_prices_weigh_the_gap():
    world = Bernoulli([0.5, 0.1], Problem(2, margins=np.array([10.0, 20.0])))
    assert 20 * simulate(world, Stubborn, 10).pseudo_regret[0, -1] == pytest.approx(10 * (5 - 2))


def test_only_eligible_arms_are_played_or_regretted():
    class Alternating(Bernoulli):
        def conditions(self, played, turns, rng):
            odd = (played + np.arange(turns)) % 2
            return Conditions(self.means, eligible=(odd[:, None] == np.arange(2))[None])

    for runs in (1, 3):
        world = Alternating([0.9, 0.1])
        result = simulate(world, playing(Thompson()), 20, runs, learn_every=5, hindsight=True)
        assert result.pulls.tolist() == [[10, 10]] * runs
        assert not result.pseudo_regret.any()
        assert not result.regret.any()


def test_changing_worlds_change_on_time():
    switching = Switching([0.7, 0.3], period=3).conditions(2, 5, None).means
    assert switching[0, :, 0].tolist() == [0.7, 0.3, 0.3, 0.3, 0.7]
    drifting = Drifting([0.7, 0.3], period=4).conditions(0, 3, None).means
    np.testing.assert_allclose(drifting[0], [[0.7, 0.3], [0.5, 0.5], [0.3, 0.7]])


def test_the_competitor_undercuts_a_price_that_stands_still():
    world = Undercutter(np.array([5.0, 10.0]), np.array([1.0, 1.0]), loyal=0.0)
    # After one tie, 10 never sells, while matching at 5 would have sold half the time.
    lost = simulate(world, Stubborn, 21).pseudo_regret[0, -1] * world.unit
    assert lost == pytest.approx(20 * 2.5)
    with pytest.raises(ValueError, match="learn after each one"):
        simulate(world, Stubborn, 10, learn_every=2)


def test_the_correlated_worlds_pseudo_rewards_are_true():
    world, rng = Correlated([0.6, 0.3], slack=0), np.random.default_rng(0)
    world.start(1, 50_000, rng)
    rewards = world.conditions(0, 50_000, rng).rewards[0]
    for rule in world.known_parameters()["pseudo_rewards"]:
        rounds = rewards[:, int(rule["given"]) - 1] == rule["reward"]
        # At least 15,000 rounds each, so the standard error is at most 0.004.
        assert rewards[rounds].mean(axis=0) == pytest.approx([*rule["bounds"].values()], abs=0.015)
