"""What every registered policy must do. Registering a policy enrols it, once with its defaults
and once for each example in its parameters' schema."""

import doctest
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from policies.core.base import ForgettingPolicy
from policies.core.problem import Contexts, Observations, Problem, Progress, Query
from policies.core.registry import POLICIES, policy_named
from policies.core.sampler import draw, draw_slates
from policies.learning.learner import Learner
from policies.simulation.players import playing
from policies.simulation.simulator import simulate
from policies.simulation.worlds.stochastic import Bernoulli
from policies.stochastic.uniform import Uniform

NAMES = tuple("abcd")
PLAIN = Problem(4, names=NAMES)
PRICES = np.array([1.0, 4.0, 6.0, 9.0])
# One arm sells at a loss and one at cost.
PRICED = replace(PLAIN, prices=PRICES, margins=PRICES - 4)
WITH_CONTEXT = replace(PLAIN, numbers=1, categories=(2,))
PROBLEMS = {"plain": PLAIN, "priced": PRICED, "context": WITH_CONTEXT}


def variants_of(kind):
    fields = kind.model_json_schema()["properties"]
    examples = [{name: x} for name, field in fields.items() for x in field.get("examples", [])]
    found = []
    for parameters in [{}, *examples]:
        with suppress(ValidationError):  # An example may need another parameter beside it.
            found.append(kind(**parameters))
    return found


def label(policy):
    return "-".join([policy.name, *policy.model_dump(exclude_defaults=True)])


VARIANTS = [policy for kind in POLICIES.values() for policy in variants_of(kind)]
USUAL = [variants_of(kind)[0] for kind in POLICIES.values()]
every_variant = pytest.mark.parametrize("policy", VARIANTS, ids=label)
every_policy = pytest.mark.parametrize("policy", USUAL, ids=label)
every_problem = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def contexts_for(problem, rows, rng):
    if not problem.has_context:
        return None
    return Contexts(rng.normal(size=(rows, 1)), rng.integers(2, size=(rows, 1)))


def eligible_sets(problem, rows, rng):
    eligible = rng.random((rows, problem.arms)) < 0.6
    eligible[np.arange(rows), rng.integers(problem.arms, size=rows)] = True
    return eligible


def outcomes(policy, problem, rng, rows=40):
    """Observations of the policy's own first decisions, and the rewards of every arm."""
    query = Query(eligible_sets(problem, rows, rng), rows, contexts_for(problem, rows, rng))
    drawn = draw(strategy_of(Learner(policy, problem)), query, rng)
    rewards = np.where(query.eligible, rng.integers(2, size=query.eligible.shape), np.nan)
    seen = Observations.of(
        drawn.arm[:, 0],
        rewards[np.arange(rows), drawn.arm[:, 0]],
        probability=drawn.probability[:, 0],
        note=drawn.note[:, 0],
        eligible=query.eligible,
        contexts=query.contexts,
    )
    return seen, rewards


def prepared(policy, problem, seen, layers=1):
    learner = Learner(policy, problem, layers)
    if seen.contexts:
        learner.observe_contexts(seen.contexts)
    return learner


def taught(policy, problem, rng):
    seen, rewards = outcomes(policy, problem, rng)
    learner = prepared(policy, problem, seen)
    learner.learn(seen, rewards if policy.needs_full_feedback else None)
    return learner


def strategy_of(learner, decisions=0, pending=0.0, layers=1):
    progress = Progress(decisions, np.zeros((layers, learner.problem.arms)) + pending)
    return learner.policy.strategy(
        learner.problem, learner.state, progress, np.random.default_rng(1)
    )


def assert_same_sums(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=1e-7, err_msg=name)


