"""Observed frequencies match the probabilities that are reported."""

import numpy as np
import pytest

from policies.core.base import Strategy
from policies.core.problem import Query
from policies.core.sampler import Mixing, _invert, draw, draw_slates

WEIGHTS = np.array([0.5, 0.3, 0.15, 0.05, 1e-300])
STRATEGY = Strategy(lambda q: WEIGHTS * q.eligible / (WEIGHTS * q.eligible).sum(1, keepdims=True))
ALL = np.ones((1, 5), bool)
ROWS = 40_000
MIXINGS = [
    Mixing(),
    Mixing(explore=0.2),
    Mixing(holdout=0.3),
    Mixing(explore=0.2, holdout=0.3, control=3),
    Mixing(explore=0.5, holdout=0.5, control=0),
    Mixing(holdout=1.0, control=1),
]
every_mixing = pytest.mark.parametrize("mixing", MIXINGS, ids=repr)


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def assert_frequencies(arms, probabilities):
    """Within 4.5 binomial standard errors, which chance exceeds once in 150,000 checks."""
    for arm in np.unique(arms):
        (reported,) = np.unique(probabilities[arms == arm].round(9))
        error = np.sqrt(reported * (1 - reported) / len(arms))
        assert np.mean(arms == arm) == pytest.approx(reported, abs=4.5 * error + 1e-9)


@every_mixing
@pytest.mark.parametrize("absent", [None, 0, 3])
def test_single_decisions(mixing, absent, rng):
    eligible = np.tile(np.arange(5) != absent, (ROWS, 1))
    drawn = draw(STRATEGY, Query(eligible), rng, mixing=mixing)
    assert absent not in drawn.arm
    assert_frequencies(drawn.arm[:, 0], drawn.probability[:, 0])
    assert drawn.held_out.mean() == pytest.approx(mixing.holdout, abs=0.012)


@every_mixing
def test_each_place_in_a_burst_has_the_reported_probabilities(mixing, rng):
    drawn = draw(STRATEGY, Query(ALL.repeat(ROWS, axis=0), 3), rng, 3, mixing)
    for place in range(3):
        assert_frequencies(drawn.arm[:, place], drawn.probability[:, place])


def test_a_burst_matches_the_shares_to_within_one_decision(rng):
    drawn = draw(STRATEGY, Query(ALL, 1000), rng, 1000)
    assert np.bincount(drawn.arm[0], minlength=5) == pytest.approx(1000 * WEIGHTS, abs=1)


def test_the_mixture_by_hand(rng):
    drawn = draw(STRATEGY, Query(ALL, 1000), rng, 1000, Mixing(0.2, 0.3, control=3))
    wanted = 0.5 * WEIGHTS + 0.2 / 5 + 0.3 * (np.arange(5) == 3)
    assert drawn.probability == pytest.approx(wanted[drawn.arm])
    assert drawn.least == pytest.approx(np.full((1, 1000), 0.04))
    assert (drawn.arm[drawn.held_out] == 3).all()


@every_mixing
def test_each_slot_of_a_slate_given_those_above(mixing, rng):
    drawn = draw_slates(STRATEGY, Query(ALL), rng, ROWS, 3, mixing)
    assert (np.diff(np.sort(drawn.arm, axis=1), axis=1) > 0).all()
    for slot in range(3):
        above = drawn.arm[:, :slot] @ 5 ** np.arange(slot)
        for same in (above == key for key in np.unique(above)):
            if same.sum() >= 500:
                assert_frequencies(drawn.arm[same, slot], drawn.probability[same, slot])


def test_a_slate_ends_when_its_eligible_arms_do(rng):
    eligible = np.array([[0, 0, 1, 0, 0], [1, 1, 0, 1, 0]], bool)
    drawn = draw_slates(STRATEGY, Query(eligible), rng, 2, 4)
    assert drawn.arm[0].tolist() == [2, -1, -1]
    assert sorted(drawn.arm[1]) == [0, 1, 3]


@pytest.mark.parametrize("arms", [577, 2000, 30_000])
def test_many_arms_are_drawn_at_the_same_points_as_few(arms):
    rng = np.random.default_rng(arms)
    shares = rng.random((200, arms)) ** 8 * (rng.random((200, arms)) < 0.05)
    points = np.vstack([rng.random((198, 1)), [[0.0], [1 - 1e-9]]])
    one_by_one = [
        _invert(row[None], point[None]).item() for row, point in zip(shares, points, strict=True)
    ]
    assert _invert(shares, points).ravel().tolist() == one_by_one
    last = _invert(shares, np.full((200, 1), np.nextafter(1, 0)))
    assert np.take_along_axis(shares, last, axis=1).min() > 0
