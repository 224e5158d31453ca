"""Each policy's rule, on cases small enough for paper or against an independent reference."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import integrate, optimize, special, stats

from policies.core.problem import Problem
from policies.core.shares import independent_win_shares
from policies.learning.learner import Learner
from policies.stochastic.correlated import CorrelatedThompson, CorrelatedUcb
from policies.stochastic.epsilon_greedy import EpsilonGreedy
from policies.stochastic.kl_ucb import KlUcb
from policies.stochastic.thompson import Thompson
from policies.stochastic.ucb import Ucb
from tests.policies.by_hand import having_seen, shares, usual_shares


def test_epsilon_greedy_splits_ties_and_tries_new_arms_first():
    learner = having_seen(EpsilonGreedy(epsilon=0.3), [5, 5, 5], [0.8, 0.2, 0.8])
    assert shares(learner) == pytest.approx([0.45, 0.1, 0.45])
    learner = having_seen(EpsilonGreedy(epsilon=0), [5, 5, 0], [0.8, 0.2, 0])
    assert shares(learner) == pytest.approx([0, 0, 1])
    assert shares(learner, turns=10) == pytest.approx([0.9, 0, 0.1])


@pytest.mark.parametrize(
    ("policy", "winner"),
    [
        (Ucb(), 1),  # 0.9 + 0.320 < 0.3 + 0.960
        (Ucb(sigma=0.5), 0),  # 0.9 + 0.160 > 0.3 + 0.480
        (Ucb(delta=0.1), 0),  # 0.9 + 0.226 > 0.3 + 0.679
    ],
)
def test_ucb_by_hand(policy, winner):
    assert shares(having_seen(policy, [90, 10], [0.9, 0.3]))[winner] == 1


def kl_bound(mean, pulls, rounds):
    def excess(q):
        return pulls * (special.rel_entr(mean, q) + special.rel_entr(1 - mean, 1 - q)) - math.log(
            rounds
        )

    return 1.0 if mean == 1 or excess(1 - 1e-15) < 0 else optimize.brentq(excess, mean, 1 - 1e-15)


@pytest.mark.parametrize("mean", [0, 1e-4, 0.03, 0.5, 0.9, 0.999, 1])
def test_kl_ucb_matches_a_root_finder(mean):
    pulls = np.array([[1, 2, 5, 30, 1e3, 1e5, 1e8]])
    for rounds in (2, 1e3, 1e9):
        index = KlUcb().index(Problem(7), np.full((1, 7), mean), np.array([[rounds]]))
        wanted = [kl_bound(mean, n, rounds) for n in pulls[0]]
        assert index.at(pulls)[0] == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize("policy", [Ucb(), Ucb(sigma=0.05), KlUcb()], ids=repr)
@given(seed=st.integers(0, 10**6), turns=st.integers(2, 60), priced=st.booleans())
def test_a_burst_gets_what_turns_in_a_row_would(policy, seed, turns, priced):
    rng = np.random.default_rng(seed)
    counts, pending, means = rng.integers(1, 40, 4), rng.integers(5, size=4), rng.random(4)
    problem = Problem(4, margins=rng.normal(1, 1, 4) if priced else None)
    index = policy.index(problem, means[None], np.array([[(counts + pending).sum() + turns - 1]]))
    taken = np.zeros(4)
    for _ in range(turns):
        taken[index.at((counts + pending + taken)[None]).argmax()] += 1
    learner = having_seen(policy, counts, means, problem)
    # Indices that are equal to six digits count as a tie, and share their turn.
    assert shares(learner, turns, pending) * turns == pytest.approx(taken, abs=0.51)


@pytest.mark.parametrize("policy", [Ucb(), KlUcb(), EpsilonGreedy()], ids=repr)
def test_identical_arms_split_evenly_with_or_without_feedback(policy):
    for turns in (1, 7, 10_000):
        for learner in (Learner(policy, Problem(10)), having_seen(policy, [9] * 10, [1] * 10)):
            assert shares(learner, turns, pending=3) == pytest.approx(np.full(10, 0.1))


def test_ucb_counts_pending_decisions():
    waiting = np.array([100, 40, 100])
    assert shares(Learner(Ucb(), Problem(3)), 90, waiting) * 90 == pytest.approx([10, 70, 10])


def test_thompson_wins_as_often_as_its_posterior_is_best():
    one, other = stats.beta(3 + 2, 7 + 5), stats.beta(9 + 2, 11 + 5)
    exact, _ = integrate.quad(lambda x: one.pdf(x) * other.cdf(x), 0, 1)
    learner = having_seen(Thompson(alpha=2, beta=5), [10, 20], [0.3, 0.45])
    # One answer has a standard deviation near 0.045, so the mean of 200 has 0.003.
    assert usual_shares(learner)[0] == pytest.approx(exact, abs=0.012)


def test_thompson_reads_the_spread_of_amounts():
    means = np.array([0.0050, 0.0052])
    tight = having_seen(Thompson(), [2000] * 2, means, squares=means**2 + 0.0005**2)
    wide = having_seen(Thompson(), [2000] * 2, means, squares=means**2 + 0.01**2)
    assert usual_shares(tight)[1] > 0.99
    z = 0.0002 / (0.01 * math.sqrt(2 / 2000))
    assert usual_shares(wide)[1] == pytest.approx(stats.norm.cdf(z), abs=0.015)


def test_thompson_does_not_give_up_on_an_arm_with_no_sale_yet():
    """Sales of 0.1 at a rate of 2%: an equal arm has no sale in 100 tries one time in eight."""
    learner = having_seen(Thompson(), [5000, 100], [0.002, 0], squares=[0.0002, 0])
    assert 0.05 < usual_shares(learner)[1] < 0.25


def test_thompson_spreads_a_first_burst_over_thousands_of_arms():
    assert shares(Learner(Thompson(), Problem(5000)), 1000) == pytest.approx(np.full(5000, 2e-4))


@given(seed=st.integers(0, 10**6))
def test_independent_win_shares_count_every_combination(seed):
    rng = np.random.default_rng(seed)
    draws = -np.sort(rng.normal(size=(1, 4, 3)), axis=2)
    eligible = np.array([[True, True, True, True], [False, True, False, True]])
    mixes = np.stack(np.meshgrid(*draws[0]), axis=-1).reshape(-1, 4)
    wanted = [
        np.bincount(np.where(e, mixes, -9).argmax(axis=1), minlength=4) / 81 for e in eligible
    ]
    np.testing.assert_allclose(independent_win_shares(draws, eligible), wanted, atol=1e-12)


def test_a_few_eligible_arms_among_many_still_compete():
    learner = having_seen(Thompson(), [1000] * 3000, [0.1, 0.1] + [0.9] * 2998)
    eligible = np.arange(3000) < 2
    assert shares(learner, 64, eligible=eligible)[:2] == pytest.approx([0.5, 0.5], abs=0.25)


NAMED = Problem(3, names=("a", "b", "c"))


def bounding(bound, reward=0):
    return [{"given": "a", "reward": reward, "bounds": {"b": bound}}]


@pytest.mark.parametrize(("bound", "ruled_out"), [(0.1, True), (0.3, False)])
def test_a_pseudo_reward_rules_an_arm_out_unseen(bound, ruled_out):
    """a leads with 0.6. b can reach 0.6 x 0.9 + 0.4 x bound, which is 0.58 or 0.66."""
    rules = bounding(bound) + bounding(0.9, reward=1)
    for kind in (CorrelatedUcb, CorrelatedThompson):
        learner = having_seen(kind(pseudo_rewards=rules), [100, 0, 50], [0.6, 0, 0.1], NAMED)
        assert (shares(learner)[1] == 0) == ruled_out
        assert shares(learner, eligible=np.arange(3) > 0)[1] > 0


def test_pseudo_rewards_are_in_the_callers_units():
    costs = Problem(3, names=NAMED.names, low=10, high=50, minimize=True)
    policy = CorrelatedUcb(pseudo_rewards=bounding(40, reward=20))
    assert shares(having_seen(policy, [9, 0, 9], [0.75, 0, 0], costs, [0.75**2, 0, 0]))[1] == 0


@pytest.mark.parametrize(("kind", "plain"), [(CorrelatedUcb, Ucb), (CorrelatedThompson, Thompson)])
def test_without_pseudo_rewards_it_is_the_plain_policy(kind, plain):
    both = [having_seen(each(), [30, 3, 12], [0.6, 0.3, 0.5]) for each in (kind, plain)]
    assert shares(both[0], 20) == pytest.approx(shares(both[1], 20))


def test_pseudo_rewards_must_fit_the_experiment():
    with pytest.raises(ValueError, match="pseudo_rewards names 'b', which is not an arm"):
        Learner(CorrelatedUcb(pseudo_rewards=bounding(0.5)), Problem(2, names=("a", "z")))
    with pytest.raises(ValueError, match="pseudo_rewards must lie in the range, 0 to 1"):
        Learner(CorrelatedUcb(pseudo_rewards=bounding(7)), NAMED)
    with pytest.raises(ValidationError, match="at most 32 different rewards"):
        CorrelatedUcb(pseudo_rewards=[bounding(0, reward)[0] for reward in range(33)])