def assert_distribution(shares, eligible):
    assert np.isfinite(shares).all()
    assert (shares >= 0).all()
    assert not (shares * ~eligible).any()
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@every_variant
@every_problem
def test_answers_are_repeatable_distributions_over_the_eligible_arms(policy, problem, rng):
    for learner in (Learner(policy, problem), taught(policy, problem, rng)):
        before = {name: table.copy() for name, table in learner.state.items()}
        strategy = strategy_of(learner, 40, pending=rng.integers(3, size=4))
        for rows, turns in ((1, 1), (1, 1000), (9, 1), (9, 9)):
            eligible = eligible_sets(problem, rows, rng)
            query = Query(eligible, turns, contexts_for(problem, rows, rng))
            shares = strategy.probabilities(query)
            assert_distribution(shares, eligible)
            np.testing.assert_array_equal(shares, strategy.probabilities(query))
        for name, table in before.items():
            np.testing.assert_array_equal(learner.state[name], table, err_msg=name)


@every_policy
@every_problem
def test_learning_adds_up_and_can_be_taken_back(policy, problem, rng):
    seen, _ = outcomes(policy, problem, rng)
    at_once, in_parts = prepared(policy, problem, seen), prepared(policy, problem, seen)
    at_once.learn(seen)
    in_parts.learn(seen.take(slice(25, None)))
    for share in (0.25, 0.75):
        in_parts.learn(replace(seen, weight=share * seen.weight).take(slice(25)))
    assert_same_sums(at_once.sums, in_parts.sums)

    at_once.learn(replace(seen, weight=-seen.weight))
    assert_same_sums(at_once.sums, prepared(policy, problem, seen).sums)
    query = Query(np.ones((1, 4), bool), contexts=contexts_for(problem, 1, rng))
    assert_distribution(strategy_of(at_once).probabilities(query), query.eligible)


@every_policy
@every_problem
@pytest.mark.parametrize("full", [False, True], ids=["one_reward", "full_feedback"])
def test_layers_do_not_mix_and_batching_does_not_matter(policy, problem, full, rng):
    seen, rewards = outcomes(policy, problem, rng, rows=12)
    layer = rng.integers(2, size=12)
    together = prepared(policy, problem, seen, layers=2)
    together.learn(replace(seen, layer=layer), rewards if full else None)
    for each in range(2):
        alone = prepared(policy, problem, seen)
        for row in np.flatnonzero(layer == each)[:, None]:
            alone.learn(seen.take(row), rewards[row] if full else None)
        assert_same_sums(alone.sums, {name: t[[each]] for name, t in together.sums.items()})


@pytest.mark.parametrize("policy", [p for p in USUAL if p.separable], ids=label)
def test_a_separable_policy_needs_no_eligibility_and_touches_one_arm(policy, rng):
    seen, _ = outcomes(policy, PLAIN, rng)
    seen = seen.take(seen.arm == 0)
    told, untold = Learner(policy, PLAIN), Learner(policy, PRICED)
    told.learn(seen)
    untold.learn(replace(seen, eligible=None))
    for name in told.sums.keys() & untold.sums.keys():
        if told.tables[name].per_arm:
            assert not told.state[name][:, 1:].any(), name
        if told.tables[name] == untold.tables[name] and not policy.uses_context:
            np.testing.assert_allclose(told.state[name], untold.state[name], err_msg=name)


@pytest.mark.parametrize("policy", [p for p in VARIANTS if p.model_fields_set], ids=label)
def test_choosing_parameters_do_not_affect_learning(policy, rng):
    defaults = {
        name: type(policy).model_fields[name].default for name in policy.choosing_parameters
    }
    seen, rewards = outcomes(policy, PLAIN, rng)
    learners = Learner(policy, PLAIN), Learner(policy.model_copy(update=defaults), PLAIN)
    for learner in learners:
        learner.learn(seen)
        learner.learn(seen, rewards)
    assert_same_sums(learners[0].sums, learners[1].sums)


@every_policy
@pytest.mark.parametrize("arms", [1, 2, 2000])
def test_any_number_of_arms_fills_a_slate(policy, arms, rng):
    query = Query(np.ones((1, arms), bool), turns=3)
    slates = draw_slates(strategy_of(taught(policy, Problem(arms), rng)), query, rng, 3, 2)
    assert all(len(set(slate)) == min(arms, 2) for slate in slates.arm.tolist())
    assert (slates.probability > 0).all()


