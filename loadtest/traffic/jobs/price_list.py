"""A simulated shop's current list prices, and what each step from them would truly earn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loadtest.traffic.jobs.shoppers import KEENNESS, units_kept
from loadtest.traffic.totals import Json
from policies.items.prices import ItemTerms, PriceSteps
from policies.simulation.catalogue.shop import Shop

ARMS = {"-20%": 0.8, "-10%": 0.9, "list": 1.0, "+10%": 1.1, "+20%": 1.2, "+30%": 1.3}
CONTROL = "list"
_STEPS = PriceSteps(np.array(list(ARMS.values())))


class Offer(NamedTuple):
    """One product at its current list price. The last three are by arm, for an average visitor."""

    item: Json
    """As /choose takes it."""
    price: dict[str, float]
    buys: dict[str, float]
    margin: dict[str, float]


class PriceList:
    """`features` names the shop's categories. Its `rate` is taken as the chance of an order."""

    def __init__(self, shop: Shop, features: Sequence[str]) -> None:
        self.shop, self.features = shop, features
        self._offers: dict[int, Offer] = {}

    def __len__(self) -> int:
        return len(self.shop.list_price)

    def __getitem__(self, product: int) -> Offer:
        if product not in self._offers:
            self.reprice(product, 1.0)
        return self._offers[product]

    def reprice(self, product: int, factor: float) -> None:
        """Set the list price to a multiple of the first. Demand at a given price stays the same."""
        shop = self.shop
        first, cost = float(shop.list_price[product]), round(float(shop.unit_cost[product]), 2)
        listed = max(round(first * factor, 2), 0.01)
        prices = _STEPS.prices(ItemTerms(*np.array([[listed], [cost], [np.nan], [np.nan]])))
        buys = shop.demand(np.array([product]), prices / first).clip(max=1 / max(KEENNESS))
        codes = zip(self.features, shop.features.categories[product].tolist(), strict=True)
        item = {
            "id": f"product-{product + 1:03}",
            "price": listed,
            "unit_cost": cost,
            "features": {name: f"{name}-{code + 1}" for name, code in codes},
        }
        by_arm = (prices, buys, (prices - cost) * buys * units_kept())
        self._offers[product] = Offer(
            item, *(dict(zip(ARMS, each[0].tolist(), strict=True)) for each in by_arm)
        )
