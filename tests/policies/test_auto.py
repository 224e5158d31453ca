"""`auto` without context: cases with a known answer, and its regret in small worlds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.auto import Auto
from policies.auto.model import FittedModel
from policies.core.problem import Observations, Problem, Progress, Query
from policies.core.sampler import draw_slates
from policies.learning.learner import Learner
from policies.simulation.comparison import Setup
from policies.simulation.players import Offer, PolicyPlayer, playing
from policies.simulation.simulator import simulate
from policies.simulation.suite.rate_curves import with_trend
from policies.simulation.suite.scores import play
from policies.simulation.suite.trials import FURTHER, MAIN
from policies.simulation.suite.worlds import Drawn
from policies.simulation.worlds.stochastic import Bernoulli
from policies.stochastic.thompson import Thompson

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def side_by_side(arm, reward, **given):
    """Observations from an even split."""
    evenly = {"probability": np.full(len(arm), 1 / (arm.max() + 1))}
    return Observations.of(arm, reward, **(evenly | given))


def clicks(counts, rates, **given):
    """One row for each arm, standing for that many decisions."""
    rates = np.asarray(rates, dtype=float)
    weight = np.broadcast_to(counts, rates.shape).astype(float)
    return side_by_side(np.arange(len(rates)), rates, square=rates, weight=weight, **given)


def taught(problem, *batches):
    learner = Learner(Auto(), problem)
    for seen in batches:
        learner.advance(int(seen.weight.sum()))
        learner.learn(seen)
    return learner


def strategy_of(learner, decisions=10_000, pending=0.0):
    progress = Progress(decisions, np.zeros((1, learner.problem.arms)) + pending)
    return Auto().strategy(learner.problem, learner.state, progress, np.random.default_rng(0))


def shares_of(learner, eligible=True, **progress):
    query = Query(np.ones((1, learner.problem.arms), bool) & eligible)
    return strategy_of(learner, **progress).probabilities(query)[0]


def means_of(learner):
    return FittedModel(learner.problem, learner.state).arms.mean[0]


def priced(prices, most=1):
    prices = np.array(prices, dtype=float)
    return Problem(len(prices), prices, high=most)


@pytest.mark.parametrize("rate", [0.0, 0.03, 1.0])
def test_identical_arms_split_evenly(rate):
    np.testing.assert_allclose(shares_of(taught(Problem(12), clicks(200, [rate] * 12))), 1 / 12)


def test_with_the_leader_ruled_out_the_runner_up_leads():
    learner = taught(Problem(4), clicks(5000, [0.09, 0.05, 0.02, 0.01]))
    assert shares_of(learner, np.array([False, True, True, True]))[1] > 0.99


def test_each_row_of_a_query_is_answered_as_if_it_were_alone():
    rng = np.random.default_rng(0)
    learner = taught(Problem(60), clicks(rng.integers(0, 3, 60) * 400, rng.uniform(0, 0.1, 60)))
    eligible = rng.random((20, 60)) < 0.5
    together = strategy_of(learner).probabilities(Query(eligible))
    np.testing.assert_allclose(together, [shares_of(learner, row) for row in eligible])


def test_even_a_far_worse_arm_can_be_served():
    shares = shares_of(taught(Problem(2), clicks(5000, [0.9, 0.1])), decisions=10_000)
    assert 1e-5 < shares[1] < 1e-3


def test_an_arm_with_many_decisions_pending_gets_fewer():
    learner = taught(Problem(2), clicks([5000, 300], [0.05, 0.04]))
    assert shares_of(learner, pending=np.array([0, 3000]))[1] < shares_of(learner)[1] / 2


@pytest.mark.parametrize("new", [1, 300])
@pytest.mark.parametrize("seen_each", [100, 3000])
def test_new_arms_start_at_the_pooled_rate_and_do_not_flood_slates(new, seen_each):
    rng = np.random.default_rng(1)
    rates = rng.binomial(seen_each, rng.uniform(0.01, 0.05, 2000)) / seen_each
    learner = taught(Problem(2000 + new), clicks(seen_each, rates))
    np.testing.assert_allclose(means_of(learner)[2000:], rates.mean(), rtol=0.01)
    slates = draw_slates(strategy_of(learner), Query(np.ones((1, 2000 + new), bool)), rng, 100, 5)
    assert (slates.arm >= 2000).mean() < (0.35 if new > 1 else 0.02)


def test_a_new_arm_is_tried_even_when_the_leader_is_far_ahead_of_the_rest():
    learner = taught(Problem(11), clicks([50_000] + [3000] * 9, [0.05] + [0.02] * 9))
    assert shares_of(learner)[10] > 0.01


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(1, 10**6), st.lists(st.integers(0, 20).flatmap(lambda n: st.integers(0, 2**n))))
def test_learning_late_is_the_same_as_learning_at_once_and_so_is_taking_back(start, steps):
    seen = clicks([3, 5], [0.2, 0.6], note=np.array([0.3, -0.1]), probability=np.array([0.2, 0.8]))
    early, late = Learner(Auto(), Problem(2)), Learner(Auto(), Problem(2))
    early.advance(start)
    early.learn(seen)
    for step in steps:
        early.advance(step)
    aged = replace(seen, age=np.full(2, float(sum(steps))))
    late.advance(start + sum(steps))
    late.learn(aged)
    for name, table in early.state.items():
        np.testing.assert_array_equal(late.state[name], table)
    early.learn(replace(aged, weight=-seen.weight))
    assert not any(table.any() for table in early.sums.values())


def test_the_width_of_the_declared_range_hardly_matters():
    arm = np.repeat(np.arange(3), 40)
    took = np.random.default_rng(2).normal(np.array([200, 200, 215])[arm], 40)
    narrow, wide = (
        shares_of(taught(Problem(3), side_by_side(arm, 1 - took / limit)))
        for limit in (10_000, 1_000_000)
    )
    assert 0.4 < narrow.max() < 0.99
    np.testing.assert_allclose(narrow, wide, atol=0.01)


def test_one_huge_purchase_does_not_make_an_arm_the_leader():
    rng = np.random.default_rng(3)
    arm = np.tile(np.arange(4), 5000)
    spent = (rng.random(len(arm)) < np.array([0.05, 0.03, 0.03, 0.03])[arm]) * 0.002
    spent *= rng.lognormal(0, 1, len(arm))
    spent[1] = 0.5
    assert np.bincount(arm, spent).argmax() == 1
    learner = taught(Problem(4), side_by_side(arm, spent))
    assert means_of(learner).argmax() == 0
    # It is worth a closer look, but no more than the leader's share.
    assert shares_of(learner)[1] < 0.51


def test_rewards_below_zero_are_not_taken_for_rare_purchases():
    arm = np.tile(np.arange(2), 500)
    rewards = np.random.default_rng(4).normal(np.array([0.3, -0.2])[arm])
    means = means_of(taught(Problem(2), Observations.of(arm, rewards)))
    np.testing.assert_allclose(means, np.bincount(arm, rewards) / 500, atol=0.02)


def test_history_gives_way_to_traffic_that_contradicts_it():
    learner = Learner(Auto(), Problem(2))
    learner.warm_start(clicks(1e6, [0.10, 0.05]))
    learner.advance(3010)
    learner.learn(clicks([3000, 10], [0.01, 0.0]))
    assert means_of(learner)[0] < 0.02


def test_one_decision_does_not_make_an_import_stale():
    learner = taught(priced([10, 20, 30]), clicks([1, 0, 0], [0.0] * 3))
    learner.warm_start(clicks(1000, [0.5, 0.45, 0.1]))
    assert Auto().beliefs(learner.problem, learner.state)["memory_observations"] > 2900
    assert shares_of(learner, decisions=1)[1] > 0.9


def test_the_best_arm_wins_its_traffic_back_after_an_outage_at_the_start():
    def outage(rng, shape):
        return lambda time: np.tile([0.98 * (time > 0.01), 0.9, 0.8], (shape[0], 1))

    pulls = simulate(Drawn(3, outage), playing(Auto()), 10_000, 40, learn_every=25).pulls
    # Usually 0.9 of runs, give or take 0.05. Under Thompson none recovers.
    assert (pulls.argmax(axis=1) == 0).mean() > 0.65


def test_a_leader_that_fails_is_left_even_after_all_arms_once_failed_together():
    def course(rng, shape):
        def rates(time):
            usual = np.tile([0.98 if time < 0.5 else 0.4, 0.9, 0.8], (shape[0], 1))
            return usual * (0.05 if 0.1 < time < 0.15 else 1.0)

        return rates

    lost = simulate(Drawn(3, course), playing(Auto()), 10_000, 40, learn_every=50).pseudo_regret
    # Staying with it would lose 2,500.
    assert np.quantile(lost[:, -1] - lost[:, 49], 0.9) < 300


def test_a_brief_outage_of_all_arms_is_not_held_against_the_leader():
    def course(rng, shape):
        return lambda time: np.tile([0.98, 0.9, 0.8], (shape[0], 1)) * (not 0.2 < time < 0.215)

    lost = simulate(Drawn(3, course), playing(Auto()), 20_000, 30, learn_every=100).pseudo_regret
    # Usually 55, give or take 10. Staying with the runner-up would lose 1,250.
    assert lost[:, -1].mean() < 110


def test_rewards_that_never_vary_are_learned_at_once():
    class Constant(Bernoulli):
        def pay(self, means, rng):
            return means.copy()

    pulls = simulate(Constant([0.3, 0.5, 0.7]), playing(Auto()), 50_000, learn_every=250).pulls
    # The first 250 decisions are split evenly.
    assert pulls[0, :2].max() < 100


def test_a_jump_that_the_notes_missed_is_not_credited_to_the_arm_that_had_the_traffic():
    """The second arm is worse by 0.1 throughout, but has most of its traffic in the high spells."""
    low = clicks([800, 200], [0.2, 0.1], probability=np.array([0.8, 0.2]), note=np.full(2, 0.3))
    high = clicks([400, 600], [0.8, 0.7], probability=np.array([0.4, 0.6]), note=np.full(2, -0.3))
    learner = Learner(Auto(), Problem(2))
    learner.advance(2000)
    for seen in (low, high):
        learner.learn(seen)
    assert means_of(learner).argmax() == 0


def test_under_a_trend_arms_that_never_ran_together_are_still_compared():
    def runner_up_share(probability):
        given = {"probability": np.full(2, probability)}
        spells = [
            clicks(5000, np.array([0.05, 0.04]) + level, note=np.full(2, level), **given)
            for level in (-0.01, 0.01)
        ]
        return shares_of(taught(Problem(2), *spells))[1]

    assert runner_up_share(0.5) < 0.01
    assert runner_up_share(1.0) > 0.3


def test_full_feedback_settles_on_the_best_arm_under_a_trend():
    world = Drawn(
        3, with_trend(lambda rng, shape: lambda time: np.tile([0.1, 0.2, 0.1], (shape[0], 1)))
    )
    pulls = simulate(world, playing(Auto()), 10_000, 10, learn_every=100, full_feedback=True).pulls
    assert pulls[:, 1].min() > 9_500


def beliefs_after(trial, rounds=40_000):
    players = []

    def new_player(*arguments):
        players.append(PolicyPlayer(Auto(), *arguments))
        return players[0]

    simulate(trial.world, new_player, rounds, 7, learn_every=500)
    learner = players[0].learner
    states = (learner.state | {n: t[[run]] for n, t in learner.sums.items()} for run in range(7))
    each = [Auto().beliefs(learner.problem, state) for state in states]
    return {name: np.median([beliefs[name] for beliefs in each]) for name in each[0]}


def test_its_beliefs_tell_a_steady_world_from_a_trend_and_from_change():
    steady = beliefs_after(MAIN["clicks"])
    assert steady["pooled_rate"] == pytest.approx(0.03, abs=0.005)
    assert steady["memory_observations"] > 25_000
    assert steady["tide_probability"] < 0.4 < beliefs_after(MAIN["tide"])["tide_probability"]
    assert beliefs_after(FURTHER["switches"])["memory_observations"] < 15_000


def test_it_believes_nothing_before_any_data():
    assert set(Auto().beliefs(Problem(3), Learner(Auto(), Problem(3)).state).values()) == {None}


def selling(prices, cost=0.0):
    prices = np.array(prices, dtype=float)
    return Problem(len(prices), prices, margins=prices - cost)


PROBLEMS = {
    "plain": Problem(3),
    "one arm": Problem(1),
    "prices": selling([10, 20, 30]),
    "one price": selling([10]),
    "at a loss": selling([10, 20, 30], cost=25),
}


def played(problem, rewards, turns):
    """Its beliefs after each turn, when these are the rewards of the decisions in order."""
    player = PolicyPlayer(Auto(), problem, 1, np.random.default_rng(0))
    for turn in np.split(np.asarray(rewards, dtype=float), np.cumsum(turns)[:-1]):
        player.choose(Offer(len(turn), np.ones((1, 1, problem.arms), bool), None))
        player.learn(turn[None], None)
        yield Auto().beliefs(problem, player.learner.state)


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
@pytest.mark.parametrize("reward", [0.0, 0.3, 1.0])
def test_rewards_that_never_vary_tell_only_their_rate(problem, reward):
    for beliefs in played(problem, [reward] * 1003, [1, 1, 1, 500, 500]):
        assert beliefs.pop("pooled_rate") == pytest.approx(reward)
        assert set(beliefs.values()) == {None}


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
@pytest.mark.parametrize(("usual", "odd"), [(0, 1), (1, 0), (0, 1e-7)])
def test_one_odd_reward_makes_no_trend_and_no_impossible_belief(problem, usual, odd):
    rewards = np.where(np.arange(3000) == 1200, odd, usual)
    beliefs = list(played(problem, rewards, [1] * 10 + [990, 1000, 1000]))[-1]
    assert beliefs["pooled_rate"] == pytest.approx(usual, abs=0.02)
    assert (beliefs["prior_observations"] is None) == (problem.arms == 1)
    assert 2500 < beliefs["memory_observations"] < 3001
    assert beliefs["tide_probability"] < 0.8
    assert abs(beliefs["tide_level"]) <= 1


@pytest.mark.parametrize(("later", "level"), [(0.3, 0.6), (0.1, -0.6)])
def test_the_tide_level_is_how_far_rewards_run_from_their_average(later, level):
    rates = np.repeat([0.2, later], [18_000, 2000])
    rewards = np.random.default_rng(1).random(len(rates)) < rates
    beliefs = list(played(Problem(1), rewards, [1000] * 20))[-1]
    # A change of 0.09 is 0.55 of m (1 - m). The last few hundred rewards leave about 0.12 of noise.
    assert beliefs["tide_level"] == pytest.approx(level, abs=0.3)


@pytest.mark.parametrize("most", [1, 20])
def test_prices_of_10_20_and_30_that_convert_at_10_7_and_3_percent_settle_on_20(most):
    class Shop(Bernoulli):
        def pay(self, means, rng):
            units = rng.integers(1, 4, means.shape) if most > 1 else 1
            return super().pay(means, rng) * units / most

    world = Shop([0.03, 0.10, 0.07], priced([30, 10, 20], most))
    pulls = simulate(world, playing(Auto()), 20_000, 20, learn_every=250).pulls
    assert (pulls.argmax(axis=1) == 2).all()
    assert pulls[:, 2].mean() > 0.85 * 20_000


def test_an_untried_price_lies_between_its_neighbours():
    learner = taught(priced([30, 10, 20]), clicks([9000, 9000, 0], [0.02, 0.10, 0.0]))
    assert 0.03 < means_of(learner)[2] < 0.08


def test_a_lucky_streak_cannot_lift_a_price_above_the_demand_at_a_lower_one():
    learner = taught(priced([10, 20, 30]), clicks([50_000, 50_000, 20], [0.10, 0.02, 0.3]))
    assert means_of(learner)[2] < 0.03


def test_arms_at_one_price_may_differ_either_way():
    for rates in ([0.02, 0.06], [0.06, 0.02]):
        learner = taught(priced([10, 10]), clicks(20_000, rates))
        np.testing.assert_allclose(means_of(learner), rates, rtol=0.05)


ROWS = st.lists(
    st.tuples(
        st.integers(0, 3),
        st.sampled_from([0.0, 1e-9, 1e-4, 0.3, 0.98, 1 - 1e-9, 1.0, 50.0]),
        st.sampled_from([1e-7, 0.02, 1.0, 1e4, 1e12]),
        st.sampled_from([-9.0, -1.0, 0.0, 0.1, 9.0]),
        st.sampled_from([0.0, 100.0, 1e5, 1e9]),
    ),
    min_size=1,
    max_size=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(rows=ROWS, prices=st.sampled_from([None, [5, 5, 5, 5], [0, 1, 1e3, 1e9]]))
def test_any_data_give_a_distribution_and_finite_notes(rows, prices):
    arm, reward, weight, note, age = map(np.array, zip(*rows, strict=True))
    learner = Learner(Auto(), priced(prices) if prices else Problem(4))
    learner.advance(10**6)
    given = {"weight": weight, "note": note, "age": age, "probability": np.full(len(arm), 0.3)}
    learner.learn(Observations.of(arm, reward, square=reward * np.minimum(reward, 1), **given))
    shares = shares_of(learner)
    assert (shares > 0).all()
    assert shares.sum() == pytest.approx(1)
    assert np.isfinite(strategy_of(learner).notes(None, np.zeros((1, 1), int))).all()
    assert all(
        x is None or np.isfinite(x) for x in Auto().beliefs(learner.problem, learner.state).values()
    )


# Each ratio has a standard error of up to 0.1, and each limit is about two above the usual.
@pytest.mark.parametrize(
    ("world", "runs", "limit"),
    [
        ("clicks", 20, 1.0),
        ("many-arms", 20, 0.7),
        ("demand", 20, 0.7),
        ("revenue", 120, 0.9),
        ("switches", 60, 0.6),
    ],
)
def test_it_loses_less_than_thompson(world, runs, limit):
    trial, setup = (MAIN | FURTHER)[world], Setup(30_000, runs, learn_every=500)
    assert play(trial, Auto(), setup).mean < limit * play(trial, Thompson(), setup).mean


def test_an_adversary_that_moves_all_arms_costs_it_far_less_than_thompson():
    trial, setup = MAIN["adversary"], Setup(50_000, 100, learn_every=250)
    # Usually 0.45, give or take 0.1. With the notes alone, and no IPW sums, it is about 1.
    assert play(trial, Auto(), setup).mean < 0.7 * play(trial, Thompson(), setup).mean


@pytest.mark.parametrize(("world", "runs"), [("clicks", 400), ("long-tail", 100)])
def test_its_unlucky_runs_are_no_worse_than_thompsons(world, runs):
    trial, setup = (MAIN | FURTHER)[world], Setup(40_000, runs, learn_every=1000)
    assert play(trial, Auto(), setup).p95 < play(trial, Thompson(), setup).p95


def test_an_arm_left_alone_for_long_is_trusted_less_than_one_with_the_same_recent_data():
    """Without this, the unluckiest runs with ten steady arms are worse than Thompson's."""
    neglected, busy, recent = ([0, 2000, 0], [100_000, 0, 0], [0, 0, 2000])
    learner = taught(
        Problem(3), *(clicks(n, [0.05, 0.04, 0.04]) for n in (neglected, busy, recent))
    )
    arms = FittedModel(learner.problem, learner.state).arms
    trusted = (arms.count / (arms.own_count + arms.prior_count))[0]
    assert trusted[1] < 0.9 < 0.99 < trusted[2]
