"""The fit against an independent batch solve, and the probabilities that come of it."""

import numpy as np
import pytest

from policies.auto import Auto
from policies.contextual import model
from policies.contextual.regression import Forecast, Regression
from policies.contextual.relevance import learned_posterior
from policies.contextual.ridge import LinTS, LinUCB
from policies.core.problem import (
    MISSING,
    Contexts,
    Observations,
    Problem,
    Progress,
    Query,
)
from policies.core.sampler import draw_slates
from policies.features import encoding
from policies.features.layout import ColumnLayout
from policies.learning.learner import Learner
from policies.simulation.players import Offer, PolicyPlayer

linear_policies = pytest.mark.parametrize("kind", [Auto, LinUCB, LinTS])


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def taught(policy, problem, arm, reward, contexts=None):
    learner = Learner(policy, problem)
    if contexts:
        learner.observe_contexts(contexts)
    learner.learn(Observations.of(arm, reward.astype(float), contexts=contexts))
    return learner


def numbers(values):
    return Contexts(np.array(values, dtype=float), np.zeros((len(values), 0), dtype=int))


def progress_of(learner, pending=0.0):
    return Progress(0, np.zeros((1, learner.problem.arms)) + pending)


def strategy_of(learner, pending=0.0):
    progress, rng = progress_of(learner, pending), np.random.default_rng(0)
    return learner.policy.strategy(learner.problem, learner.state, progress, rng)


def shares_of(learner, contexts=None, turns=1, pending=0.0):
    everything = np.ones((1, learner.problem.arms), bool)
    return strategy_of(learner, pending).probabilities(Query(everything, turns, contexts))


def fit_of(learner):
    return Regression.of(learner.problem, learner.state, progress_of(learner))


def columns_of(learner, contexts):
    return encoding.encode(ColumnLayout.of(learner.problem), learner.state, contexts)


@pytest.mark.parametrize(
    ("arms", "features", "most_shared"), [(3, 0, 256), (30, 2, 256), (8, 4, 30)]
)
def test_the_fit_is_a_batch_ridge_solve(arms, features, most_shared, rng, monkeypatch):
    monkeypatch.setattr(model, "_MOST_SHARED", most_shared)
    described = rng.normal(size=(arms, features)) if features else None
    problem = Problem(arms, features=described, numbers=1, categories=(2, 3))
    contexts = Contexts(rng.lognormal(size=(300, 1)), rng.integers(MISSING, [2, 3], (300, 2)))
    arm, reward = rng.integers(arms, size=300), rng.random(300)
    learner = taught(LinUCB(ridge=2.5), problem, arm, reward, contexts)
    fit = fit_of(learner)
    posterior, columns = learner.policy.posterior(fit), columns_of(learner, contexts)

    terms = columns @ fit.basis.terms
    trait, term = posterior.arms.places
    own = (np.eye(arms)[arm][:, :, None] * terms[:, None]).reshape(300, -1)
    design = np.hstack([own, fit.traits[arm][:, trait] * terms[:, term]])
    covariance = np.linalg.inv(design.T @ design + 2.5 * np.eye(design.shape[1]))
    fitted = design @ covariance @ design.T @ (reward - reward.mean())
    variance = np.einsum("ni,ij,nj->n", design, covariance, design)

    values, variances = Forecast(fit, posterior)(columns)
    np.testing.assert_allclose(values[np.arange(300), arm], fitted, atol=1e-10)
    np.testing.assert_allclose(variances[np.arange(300), arm], variance, atol=1e-10)
    drawn = np.einsum("nd,ndm->nm", terms[:20], posterior.deviations(4000, rng)[arm[:20]])
    # The variance of 4,000 normal draws has a relative standard error of 2.2%.
    np.testing.assert_allclose(drawn.var(axis=1), variance[:20], rtol=0.1)


def test_widening_the_prior_on_an_arms_constant_equals_a_refit(rng):
    arm, contexts = rng.integers(3, size=60), numbers(rng.normal(size=(60, 1)))
    fit = fit_of(taught(LinUCB(), Problem(3, numbers=1), arm, rng.random(60), contexts))

    def posterior(constant):
        own = np.append(constant, np.full(len(fit.basis.group) - 1, 0.1))
        arms = model.ArmFits(fit.stats, fit.traits, own, np.array([0.5, 1, 2]))
        return model.JointPosterior(arms, np.zeros((1, len(own))))

    narrow, wide = posterior(0.01), posterior(0.31)
    shift, spread = narrow.with_wider_constant(0.3)
    np.testing.assert_allclose(narrow.mean + shift, wide.mean, atol=1e-12)
    added = spread[:, :, None] * spread[:, None]
    np.testing.assert_allclose(narrow.covariance + added, wide.covariance, atol=1e-12)


