"""Whole shops, at sizes that take moments. The manual has the figures at full size."""

from dataclasses import replace

import numpy as np
import pytest

from policies.simulation.catalogue import traffic
from policies.simulation.catalogue.markets import MARKETS
from policies.simulation.catalogue.pricing import price_shop
from policies.simulation.catalogue.scores import Score


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(traffic, "ROUNDS", 20)


def small(name, **changes):
    return replace(MARKETS[name], **{"products": 100, "visits": 80_000, "rate": 0.15} | changes)


@pytest.mark.parametrize(
    "market",
    [
        small("constant", categories=4),
        small("delayed", categories=4, repricing=0.05, basket=1.5, lifetime=0.7),
        small("visitors", categories=4, visits=30_000, rate=0.3),
        small("daily", categories=4, visits=4000, rate=20),
    ],
    ids=lambda market: market.about,
)
def test_it_wins_much_of_the_possible_gain_and_its_intervals_hold(market):
    score = Score.of([price_shop(market, seed) for seed in range(3)])
    assert 0.4 < score.won < score.shipped_share <= 1
    assert score.regret_held == 1
    assert score.gain_held > 0.75


def test_little_is_lost_where_list_prices_are_best():
    score = Score.of([price_shop(small("anchored", categories=4), seed) for seed in range(3)])
    assert (score.best, score.won) == (0, None)
    assert -0.015 < score.served < 0


@pytest.mark.parametrize("name", MARKETS)
def test_every_world_has_the_elasticity_that_it_states(name):
    shop = (market := MARKETS[name]).shop(np.random.default_rng(0))
    below, listed, above = shop.demand(np.arange(50), np.exp([-1e-4, 0, 1e-4])).T
    np.testing.assert_allclose(listed, shop.rate[:50])
    kink = {"anchored": 1.3}.get(name, 1)
    np.testing.assert_allclose(np.log(below / above) / 2e-4, kink * shop.elasticity[:50], rtol=1e-3)
    assert shop.features.categories.shape == (market.products, len(market.item_kinds.categories))


def test_shipping_the_recommendations_again_and_again_does_not_run_prices_up():
    market = small("shipped", categories=4, visits=200_000, costs=(0.55, 0.65), elasticity=1.5)
    score = Score.of([price_shop(market, seed) for seed in range(3)])
    assert score.shipped_share > 0.7


def test_what_was_learned_during_a_sale_does_not_spoil_prices_after_it():
    market = small("sale", categories=4, visits=200_000)
    score = Score.of([price_shop(market, seed) for seed in range(3)])
    assert score.won > 0.5
    assert score.shipped > -0.005
