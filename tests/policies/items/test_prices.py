import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.items.prices import ItemTerms, PriceSteps, is_allowed

MULTIPLIERS = np.array([0.5, 0.9, 0.99, 1.0, 1.01, 1.1, 2.0])
CENTS = st.integers(0, 20_000).map(lambda cents: cents / 100)
BOUND = st.just(math.nan) | CENTS
ROUNDING = st.sampled_from([(0.01, 0.0), (1.0, 0.99), (0.05, 0.0), (0.1, 0.09), (10.0, 9.0)])


def prices_of(terms, *rounding):
    return PriceSteps(MULTIPLIERS, *rounding).prices(ItemTerms(*np.array(terms)[:, None]))[0]


@settings(max_examples=400)
@given(st.tuples(CENTS, CENTS, BOUND, BOUND), ROUNDING)
def test_a_price_is_allowed_and_rounded_and_on_its_own_side_of_the_list_price(terms, rounding):
    prices, listed, (step, ending) = prices_of(terms, *rounding), terms[0], rounding
    assert prices[3] == listed
    assert ((prices - listed) * (MULTIPLIERS - 1) >= 0).all()
    assert (np.diff(prices) >= 0).all()
    assert (np.abs(prices - listed) <= 2 * listed * np.abs(MULTIPLIERS - 1) + 1e-9).all()
    for price in set(prices.tolist()) - {listed}:
        assert price > 0
        assert is_allowed(price, *terms)
        assert price == round(round((price - ending) / step) * step + ending, 2)


@given(CENTS.filter(bool))
def test_without_bounds_a_price_is_the_nearest_cent(listed):
    prices = prices_of((listed, 0.0, math.nan, math.nan))
    assert (np.abs(prices - listed * MULTIPLIERS) <= 0.005 + 1e-9).all()


def test_of_arms_with_one_price_the_control_or_else_the_nearest_stays():
    prices = np.array([[38.0, 38.0, 39.6, 40, 40, 40, 40]])
    everything = np.ones((1, 7), bool)
    assert np.flatnonzero(PriceSteps(MULTIPLIERS).distinct(prices, everything)).tolist() == [
        1,
        2,
        3,
    ]
    with_control = PriceSteps(MULTIPLIERS, control=5)
    assert np.flatnonzero(with_control.distinct(prices, everything)).tolist() == [1, 2, 5]
    only_far = np.array([[True, False, False, False, False, False, True]])
    assert (with_control.distinct(prices, only_far) == only_far).all()
