"""The baseline: an experiment of its own for each product, under `auto`."""

import numpy as np

from policies.auto import Auto
from policies.core.problem import Problem
from policies.simulation.catalogue.markets import Market
from policies.simulation.catalogue.traffic import ROUNDS, purchases
from policies.simulation.players import Offer, PolicyPlayer


def can_price_alone(market: Market) -> bool:
    """Only shops that stay as they are, sell single units and have a few kinds of cost."""
    changing = market.seasons or market.repricing or market.delay or market.lifetime < 1
    other = market.daily or market.basket > 1 or market.visitor_spread or market.priced_right
    return not (changing or other or market.sale or market.shipments)


def price_alone(market: Market, seed: int) -> float:
    """The expected profit, over that of list prices, in the shop that `price_shop` meets.

    Products that have one share of cost, and visits within a factor of two, are played together
    as the runs of one simulation. Each then gets the mean of their visits.
    """
    shop_rng, _, rng = np.random.default_rng(seed).spawn(3)
    shop, steps = market.shop(shop_rng), np.array(market.steps, np.float64)
    visits = shop.popularity * market.visits
    kinds = np.column_stack([(shop.unit_cost / shop.list_price).round(6), np.log2(visits) // 1])
    earned = at_list = 0.0
    for kind in np.unique(kinds, axis=0):
        products = np.flatnonzero((kinds == kind).all(axis=1))
        margins, demand = steps - kind[0], shop.demand(products, steps)
        problem = Problem(len(steps), steps, margins=margins)
        player = PolicyPlayer(Auto(), problem, len(products), rng)
        eligible = np.tile((margins >= 0) | (steps == 1), (len(products), 1, 1))
        each = max(round(visits[products].mean()), 1)
        worth = visits[products] * shop.list_price[products]
        for turns in map(len, np.array_split(range(each), min(each, ROUNDS))):
            arms = player.choose(Offer(turns, eligible, None))
            expected = np.take_along_axis(demand, arms, axis=1)
            player.learn(purchases(market, expected.ravel(), rng).reshape(arms.shape), None)
            earned += worth @ (expected * margins[arms]).sum(axis=1) / each
        at_list += worth @ shop.rate[products] * (1 - kind[0])
    return earned / at_list - 1