def test_a_leader_with_most_of_the_traffic_does_not_make_idle_context_seem_to_matter(rng):
    arm = np.append(np.zeros(100_000, dtype=int), np.arange(1, 10).repeat(300))
    contexts = Contexts(np.zeros((len(arm), 0)), rng.integers(8, size=(len(arm), 3)))
    problem = Problem(10, categories=(8, 8, 8))
    fit = fit_of(taught(Auto(), problem, arm, rng.random(len(arm)) < 0.3, contexts))
    # An arm's 300 observations measure a term with a variance of 8 / 300.
    assert learned_posterior(fit).arms.own[1:].max() < 0.02 * 8 / 300


def test_collinear_updates_recover_the_plain_least_squares_line(rng):
    x = rng.uniform(0, 1, 50_000)
    contexts = numbers(np.outer(x, [1e-9, 2.0, -3e12]))
    arm = np.arange(50_000) % 2
    reward = np.where(arm, 0.2 + 0.5 * x, 0.6 - 0.1 * x)
    learner = taught(LinUCB(), Problem(2, numbers=3), arm, reward, contexts)
    fit = fit_of(learner)
    values, _ = Forecast(fit, learner.policy.posterior(fit))(columns_of(learner, contexts))
    # A penalty of 1 against 25,000 rows an arm shrinks the line by about one part in 10,000.
    np.testing.assert_allclose(values[np.arange(50_000), arm], reward - reward.mean(), atol=1e-3)


@pytest.mark.parametrize(
    "policy",
    [Auto(), LinUCB(ridge=1e-6), LinTS(ridge=1e-6), Auto(half_life=5), LinUCB(half_life=5)],
    ids=repr,
)
@pytest.mark.parametrize("weight", [1, 1e12])
def test_extreme_and_degenerate_input_gives_a_distribution(policy, weight, rng):
    wild = [1e155, -1.7e308, 1.7e308, 5e-324, 0.0, np.nan]
    problem = Problem(6, features=np.column_stack([wild, np.zeros(6), [np.nan] * 6]), numbers=3)
    rows = np.vstack([np.zeros((200, 3)), np.outer(rng.normal(size=200), [1, 2, 3])])
    rows = np.vstack([rows, rng.choice(wild, (30, 3))])
    learner = Learner(policy, problem)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        for part in np.array_split(rows, 5):
            arm, weights = rng.integers(6, size=len(part)), np.full(len(part), weight)
            learner.observe_contexts(numbers(part))
            learner.learn(Observations.of(arm, arm % 2.0, weight=weights, contexts=numbers(part)))
            learner.advance(150)
            shares = shares_of(learner, numbers(rows))
            assert (shares >= 0).all()
            np.testing.assert_allclose(shares.sum(axis=1), 1)


@linear_policies
def test_the_scale_of_numbers_and_of_rewards_does_not_matter(kind, rng):
    x, arm = rng.normal(size=(400, 2)), rng.integers(3, size=400)
    reward = rng.random(400) < 0.4 + 0.2 * np.sign(x[:, 0]) * (arm - 1)

    def shares(x, reward):
        learner = taught(kind(), Problem(3, numbers=2), arm, reward, numbers(x))
        return shares_of(learner, numbers(x)).mean(axis=0)

    # Not exactly: amounts are taken to be less rare than clicks, and draws fall differently.
    rescaled = shares(x * [1e100, 1e-6] + [0, 5], 0.7 + 1e-4 * reward)
    np.testing.assert_allclose(rescaled, shares(x, reward), atol=0.03)


def test_a_missing_value_counts_as_the_average_one(rng):
    contexts = Contexts(rng.lognormal(size=(500, 1)), rng.choice(3, (500, 2), p=[0.7, 0.2, 0.1]))
    problem = Problem(2, numbers=1, categories=(3, 3))
    arm = rng.integers(2, size=500)
    learner = taught(LinUCB(), problem, arm, arm == contexts.categories[:, 0], contexts)
    fit = fit_of(learner)
    forecast = Forecast(fit, learner.policy.posterior(fit))
    neutral = forecast(columns_of(learner, problem.neutral_contexts(1)))[0][0]
    np.testing.assert_allclose(neutral, forecast(columns_of(learner, contexts))[0].mean(axis=0))


