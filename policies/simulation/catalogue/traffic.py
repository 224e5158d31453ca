"""The visits to a simulated shop, and what they buy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from policies.core.problem import Contexts, Floats, Ints
from policies.items.prices import ItemTerms
from policies.simulation.catalogue.markets import Market
from policies.simulation.catalogue.shop import Shop

ROUNDS = 100
_FIRST_ROUND = (0.01, 0.09, 0.3, 0.6)
"""It is cut into these parts, as the service fits the model most often at the start."""
_PERIODS, _PROMOTED = 10, 0.15
"""List prices and promotions change so many times, and this share of categories is promoted."""
_DAILY_NOISE = 0.3
"""The spread of a product's demand from day to day, beyond that of a Poisson count."""
_STALL, _SALE = (0.3, 0.5), (0.4, 0.6)


@dataclass(frozen=True)
class Round:
    """The visits between one fit and the next. Each array is (n,)."""

    number: int
    products: Ints
    terms: ItemTerms
    contexts: Contexts | None
    sensitivity: Floats
    season: Floats
    """What multiplies demand at every price."""


def rounds_in(market: Market) -> int:
    return max(market.visits // market.products, 1) if market.daily else ROUNDS


def traffic(market: Market, shop: Shop, rng: Generator) -> Iterator[Round]:
    rounds, size = rounds_in(market), market.products
    launched = rng.uniform(-market.lifetime, 1, size)
    changes = np.exp(rng.normal(0, market.repricing, (_PERIODS, 2, size)))
    promoted = rng.random((_PERIODS, max(market.categories, 1))) < _PROMOTED
    category = shop.features.categories[:, 0] if market.categories else np.zeros(size, np.int64)
    parts = [(number, 1.0) for number in range(rounds)]
    if not market.daily:
        parts[:1] = [(0, share) for share in _FIRST_ROUND]
    for number, share in parts:
        now = number / rounds
        shares, period = shop.popularity, int(now * _PERIODS)
        if market.lifetime < 1:
            shares = shares * ((launched <= now) & (now < launched + market.lifetime))
        products = np.arange(size)
        if not market.daily:
            visits = rng.multinomial(
                max(round(market.visits * share / rounds), 1), shares / shares.sum()
            )
            products = products.repeat(visits)
        price, cost = (changes[period] * [shop.list_price, shop.unit_cost])[:, products]
        price *= 1 - market.sale * (_SALE[0] <= now < _SALE[1])
        unbounded = np.full(len(products), np.nan)
        swing = np.sin(3 * np.pi * now) + rng.normal(0, 0.5) + 2 * promoted[period, category]
        yield Round(
            number,
            products,
            ItemTerms(price.round(2), cost, unbounded, unbounded),
            *_visitors(market, len(products), rng),
            np.exp(market.seasons * swing[products]),
        )


def _visitors(market: Market, count: int, rng: Generator) -> tuple[Contexts | None, Floats]:
    if not market.visitor_spread:
        return None, np.ones(count)
    device, age = rng.choice(3, count, p=[0.5, 0.3, 0.2]), rng.uniform(18, 80, count)
    effect = np.array([0.9, -0.5, -1.5])[device] + (49 - age) / 18
    return Contexts(age[:, None], device[:, None]), np.exp(market.visitor_spread * effect)


def purchases(market: Market, expected: Floats, rng: Generator) -> Floats:
    """The units that each visit buys."""
    if market.daily:
        days = rng.gamma(_DAILY_NOISE**-2, _DAILY_NOISE**2, len(expected))
        return rng.poisson(expected * days).astype(np.float64)
    buys = rng.random(len(expected)) < expected / market.basket
    return np.where(buys, rng.geometric(1 / market.basket, len(expected)), 0.0)


def arrivals(market: Market, now: int, orders: int, rng: Generator) -> Ints:
    """The round at whose end each of this round's orders is reported."""
    if not market.delay:
        return np.full(orders, now)
    start, end = np.multiply(_STALL, rounds := rounds_in(market))
    due = now + rng.exponential(market.delay * rounds, orders)
    return np.where((start <= due) & (due < end), end, due).astype(np.int64)
