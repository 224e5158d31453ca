"""A simulated shop whose prices, costs and elasticities are fitted to real weekly sales."""

from typing import NamedTuple

import numpy as np

from policies.core.problem import Contexts, Floats, Ints
from policies.simulation.catalogue.shop import Shop

FEWEST_WEEKS = 10
_RATE = 0.04
"""Sales tell nothing of visits, so every product is given this chance of an order."""


class WeeklySales(NamedTuple):
    """The n weeks in which one product sold in one store."""

    codes: Ints
    """Its categories, such as its store and its brand."""
    price: Floats
    units: Floats
    unit_cost: Floats
    promotions: Floats
    """(n, P): whatever else moved sales, such as coupons and advertising."""

    def elasticity(self) -> float | None:
        """By least squares on logs, and at least 0. None if the weeks do not determine it."""
        others = np.column_stack([np.ones(len(self.price)), self.promotions])
        design = np.column_stack([np.log(self.price), others])
        fitted, _, rank, _ = np.linalg.lstsq(design, np.log(self.units))
        if len(self.price) < FEWEST_WEEKS or rank == np.linalg.matrix_rank(others):
            return None
        return max(-float(fitted[0]), 0.0)


def fitted_shop(histories: list[WeeklySales], most: int | None = None) -> Shop | None:
    """The `most` best sellers that have an elasticity, or None if there are none.

    Real stores sell far more of each product than a long tail does, so only the order of the sales
    is kept. Visits fall with that rank, as in the simulator's other shops.
    """
    ranked = sorted(histories, key=lambda each: (-each.units.mean(), each.price.mean()))
    fits = [(each, slope) for each in ranked if (slope := each.elasticity()) is not None][:most]
    if not fits:
        return None
    popularity = 1 / (20 + np.arange(len(fits)))
    return Shop(
        list_price=np.array([np.median(each.price) for each, _ in fits]),
        unit_cost=np.array([np.median(each.unit_cost) for each, _ in fits]),
        popularity=popularity / popularity.sum(),
        rate=np.full(len(fits), _RATE),
        elasticity=np.array([slope for _, slope in fits]),
        features=Contexts(np.empty((len(fits), 0)), np.array([each.codes for each, _ in fits])),
    )