@every_policy
def test_a_first_burst_is_spread_over_all_arms(policy):
    query = Query(np.ones((1, 4), bool), turns=10_000)
    shares = np.array(
        [
            policy.strategy(PLAIN, Learner(policy, PLAIN).state, Progress(0, np.zeros((1, 4))), rng)
            .probabilities(query)[0]
            for rng in np.random.default_rng(0).spawn(30)
        ]
    )  # fmt: skip
    # A policy that counts wins in 16 draws has a standard error of 0.02 over 30 tries.
    np.testing.assert_allclose(shares.mean(axis=0), 0.25, atol=0.07)


def final_shares(policy, world, rounds=2000, runs=10):
    result = simulate(
        world,
        playing(policy),
        rounds,
        runs,
        learn_every=40,
        full_feedback=policy.needs_full_feedback,
    )
    return result.pulls.mean(axis=0) / rounds


learners = pytest.mark.parametrize(
    "policy", [p for p in USUAL if not isinstance(p, Uniform)], ids=label
)


@learners
def test_it_finds_the_best_arm(policy):
    shares = final_shares(policy, Bernoulli([0.2, 0.1, 0.9, 0.3], PLAIN))
    assert shares[2] > 0.45  # An even split gives 0.25.


@learners
def test_with_prices_it_maximizes_profit_and_not_sales(policy):
    shares = final_shares(policy, Bernoulli([1.0, 0.95, 0.8, 0.7], PRICED))
    assert shares.argmax() == 3
    assert shares[3] > shares[0] + 0.1


@learners
def test_a_warm_start_favours_the_arm_with_the_better_history(policy):
    learner = Learner(policy, PLAIN)
    means = np.array([0.2, 0.2, 0.8, 0.2])
    learner.warm_start(Observations.of(np.arange(4), means, square=means, weight=np.full(4, 5e3)))
    shares = strategy_of(learner).probabilities(Query(np.ones((1, 4), bool)))
    assert shares[0, 2] > 0.8


@pytest.mark.parametrize("policy", [p for p in USUAL if isinstance(p, ForgettingPolicy)], ids=label)
def test_forgetting_everything_leaves_a_fresh_policy(policy, rng):
    policy = type(policy)(**policy.model_dump(exclude_defaults=True), half_life=10)
    learner = taught(policy, PLAIN, rng)
    learner.advance(100_000)
    query = Query(np.ones((1, 4), bool), turns=8)
    np.testing.assert_allclose(
        strategy_of(learner).probabilities(query),
        strategy_of(Learner(policy, PLAIN)).probabilities(query),
    )


@every_policy
def test_the_same_seed_gives_the_same_decisions(policy):
    def play():
        return final_shares(policy, Bernoulli([0.5, 0.4, 0.5, 0.6], PLAIN), rounds=200, runs=2)

    np.testing.assert_array_equal(play(), play())


@pytest.mark.parametrize("kind", POLICIES.values(), ids=POLICIES)
def test_it_describes_itself_and_refuses_what_it_does_not_know(kind):
    assert kind.__doc__
    assert all(
        field.get("description") for field in kind.model_json_schema()["properties"].values()
    )
    assert policy_named(kind.name.upper().replace("_", "-")) is kind
    with pytest.raises(ValidationError, match="no_such_parameter"):
        kind(no_such_parameter=1)
    for name in kind.model_fields:
        for bad in (float("nan"), -1, "abc"):
            with pytest.raises(ValidationError) as refusal:
                kind(**{name: bad})
            assert name in [error["loc"][0] for error in refusal.value.errors()]


@pytest.mark.parametrize("kind", POLICIES.values(), ids=POLICIES)
def test_its_docstring_has_an_example_that_runs(kind):
    names = {kind.__name__: kind}
    example = doctest.DocTestParser().get_doctest(kind.__doc__, names, kind.name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed
