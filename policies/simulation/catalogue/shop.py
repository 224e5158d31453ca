"""A simulated shop: products whose true demand is known at every price."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policies.core.problem import Contexts, Floats, Ints

Shape = Callable[[Floats, Floats], Floats]
"""From the elasticity at list price, and a price over the list price, to relative demand."""


def constant(elasticity: Floats, ratio: Floats) -> Floats:
    return ratio**-elasticity


def linear(elasticity: Floats, ratio: Floats) -> Floats:
    return np.maximum(1 - elasticity * (ratio - 1), 0)


def logistic(elasticity: Floats, ratio: Floats) -> Floats:
    """Half of those who would take the product for nothing buy it at list price."""
    relative: Floats = 2 / (1 + np.exp(2 * elasticity * (ratio - 1)))
    return relative


def kinked(above: float, below: float) -> Shape:
    """The elasticity is multiplied by one factor above list price, and by another below."""
    return lambda elasticity, ratio: ratio ** -(elasticity * np.where(ratio > 1, above, below))


@dataclass(frozen=True)
class Shop:
    """N products. Each array is (N,)."""

    list_price: Floats
    unit_cost: Floats
    popularity: Floats
    """Each product's share of the visits."""
    rate: Floats
    """The units that a visit buys at list price, on average."""
    elasticity: Floats
    features: Contexts
    shape: Shape = constant

    def demand(self, products: Ints, ratios: Floats, sensitivity: Floats | float = 1.0) -> Floats:
        """(n, K) units a visit, at (n, K) or (K,) prices over the list price.

        Each visitor's elasticity is the product's, times that visitor's `sensitivity`.
        """
        elasticity = self.elasticity[products] * sensitivity
        return self.rate[products, None] * self.shape(elasticity[:, None], ratios)
