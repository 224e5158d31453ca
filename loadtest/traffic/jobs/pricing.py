"""A price test: visitors come back, orders have several units, and some are refunded."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from loadtest.traffic.jobs.base import Delivery, Job, JobOptions, Visit, stamp
from loadtest.traffic.totals import Event, Json
from policies.simulation.suite.rate_curves import smooth_demand

_STEPS = np.array([0.7, 0.85, 1.0, 1.15, 1.3, 1.45])
"""The prices, as multiples of today's price, which is the control."""
_CONTROL = 2
_HOLDOUT = 0.1
_MOST_UNITS = 5
_ORDERS = {1: 0.6, 2: 0.25, 3: 0.14, 40: 0.01}
"""The share of orders of each size. The last is a reseller's, and is clipped."""
_SECOND_ORDERS, _REFUNDS, _RETURNING = 0.05, 0.08, 0.2
_REMEMBERED = 100


def _units_kept() -> float:
    """The mean number of units that one buyer keeps."""
    first = [(min(units, _MOST_UNITS), share * (1 - _REFUNDS)) for units, share in _ORDERS.items()]
    return sum(
        share * ((1 - _SECOND_ORDERS) * units + _SECOND_ORDERS * min(units + 1, _MOST_UNITS))
        for units, share in [*first, (0, _REFUNDS)]
    )


@dataclass(frozen=True)
class _Product:
    name: str
    buys: dict[str, float]
    margin: dict[str, float]
    """Expected, per visitor."""
    best: float
    today: float
    visited: deque[tuple[Json, Json]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    """The latest visitors' requests and decisions."""


class Pricing(Job):
    """A sticky experiment for each product, with six prices, a control and a holdout."""

    unit = "money"

    def __init__(self, options: JobOptions, products: int = 300) -> None:
        super().__init__(options)
        demand = smooth_demand(self.rng, (products, len(_STEPS)))(0.0)
        self._products = [self._product(number, buys) for number, buys in enumerate(demand, 1)]
        self._units = self._returns = 0

    def visits(self, count: int) -> list[Visit]:
        product = self.visitors.choice(self._products)
        return [self._visit(product) for _ in range(count)]

    def _visit(self, product: _Product) -> Visit:
        if self.visitors.random() < _RETURNING and product.visited:
            request, first = self.luck.choice(product.visited)
            return Visit(request, partial(self._return, first))
        self._units += 1
        request = {"experiment": product.name, "unit": f"visitor-{self._units}"}
        return Visit(request, partial(self._react, product, request))

    def findings(self, stats: dict[str, Json]) -> Json:
        def leader(product: _Product) -> str:
            arms = stats[product.name]["arms"]
            return max(product.margin, key=lambda arm: arms[arm]["share"])

        products = self._products
        led, best = [p.margin[leader(p)] for p in products], [p.best for p in products]
        return {
            "returning_visits": self._returns,
            "products_led_by_the_best_price": int(np.equal(led, best).sum()),
            "share_of_best_margin_at_leading_prices": sum(led) / sum(best),
            "share_of_best_margin_at_the_control": sum(p.today for p in products) / sum(best),
        }

    def _product(self, number: int, buys: np.ndarray) -> _Product:
        today = self.rng.integers(10, 100)
        prices, cost = (today * _STEPS).round(2), round(today * self.rng.uniform(0.3, 0.6), 2)
        names = [f"{price:.2f}" for price in prices]
        name = self.define(
            f"product-{number:03}",
            {"max": _MOST_UNITS, "aggregate": "sum", "clip": True, "window": "1h"},
            arms=[{"name": name, "price": float(name), "unit_cost": cost} for name in names],
            control=names[_CONTROL],
            holdout=_HOLDOUT,
            sticky="24h",
        )
        margins = ((prices - cost) * buys * _units_kept()).tolist()
        rate, margin = (dict(zip(names, each, strict=True)) for each in (buys.tolist(), margins))
        return _Product(name, rate, margin, max(margins), margins[_CONTROL])

    def _return(self, first: Json, decision: Json) -> tuple[()]:
        self._returns += 1
        same = all(decision[field] == first[field] for field in ("decision_id", "price"))
        self.totals.expect(same, "a returning visitor got a new decision")
        return ()

    def _react(self, product: _Product, request: Json, decision: Json) -> Iterator[Delivery]:
        arm, luck = decision["arm"], self.luck
        served = self.totals.served(product.name, arm, _MOST_UNITS)
        served.count()
        held_out = decision["reason"] == "holdout"
        self.totals.earn(product.margin[arm], product.best, product.today, compared=not held_out)
        product.visited.append((request, decision))
        if luck.random() >= product.buys[arm]:
            return
        events = {"order": luck.choices(list(_ORDERS), list(_ORDERS.values()))[0]}
        if luck.random() < _REFUNDS:
            events["refund"] = -events["order"]
        if luck.random() < _SECOND_ORDERS:
            events["second-order"] = 1
        delay = 0.0
        for kind, units in events.items():
            delay += self.delay()
            # The checkout knows the visitor and the order, but not the decision's id.
            body = {"event_id": f"{request['unit']}-{kind}", "time": stamp(time.time() + delay)}
            yield delay, Event(request | body | {"reward": units}, served)
