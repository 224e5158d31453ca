"""Each policy's rule, on cases small enough for paper or against an independent reference."""

import math

import numpy as np
import pytest
from scipy import optimize, special

from policies.adversarial.exp3 import Exp3, Exp3Ix
from policies.adversarial.hedge import Hedge, WeightedMajority
from policies.adversarial.tsallis_inf import TsallisInf
from policies.core.problem import Observations, Problem, Query
from policies.learning.learner import Learner
from tests.policies.by_hand import shares, strategy_of, tell, tell_all


def test_exp3_divides_by_the_probability_at_decision_time():
    learner = Learner(Exp3(gamma=0.2, eta=0.5), Problem(2))
    tell(learner, 0, 0.25, probability=0.25)
    weight = math.exp(-0.5 * 0.75 / 0.25)
    assert shares(learner)[0] == pytest.approx(0.8 * weight / (weight + 1) + 0.1)


def test_exp3_ix_keeps_the_gamma_of_the_decision():
    learner = Learner(Exp3Ix(horizon=100), Problem(2))
    eta = math.sqrt(2 * math.log(3) / 200)
    note = strategy_of(learner).notes(Query(np.ones((1, 2), bool)), np.zeros((1, 1), int)).item()
    tell(learner, 0, 0, probability=0.5, note=note)
    assert shares(learner)[0] == pytest.approx(special.expit(-eta / (0.5 + eta / 2)))


@pytest.mark.parametrize("policy", [Exp3(eta=1), Exp3Ix(eta=1), TsallisInf()], ids=repr)
def test_one_arm_winning_for_ever_overflows_nothing(policy):
    learner = Learner(policy, Problem(3))
    tell(learner, 1, 0, probability=1e-6, weight=1e9)
    assert shares(learner) == pytest.approx([0.5, 0, 0.5], abs=1e-3)
    assert shares(learner, eligible=np.arange(3) == 1) == pytest.approx([0, 1, 0])


@pytest.mark.parametrize("arms", [2, 10, 1000])
def test_tsallis_inf_matches_a_root_finder(arms):
    learner = Learner(TsallisInf(), Problem(arms))
    costs = learner.state["cost"][0] = np.random.default_rng(0).exponential(40, arms)
    learner.state["rounds"][0], eta = 400, 2 / math.sqrt(400)
    x = optimize.brentq(
        lambda x: (4 / (eta * (costs - x)) ** 2).sum() - 1, -1e6, costs.min() - 1e-6
    )
    assert shares(learner) == pytest.approx(4 / (eta * (costs - x)) ** 2)


def test_weighted_majority_is_hedge_on_mistakes():
    for policy in (WeightedMajority(epsilon=0.5), Hedge(eta=math.log(2))):
        learner = Learner(policy, Problem(3))
        tell_all(learner, [1, 0, 0], [1, 1, 0])
        assert shares(learner) == pytest.approx(np.array([4, 2, 1]) / 7)


def test_adahedge_by_hand():
    """Round 1 costs 1/2 in expectation and 0 at best, so the gap is 1/2 and eta is 2 ln 2."""
    learner = Learner(Hedge(), Problem(2))
    tell_all(learner, [1, 0])
    assert shares(learner) == pytest.approx([0.8, 0.2])


def test_adahedge_forgets_alike_however_rows_are_batched():
    rewards = np.random.default_rng(0).random((30, 3))
    at_once, in_turn = (Learner(Hedge(half_life=10), Problem(3)) for _ in range(2))
    at_once.advance(30)
    seen = Observations.of(np.zeros(30, int), rewards[:, 0], age=np.arange(29.0, -1, -1))
    at_once.learn(seen, rewards)
    for row in rewards:
        in_turn.advance(1)
        tell_all(in_turn, row)
    assert shares(at_once) == pytest.approx(shares(in_turn))
