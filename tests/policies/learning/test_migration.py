"""What every registered policy must keep when the definition changes under it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.adversarial.costs import CostPolicy
from policies.auto import Auto
from policies.contextual.ridge import LinTS, LinUCB
from policies.core.base import ForgettingPolicy
from policies.core.problem import Contexts, Problem, Progress
from policies.features.layout import ColumnLayout, coarser
from policies.learning.learned_state import LearnedState
from policies.stochastic.explore_then_commit import CommittingPolicy, Etc
from policies.stochastic.thompson import Thompson
from policies.stochastic.ucb import Ucb
from tests.policies.learning.serving import Serving
from tests.policies.test_contract import (
    PLAIN,
    PRICES,
    USUAL,
    assert_distribution,
    every_policy,
    every_variant,
    label,
)

RATES = np.array([0.2, 0.1, 0.9, 0.3])
ALL = np.ones((1, 4), bool)


def priced(low, high, unit_cost=0.0):
    return replace(PLAIN, prices=PRICES, margins=PRICES - unit_cost, low=low, high=high)


def ranged(worst, best):
    return replace(PLAIN, low=min(worst, best), high=max(worst, best), minimize=worst > best)


CHANGES = {
    "wider": (PLAIN, ranged(0, 50)),
    "narrower": (ranged(-3, 4), PLAIN),
    "shifted": (ranged(0, 2), ranged(-1, 1)),
    "costs": (ranged(1, 0), ranged(7, 0)),
    "prices": (priced(0, 1), priced(-1, 5)),
    "unit_costs": (priced(0, 1), priced(0, 1, np.array([0.5, 1, 7, 2]))),
}
every_change = pytest.mark.parametrize(("old", "new"), CHANGES.values(), ids=CHANGES)


def for_policy(policy, problem):
    return replace(problem, numbers=1, categories=(2,)) if policy.uses_context else problem


def visit(serving, rows=60, slots=1):
    rng = serving.rng
    contexts = Contexts(rng.normal(size=(rows, 1)), rng.integers(2, size=(rows, 1)))
    default = 1.0 if serving.problem.worst > serving.problem.best else 0.0
    return serving.choose(rows, slots, contexts, default)


def reward(serving, made, rates=RATES):
    every_arm = 1.0 * (serving.rng.random((len(made.arm), len(rates))) < rates)
    full = serving.learned.learner.policy.needs_full_feedback
    serving.answer(made, every_arm if full else every_arm[np.arange(len(made.arm)), made.arm])


def with_pending(policy, problem, slots=1):
    """An experiment with closed windows and answers, and a last batch that is still unanswered."""
    serving = Serving(policy, problem)
    visit(serving, slots=slots)
    serving.close()
    for _ in range(3):
        reward(serving, visit(serving, slots=slots))
        serving.now += 5
    return serving, visit(serving, slots=slots)


def replayed(serving, notes=1.0, before=0):
    """Had the present definition held from the start. The first events' notes get a factor."""
    learned = LearnedState(serving.learned.learner.policy, serving.problem)
    for events in serving.recorded:
        factor = np.where(events.number < before, notes, 1.0)
        contexts = events.contexts if serving.problem.has_context else None
        learned.record(replace(events, note=events.note * factor, contexts=contexts))
    return learned


def assert_same_state(serving, other, but=()):
    found, wanted = (each.weighted_state(serving.now)[0] for each in (serving.learned, other))
    assert found.keys() == wanted.keys()
    for name in found.keys() - set(but):
        rounding = 1e-9 * (1 + np.abs(wanted[name]).max(initial=0))
        np.testing.assert_allclose(found[name], wanted[name], atol=rounding, err_msg=name)


def costs_and_rounds(serving):
    state, _ = serving.learned.weighted_state(serving.now)
    policy, idle = serving.learned.learner.policy, Progress(0, np.zeros((1, 4)))
    return policy.costs_and_rounds(serving.problem, state, idle)


@pytest.mark.parametrize("policy", [p for p in USUAL if not isinstance(p, CostPolicy)], ids=label)
@every_change
def test_sums_become_what_they_would_have_been_in_the_new_range(policy, old, new):
    serving, pending = with_pending(policy, for_policy(policy, old))
    assert serving.redefine(problem=for_policy(policy, new)) == ()
    reward(serving, pending)
    reward(serving, visit(serving))
    # Without pseudo-rewards, no level is ever read.
    assert_same_state(serving, replayed(serving), but=["levels"])


