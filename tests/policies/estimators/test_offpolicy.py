"""Coverage is held to 85% of 40 runs: a true 95% falls short of that once in 300 times."""

import numpy as np
import pytest

from policies.core.problem import Contexts, Problem
from policies.core.registry import POLICIES
from policies.estimators.offpolicy.evaluation import evaluate
from policies.estimators.offpolicy.log import Log
from policies.estimators.offpolicy.targets import Replay, fixed_split
from tests.policies.estimators.traffic import clicks, covers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def log_of(rng, shares, rates, count, kinds=None, **given):
    traffic = clicks(rng, shares, rates, count)
    problem = Problem(np.shape(shares)[-1], categories=() if kinds is None else (2,))
    contexts = None if kinds is None else Contexts(np.zeros((count, 0)), kinds[:, None])
    return Log(problem, traffic.arm, traffic.probability, traffic.after, 1.0, contexts, **given)


def of_split(log, *shares):
    return evaluate(log, [fixed_split(log, np.array(shares, dtype=float))])[0]


def test_a_case_worked_on_paper():
    arm, reward = np.tile([0, 0, 1, 1], 10), np.tile([1.0, 0, 1, 1], 10)
    found = of_split(Log(Problem(2), arm, np.tile([0.8, 0.4, 0.5, 0.25], 10), reward), 1, 1)
    weights = np.array([0.625, 1.25, 1, 2])
    assert found.ips.value == pytest.approx(3.625 / 4)
    assert found.self_normalised.value == pytest.approx(3.625 / 4.875)
    assert found.effective_sample_size == pytest.approx(10 * 4.875**2 / (weights @ weights))
    assert (found.mean_weight, found.support) == (pytest.approx(4.875 / 4), "thin")


@pytest.mark.parametrize("scale", [1.0, 0.02])
def test_intervals_cover_when_the_log_favoured_the_happy(rng, scale):
    found = []
    for _ in range(40):
        kinds = rng.integers(2, size=1000)
        shares, rates = np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([[0.6, 0.2], [0.1, 0.3]])
        found.append(of_split(log_of(rng, shares[kinds], scale * rates[kinds], 1000, kinds), 1, 0))
    for name in ("ips", "self_normalised", "doubly_robust"):
        hits = [covers(getattr(each, name).interval, scale * 0.35) for each in found]
        assert np.mean(hits) >= 0.85, name


def test_a_model_that_explains_the_reward_narrows_the_interval(rng):
    kinds = rng.integers(2, size=5000)
    found = of_split(log_of(rng, [0.1, 0.9], 0.02 + 0.96 * kinds[:, None], 5000, kinds), 1, 0)
    assert covers(found.doubly_robust.interval, 0.5)
    assert np.ptp(found.doubly_robust.interval) < np.ptp(found.self_normalised.interval) / 2


def test_an_arm_that_lost_all_chance_is_not_weighted(rng):
    shares = np.where(np.arange(5000)[:, None] < 400, [0.5, 0.5], [0.0, 1.0])
    log = log_of(rng, shares, [0.3, 0.5], 5000, has_zeros=True)
    found = of_split(log, 1, 1)
    assert (found.support, found.ips, found.self_normalised) == ("partial", None, None)
    assert found.mean_weight == pytest.approx(0.54, abs=0.01)
    assert covers(found.doubly_robust.interval, 0.4)
    assert of_split(log, 0, 1).support == "good"


def test_an_arm_that_was_never_served_gets_no_answer(rng):
    log = log_of(rng, [0.5, 0.5, 0.0], [0.3, 0.3, 0.9], 2000)
    found = of_split(log, 0, 0, 1)
    assert (found.support, found.doubly_robust) == ("none", None)
    assert covers(of_split(log, 1, 1, 1).doubly_robust.interval, 0.5)


def test_a_split_keeps_to_the_eligible_arms(rng):
    eligible_set = rng.integers(2, size=6000)
    shares = np.array([[1 / 3] * 3, [0.5, 0.5, 0]])[eligible_set]
    log = log_of(
        rng, shares, [0.1, 0.3, 0.8], 6000, eligible_sets=(None, [0, 1]), eligible_set=eligible_set
    )
    three_errors = 0.025
    found = of_split(log, 0, 0, 1).doubly_robust
    assert found.value == pytest.approx((0.8 + 0.2) / 2, abs=three_errors)


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_is_replayed_or_refused_with_a_reason(rng, name):
    log, policy = log_of(rng, [0.5, 0.5], [0.1, 0.9], 400), POLICIES[name]
    try:
        policy = policy()
    except ValueError:
        policy = policy(horizon=200)
    if policy.needs_full_feedback:
        with pytest.raises(ValueError, match="every arm's reward"):
            Replay(log, policy, rng)
        return
    replay = Replay(log, policy, rng)
    value = evaluate(log, [replay])[0].doubly_robust.value
    assert value == pytest.approx(0.5, abs=0.05) if name == "uniform" else value > 0.6
    assert replay.decisions == pytest.approx(200, abs=35)


def test_a_replayed_contextual_policy_learns_the_context(rng):
    kinds = rng.integers(2, size=2000)
    log = log_of(rng, [0.5, 0.5], 0.1 + 0.8 * np.eye(2)[kinds], 2000, kinds)
    replays = [Replay(log, POLICIES[name](), rng) for name in ("linucb", "thompson")]
    aware, blind = (found.doubly_robust.value for found in evaluate(log, replays))
    assert aware > 0.8
    assert blind == pytest.approx(0.5, abs=0.06)