@linear_policies
def test_it_learns_what_only_a_pair_of_categories_tells(kind, rng):
    contexts = Contexts(np.zeros((400, 0)), rng.integers(2, size=(400, 2)))
    arm, right = rng.integers(2, size=400), contexts.categories.sum(axis=1) % 2
    learner = taught(kind(), Problem(2, categories=(2, 2)), arm, arm == right, contexts)
    assert shares_of(learner, contexts)[np.arange(400), right].min() > 0.99


@linear_policies
def test_an_arm_never_played_is_judged_by_its_features_in_each_context(kind, rng):
    warmth = np.append(rng.uniform(-1, 1, 20), [-1, 1])
    problem = Problem(22, features=1e6 * warmth[:, None], categories=(2,))
    arm, visitor = rng.integers(20, size=5000), rng.integers(2, size=(5000, 1))
    reward = rng.random(5000) < 0.5 + 0.4 * warmth[arm] * (2 * visitor[:, 0] - 1)
    learner = taught(kind(), problem, arm, reward, Contexts(np.zeros((5000, 0)), visitor))
    query = Query((np.arange(22) >= 20)[None], 1, Contexts(np.zeros((2, 0)), np.array([[0], [1]])))
    assert (strategy_of(learner).probabilities(query)[[0, 1], [20, 21]] > 0.7).all()


@linear_policies
def test_each_kind_of_visitor_gets_the_most_profitable_price(kind, rng):
    prices = np.array([10.0, 20.0, 30.0])
    problem = Problem(3, prices, categories=(2,))
    arm, visitor = rng.integers(3, size=30_000), rng.integers(2, size=(30_000, 1))
    rates = np.array([[0.10, 0.07, 0.03], [0.10, 0.02, 0.01]])
    contexts = Contexts(np.zeros((30_000, 0)), visitor)
    learner = taught(kind(), problem, arm, rng.random(30_000) < rates[visitor[:, 0], arm], contexts)
    both = Contexts(np.zeros((2, 0)), np.array([[0], [1]]))
    assert (shares_of(learner, both)[[0, 1], [1, 0]] > 0.9).all()


def test_linucb_splits_ties_and_spreads_a_burst_of_like_contexts(rng):
    problem, one = Problem(3, numbers=1), numbers([[0.5]])
    np.testing.assert_allclose(shares_of(Learner(LinUCB(), problem), one), 1 / 3)
    # The arms have seen the same, but for a slight edge.
    x, arm = rng.random((10, 1)).repeat(3, axis=0), np.arange(30) % 3
    learner = taught(LinUCB(), problem, arm, np.arange(30) // 3 % 2 + arm / 100, numbers(x))
    alone = shares_of(learner, one)[0]
    assert sorted(alone) == [0, 0, 1]
    assert shares_of(learner, numbers([[0.5]] * 200), turns=200).max() < 0.5
    assert (shares_of(learner, numbers([[x.min()], [x.max()]]), turns=2).max(axis=1) == 1).all()
    assert shares_of(learner, one, pending=1000 * alone)[0, alone.argmax()] == 0


@pytest.mark.parametrize("arms", [2, 4])
@pytest.mark.parametrize("categories", [(), (3, 20)])
def test_linucb_gives_tied_arms_like_shares_of_each_batch_of_unlike_contexts(arms, categories, rng):
    player = PolicyPlayer(LinUCB(), Problem(arms, numbers=2, categories=categories), 1, rng)
    for _ in range(8):
        kinds = rng.integers(categories, size=(1000, len(categories)))
        offer = Offer(
            1000, np.ones((1, 1, arms), bool), Contexts(rng.normal(size=(1000, 2)), kinds)
        )
        chosen = player.choose(offer)
        player.learn(np.full(chosen.shape, 0.5), None)
        # Four standard errors of an even draw.
        np.testing.assert_allclose(np.bincount(chosen[0]) / 1000, 1 / arms, atol=0.064)


@linear_policies
def test_slates_from_a_large_catalogue_favour_the_better_arms(kind, rng):
    quality = rng.normal(size=2000)
    problem = Problem(2000, features=quality[:, None], categories=(3,))
    arm = rng.integers(2000, size=40_000)
    contexts = Contexts(np.zeros((40_000, 0)), rng.integers(3, size=(40_000, 1)))
    learner = taught(kind(), problem, arm, rng.random(40_000) < 0.3 + 0.1 * quality[arm], contexts)
    query = Query(np.ones((1, 2000), bool), 8, contexts.take(slice(8)))
    slates = draw_slates(strategy_of(learner), query, rng, 8, 5)
    assert all(len(set(slate)) == 5 for slate in slates.arm.tolist())
    assert quality[slates.arm].mean() > 0.7  # An even draw gives 0, give or take 0.16.
