"""Prices a simulated shop with the code that serves, and measures what that earns."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policies.core.problem import Floats, Ints
from policies.core.sampler import Mixing
from policies.items.catalogue import Catalogue, Items
from policies.items.offers import draw_prices
from policies.items.prices import ItemTerms, PriceSteps
from policies.items.visits import Sales, Visits
from policies.simulation.catalogue.markets import Market
from policies.simulation.catalogue.traffic import Round, arrivals, purchases, rounds_in, traffic


class Earnings(NamedTuple):
    """Expected profits, over that of the shop's own list prices: 0.1 is 10% more."""

    best: float
    """Of each visit's best step."""
    served: float
    best_at_end: float
    shipped: float
    """Of the prices that are recommended at the end. These two are for the last round's visits."""
    regret: Floats
    """The estimate and the bounds that the stats would give."""
    true_regret: float
    covered: Ints
    """How many recommendations have the true gain in their interval, and how many there are."""


def price_shop(market: Market, seed: int) -> Earnings:
    run = ShopRun(market, seed)
    for visitors in run.rounds:
        run.play(visitors)
    return run.earnings()


class ShopRun:
    """One fresh shop and its catalogue, with no holdout. The model is fitted once a round."""

    def __init__(self, market: Market, seed: int) -> None:
        shop_rng, traffic_rng, self._rng = np.random.default_rng(seed).spawn(3)
        self.market, self.shop = market, market.shop(shop_rng)
        self.rounds = traffic(market, self.shop, traffic_rng)
        self.catalogue = Catalogue(market.item_kinds, market.context_kinds)
        self._steps = PriceSteps(np.array(market.steps, np.float64))
        self._control = market.steps.index(1)
        self._profits, self._regret = np.zeros(3), np.zeros(3)
        self._shipped, self._period, self._lost = np.ones(market.products), 0, 0.0
        self._orders: defaultdict[int, list[Sales]] = defaultdict(list)

    def play(self, visitors: Round) -> None:
        """Visits that are alike share one forecast, which is far quicker."""
        rng, model = self._rng, self.catalogue.model
        alike, kind = _alike(visitors)
        period = visitors.number * (self.market.shipments + 1) // rounds_in(self.market)
        if period > self._period:
            self._ship(alike)
        items, self._period = self._items(alike), period
        visits, demand = self._ask(items, alike)
        forecast = self.catalogue.fit().forecast(visits)
        nobody = np.zeros(len(demand), np.bool_)
        _, shares = draw_prices(forecast, visits, nobody, rng, Mixing(control=self._control))
        arm = (shares.cumsum(axis=1)[kind, :-1] < rng.random((len(kind), 1))).sum(axis=1)
        units = purchases(self.market, demand[kind, arm], rng)

        profit, count = demand * visits.margins, np.bincount(kind)
        served, usual = np.vecdot(profit, shares), self._unshipped(alike, profit)
        self._profits += np.array([usual[:, self._control], usual.max(axis=1), served]) @ count
        self._lost += count @ (profit.max(axis=1) - served)
        any_one = np.zeros(len(count), np.int64)
        any_one[kind] = arm
        self._regret += count @ forecast.regret(any_one)

        if len(count) == len(kind):
            notes = forecast.notes(shares, any_one).take(kind)
        else:
            by_arm = [forecast.notes(shares, np.full(len(count), k)) for k in range(len(profit.T))]
            notes = np.concatenate(by_arm).take(arm * len(count) + kind)
        rows = self.catalogue.describe(items, np.zeros(len(count)), np.zeros_like(count))[kind]
        sales = Sales(rows, notes, visitors.contexts, np.full(len(rows), np.nan), units)
        for each in self._reported(sales, visitors.number) if self.market.delay else [sales]:
            model.learn(each)
        self._last = alike, count

    def earnings(self) -> Earnings:
        alike, count = self._last
        visits, demand = self._ask(self._items(alike), alike)
        profit = demand * visits.margins
        advice = self.catalogue.fit().recommend(visits)
        gains = profit - profit[:, [self._control]]
        gain = np.where(advice.arm < 0, 0, gains[np.arange(len(count)), advice.arm])
        low, high = advice.interval.T * alike.season
        covered = ((low <= gain) & (gain <= high))[advice.arm >= 0]
        usual = self._unshipped(alike, profit)
        (at_list, best, served), at_end = self._profits, count @ usual[:, self._control]
        return Earnings(
            best=best / at_list - 1,
            served=served / at_list - 1,
            best_at_end=count @ usual.max(axis=1) / at_end - 1,
            shipped=float(count @ (profit[:, self._control] + gain) / at_end - 1),
            regret=self._regret / at_list,
            true_regret=self._lost / at_list,
            covered=np.array([covered.sum(), len(covered)]),
        )

    def _items(self, visitors: Round, shipped: bool = True) -> Items:
        products, terms = visitors.products, visitors.terms
        if shipped:
            terms = terms._replace(list_price=(terms.list_price * self._shipped[products]).round(2))
        return Items(list(map(str, products.tolist())), terms, self.shop.features.take(products))

    def _ask(self, items: Items, visitors: Round) -> tuple[Visits, Floats]:
        """The visits as the model is told of them, and the (n, K) units that they would buy."""
        eligible = np.ones((len(items.ids), len(self.market.steps)), np.bool_)
        visits, prices = self.catalogue.visits(items, visitors.contexts, self._steps, eligible)
        products = visitors.products
        usual = self.shop.list_price[products] if self.market.absolute else items.terms.list_price
        demand = self.shop.demand(products, prices / usual[:, None], visitors.sensitivity)
        return visits, demand * visitors.season[:, None]

    def _unshipped(self, visitors: Round, profit: Floats) -> Floats:
        """What the (n, K) `profit` would be if no recommendation had been shipped."""
        if not self.market.shipments:
            return profit
        visits, demand = self._ask(self._items(visitors, shipped=False), visitors)
        return demand * visits.margins

    def _ship(self, visitors: Round) -> None:
        visits, _ = self._ask(self._items(visitors), visitors)
        arm = self.catalogue.fit().recommend(visits).arm
        step = visits.log_ratios[np.arange(len(arm)), arm]
        self._shipped[visitors.products] *= np.exp(np.where(arm < 0, 0, step))

    def _reported(self, sales: Sales, now: int) -> list[Sales]:
        """Each decision counts as no sale at once, and its order when that arrives."""
        nothing, bought = np.zeros(len(sales.rows)), np.flatnonzero(sales.after)
        due = arrivals(self.market, now, len(bought), self._rng)
        for when in np.unique(due).tolist():
            late = bought[due == when]
            contexts = sales.contexts and sales.contexts.take(late)
            self._orders[when].append(
                Sales(
                    sales.rows[late], sales.notes[late], contexts, nothing[late], sales.after[late]
                )
            )
        return [sales._replace(after=nothing), *self._orders.pop(now, [])]


def _alike(visitors: Round) -> tuple[Round, Ints]:
    """One visit of each kind, and each visit's kind."""
    if visitors.contexts is not None:
        return visitors, np.arange(len(visitors.products))
    products, first, kind = np.unique(visitors.products, return_index=True, return_inverse=True)
    return replace(
        visitors,
        products=products,
        terms=ItemTerms(*(column[first] for column in visitors.terms)),
        sensitivity=visitors.sensitivity[first],
        season=visitors.season[first],
    ), kind