@every_change
@pytest.mark.parametrize("slots", [1, 3])
def test_so_do_those_of_auto_without_context(old, new, slots):
    serving, pending = with_pending(Auto(), old, slots)
    made, scale = serving.learned.made, (old.best - old.worst) / (new.best - new.worst)
    assert serving.redefine(problem=new) == ()
    reward(serving, pending)
    if slots == 1 or old.worst <= 0:
        # How many rewards are not zero is only estimated, if the worst has risen or slots differ.
        estimated = new.worst > old.worst or (slots > 1 and new.worst != old.worst)
        assert_same_state(serving, replayed(serving, scale, made), ["overall"] * estimated)
    assert_distribution(serving.shares(), ALL)


@pytest.mark.parametrize("policy", [Thompson(), Auto(), LinTS()], ids=label)
def test_a_default_in_a_low_slot_is_subtracted_whole_after_the_worst_cost_has_changed(policy):
    problem = ranged(1, 0)
    changed, unchanged = (with_pending(policy, problem, slots=3) for _ in range(2))
    changed[0].redefine(problem=ranged(7, 0))
    for serving, pending in (changed, unchanged):
        reward(serving, pending)
    changed[0].redefine(problem=problem)
    assert_same_state(changed[0], unchanged[0].learned, but=["overall"])


@pytest.mark.parametrize("policy", [p for p in USUAL if isinstance(p, CostPolicy)], ids=label)
@pytest.mark.parametrize("change", ["wider", "narrower", "shifted", "costs", "prices"])
def test_cumulative_costs_stand_as_they_did_in_the_new_units(policy, change):
    old, new = CHANGES[change]
    serving, pending = with_pending(policy, old)
    costs, rounds = costs_and_rounds(serving)
    assert serving.redefine(problem=new) == ()
    unit, new_unit = (
        np.ptp(p.value(p.rescale(np.array([[0.0], [1.0]])))[:, -1]) for p in (old, new)
    )
    assert costs_and_rounds(serving)[0] == pytest.approx(costs * new_unit / unit)
    assert costs_and_rounds(serving)[1] == pytest.approx(rounds)

    reward(serving, pending, (np.arange(4) == pending.arm[0]) == (old.best > old.worst))
    moved = costs_and_rounds(serving)[0] - costs * new_unit / unit
    assert moved[0].argmin() == pending.arm[0]
    assert np.ptp(moved) > 1e-3


@pytest.mark.parametrize(
    "policy", [p for p in USUAL[2:] + USUAL[:1] if not isinstance(p, CommittingPolicy)], ids=label
)
def test_traffic_leaves_a_leader_whose_unit_cost_has_eaten_its_margin(policy):
    serving = Serving(policy, priced(0, 1))
    for _ in range(15):
        reward(serving, visit(serving, 200))
    assert serving.shares().argmax() == 2
    assert serving.redefine(problem=priced(0, 1, np.array([0, 0, 7.0, 0]))) == ()
    assert serving.shares()[0, 2] < 0.1


@every_variant
def test_arms_that_come_and_go_leave_the_sums_of_the_others(policy):
    problem = for_policy(policy, PLAIN)
    serving, pending = with_pending(policy, problem)
    unchanged, _ = with_pending(policy, problem)
    more = replace(problem, arms=20, resolution=ColumnLayout.of(problem).resolution)
    assert serving.redefine(problem=more, rows=np.array([*range(4), *[-1] * 16])) == ()
    assert serving.redefine(problem=problem, rows=np.arange(4)) == ()
    for each in (serving, unchanged):
        reward(each, pending)
    assert_same_state(serving, unchanged.learned)


@every_policy
@settings(max_examples=4)
@given(st.lists(st.tuples(*[st.sampled_from([-1e9, -2, 0, 0.4, 1, 3, 1e12])] * 2), max_size=3))
def test_any_range_leaves_a_policy_that_can_choose(policy, ranges):
    """Also one that no longer holds the rewards so far, or the defaults of pending decisions."""
    serving, pending = with_pending(policy, PLAIN)
    for low, span in ranges:
        serving.redefine(problem=ranged(low, low + abs(span) + 0.1))
        assert_distribution(serving.shares(), ALL)
    reward(serving, pending)
    assert_distribution(serving.shares(), ALL)


def test_a_range_far_from_all_earlier_rewards_keeps_their_means_and_says_so():
    serving, _ = with_pending(Ucb(), PLAIN)
    (lost,) = serving.redefine(problem=ranged(0, 1e-12))
    assert "too far" in lost
    assert_distribution(serving.shares(), ALL)
    assert serving.redefine(Ucb(sigma=0.5)) == ()


