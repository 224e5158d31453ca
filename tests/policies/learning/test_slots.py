"""Slot effects: right where the data show them, and unknown where they do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies.core.problem import Contexts, Problem
from policies.core.registry import POLICIES
from policies.learning.learned_state import LearnedState
from policies.learning.slots import SlotEffects, strata_of, with_centres
from policies.stochastic.thompson import Thompson
from tests.policies.learning.serving import Serving

TRUTH = np.array([1.0, 0.7, 0.5, 0.4])
RANKS = np.array([0.3, 0.15, 0.08, 0.04])


def fitted(count, clicks):
    return SlotEffects.of(1.0 * count, 1.0 * clicks, 1.0 * clicks)


def test_an_arm_is_not_blamed_for_its_slot_nor_a_slot_for_its_arms():
    """Better arms mostly get higher slots, so the slots' plain means fall far too steeply."""
    count = 12_000 + 50_000 * np.eye(4, dtype=int)
    clicks = np.random.default_rng(0).binomial(count, np.outer(RANKS, TRUTH))
    assert clicks[:, 3].sum() / clicks[:, 0].sum() < 0.3
    # Each slot has 3,000 clicks or more: a standard error of about 0.012.
    assert fitted(count, clicks).known() == pytest.approx(TRUTH, abs=0.04)


@pytest.mark.parametrize("usual", [1e6, 1e9, 1e14])
def test_a_few_swaps_among_any_number_of_usual_places_show_the_effects(usual):
    count = 20_000 * (np.eye(4, k=1) + np.eye(4, k=-1)) + usual * np.eye(4)
    effects = fitted(count, count * np.outer(RANKS, TRUTH))
    assert effects.known() == pytest.approx(TRUTH, abs=0.005)


def test_only_slots_that_arms_link_to_the_top_are_known():
    count = 1e6 * np.eye(4)
    assert np.isnan(fitted(count, count * np.outer(RANKS, TRUTH)).known()[1:]).all()
    count[[0, 1, 2, 3], [1, 0, 3, 2]] = 1e5
    effects = fitted(count, count * np.outer(RANKS, TRUTH))
    assert effects.known() == pytest.approx([1, 0.7, np.nan, np.nan], abs=0.005, nan_ok=True)
    assert effects.exposures[3] / effects.exposures[2] == pytest.approx(0.8, abs=0.005)


def test_what_is_reported_is_seldom_far_off():
    rng, errors = np.random.default_rng(0), []
    for swaps in np.geomspace(10, 30_000, 300).astype(int):
        count = swaps * (np.eye(4, k=1) + np.eye(4, k=-1)) + 100_000 * np.eye(4)
        clicks = rng.binomial(count.astype(int), np.outer(RANKS, TRUTH))
        errors += list(np.abs(fitted(count, clicks).known() - TRUTH)[1:])
    reported = np.array(errors)[~np.isnan(errors)]
    assert 200 < len(reported) < 600
    assert np.mean(reported > 0.15) < 0.02


@given(st.integers(0, 10**6), st.integers(2, 13), st.sampled_from([1.0, 1e3, 1e14]))
def test_any_sums_give_usable_exposures(seed, groups, most):
    rng = np.random.default_rng(seed)
    count = most ** rng.random((5, groups)) * (rng.random((5, groups)) < 0.5)
    effects = fitted(count, count * rng.choice([0, 1e-9, 0.5, 1], count.shape))
    assert effects.exposures[0] == effects.known()[0] == 1
    assert (effects.exposures > 0).all()
    assert np.isfinite(effects.exposures).all()


@given(st.integers(0, 10**6), st.integers(1, 59))
def test_a_context_keeps_its_stratum_however_the_traffic_is_cut(seed, cut):
    rng = np.random.default_rng(seed)
    numbers = rng.choice([np.nan, -1e300, 0.0, 1.0, 7.5], (60, 2))
    contexts = Contexts(numbers, rng.integers(-1, 2, (60, 1)))
    first = contexts.take(slice(cut))
    early = with_centres(np.zeros((0, 0)), first, 16)
    late = with_centres(early, contexts.take(slice(cut, None)), 16)
    np.testing.assert_array_equal(late, with_centres(np.zeros((0, 0)), contexts, 16))
    np.testing.assert_array_equal(strata_of(early, first), strata_of(late, first))