@pytest.mark.parametrize("policy", [p for p in USUAL if isinstance(p, ForgettingPolicy)], ids=label)
@pytest.mark.parametrize(("old", "new"), [(None, 20), (20, None), ("3s", 50), (30, "10s")])
def test_a_default_is_subtracted_as_it_had_faded_under_each_half_life(policy, old, new):
    def with_half_life(half_life):
        return type(policy)(**policy.model_dump(exclude_defaults=True), half_life=half_life)

    serving = Serving(with_half_life(old), for_policy(policy, PLAIN))
    made = [visit(serving)]
    for half_life in (new, old):
        serving.now += 4
        assert serving.redefine(with_half_life(half_life)) == ()
        made.append(visit(serving))
    for events in made:
        serving.record(replace(events, created=events.created & False, counted=-events.counted))
    for name, table in serving.learned.learner.sums.items():
        scale = serving.learned.made**8 if name == "recent" else 1
        np.testing.assert_allclose(table / scale, 0, atol=1e-9, err_msg=name)


def test_a_new_half_life_neither_revives_nor_erases_history():
    serving = Serving(Etc(m=1000), PLAIN)
    reward(serving, visit(serving, 400))
    serving.redefine(Ucb(half_life="10s"))
    for half_life, count in ((None, 100), ("1s", 100), (None, 100 / 2**20)):
        serving.now += 20
        serving.redefine(Ucb(half_life=half_life))
        moments = serving.learned.weighted_state(serving.now)[0]["moments"]
        assert moments[..., 0].sum() == pytest.approx(count)


@pytest.mark.parametrize("old", USUAL, ids=label)
def test_a_change_of_policy_keeps_what_context_taught_or_says_that_it_is_lost(old):
    for new in USUAL:
        serving = Serving(old, for_policy(old, PLAIN))
        reward(serving, visit(serving))
        pending = visit(serving)
        lost = " ".join(serving.redefine(new, for_policy(new, PLAIN)))
        assert ("context" in lost) == (old.uses_context and not new.uses_context), new.name
        if new is old or (isinstance(old, CostPolicy) and isinstance(new, CostPolicy)):
            assert not lost
        if old.needs_full_feedback == new.needs_full_feedback:
            reward(serving, pending)
        if old.uses_context and new.uses_context:
            assert_same_state(serving, replayed(serving), but=["recent"])
        assert_distribution(serving.shares(), ALL)


def test_a_policy_that_comes_back_takes_nothing_from_a_table_that_started_again():
    serving, pending = with_pending(Auto(), for_policy(Auto(), PLAIN))
    serving.redefine(LinUCB())
    serving.redefine(Auto())
    reward(serving, pending)
    recent = serving.learned.learner.state["recent"]
    assert np.abs(recent).max() < 1e-9 * serving.learned.made**8


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("before", "batches"), [(0.6, 40), (0.9, 10)])
def test_a_change_that_auto_had_seen_outlasts_the_first_arm_with_features(before, batches, seed):
    serving = Serving(Auto(), Problem(2), seed)
    for rates in [np.array([before, 0.3])] * batches + [np.array([0.1, 0.3])] * (batches // 2):
        reward(serving, visit(serving, 200), rates)
    pending, (count, total, *_) = visit(serving), serving.learned.totals[0].T
    assert (total / count).argmax() == 0
    described = Problem(2, features=np.array([[np.nan], [1.0]]))
    assert serving.redefine(problem=described) == ()
    reward(serving, pending, np.array([0.1, 0.3]))
    assert_same_state(serving, replayed(serving), but=["recent"])
    assert serving.shares()[0, 1] > 0.9


@given(st.integers(0, 10**6), st.integers(0, 14), st.integers(0, 3), st.integers(1, 80))
@settings(max_examples=20)
def test_a_default_is_subtracted_whole_after_columns_have_been_merged(seed, numbers, texts, rows):
    problem = Problem(2, numbers=numbers, categories=(2, *[None] * texts, 3))
    serving, rng = Serving(LinUCB(), problem), np.random.default_rng(seed)

    def choose():
        values = np.exp(rng.normal(size=(rows, numbers)) ** 3) * rng.choice(
            [1, -1, np.nan], numbers
        )
        codes = rng.integers(-1, [2, *[70] * texts, 3], (rows, texts + 2))
        return serving.choose(rows, 1, Contexts(values, codes))

    made, resolution = [choose()], ColumnLayout.of(problem).resolution
    while resolution := next(coarser(resolution, problem), None):
        lost = serving.redefine(problem=replace(problem, resolution=resolution))
        assert all("room" in sentence for sentence in lost)
        assert serving.learned.learner.history is None
        made.append(choose())
    for events in made:
        serving.record(replace(events, created=events.created & False, counted=-events.counted))
    np.testing.assert_allclose(serving.learned.learner.state["products"], 0, atol=1e-7)


def test_stored_tables_that_are_not_the_policys_are_refused():
    serving, _ = with_pending(Thompson(), PLAIN)
    with pytest.raises(ValueError, match="not those of auto"):
        LearnedState(Auto(), PLAIN).restore(serving.learned.arrays())