@pytest.mark.parametrize("kind", ["category", "number"])
def test_a_slot_gets_no_credit_for_the_visitors_whom_its_arms_suit(kind):
    rng, rows = np.random.default_rng(0), 60_000
    taste, arm = rng.random(rows), rng.integers(2, size=rows)
    suits = (taste > 0.5) == arm
    position = 1 * (rng.random(rows) < np.where(suits, 0.1, 0.9))
    clicks = rng.random(rows) < np.where(suits, 0.4, 0.1) * TRUTH[position]
    as_number = Contexts(1e4 * taste[:, None] ** 3, np.zeros((rows, 0), int))
    as_category = Contexts(np.zeros((rows, 0)), 1 * (taste[:, None] > 0.5))
    problem = Problem(2, numbers=1) if kind == "number" else Problem(2, categories=(2,))
    learned = LearnedState(Thompson(), problem)
    totals = np.column_stack([np.ones(rows), clicks, clicks, np.ones(rows)])
    learned.add_history(arm, totals, position, as_number if kind == "number" else as_category)
    # By arm alone it is 0.25. The standard error is 0.02.
    if kind == "category":
        assert learned.exposure.known_effects(2) == pytest.approx([1, 0.7], abs=0.08)
    else:
        # One stratum holds visitors of both tastes, so some of the bias is left.
        assert 0.5 < learned.exposure.by_slot(2)[1] < 0.78
        assert learned.exposure.known_effects(2) == [1, None]


@pytest.mark.parametrize(
    ("worst", "best", "unseen", "seen"), [(-1, 1, 0, 1), (-5, 0, 0, -2), (1, 5, 1, 4), (9, 0, 9, 2)]
)
def test_effects_are_found_in_any_range(worst, best, unseen, seen):
    serving = Serving(
        POLICIES["uniform"](),
        Problem(4, low=min(worst, best), high=max(worst, best), minimize=worst > best),
    )
    made = serving.choose(4000, slots=4, default=unseen)
    looked = serving.rng.random(len(made.arm)) < 0.6 * TRUTH[made.position]
    serving.answer(made, np.where(looked, seen, unseen))
    assert serving.learned.exposure.known_effects(4) == pytest.approx(TRUTH, abs=0.06)


def test_decisions_from_before_the_first_slate_are_not_taken_back_from_its_sums():
    serving = Serving(Thompson(), Problem(4))
    alone, in_slates = serving.choose(500), serving.choose(100, slots=2)
    serving.answer(alone, np.ones(500))
    serving.answer(in_slates, np.ones(200))
    count, total, _ = serving.learned.exposure.served.table
    assert count.sum() == total.sum() == 200


@pytest.mark.parametrize("policy", ["auto", "thompson", "correlated_ucb", "lints"])
@pytest.mark.parametrize("worst", [0, -1])
def test_slates_from_before_the_effects_were_known_do_not_count_against_their_arms(policy, worst):
    serving = Serving(POLICIES[policy](), Problem(4, low=worst))
    made = serving.choose(5000, slots=4, default=0)
    assert (made.exposure == 1).all()
    serving.answer(made, serving.rng.random(20_000) < RANKS[made.arm] * TRUTH[made.position])
    state, _ = serving.learned.weighted_state(serving.now)
    sums = state["eras"].sum(axis=2) if policy == "auto" else next(iter(state.values()))
    means = worst + (1 - worst) * sums[0, :, 1] / sums[0, :, 0]
    # As stored, they are 0.65 of the truth. The largest standard error is 0.015.
    assert means == pytest.approx(RANKS, abs=0.04)
    _, total, _, exposure = serving.learned.weighted_totals(serving.now).T
    assert total / exposure == pytest.approx(means)
