"""Rewards that are mostly zero and otherwise an amount, such as revenue.

Most of their noise is in the size of orders, in which arms often differ little. So sizes are pooled
on their own, and one huge order does not crown an arm.
"""

import numpy as np

from policies.auto.noise import TINY, Noise
from policies.auto.pool import Spread
from policies.auto.sums import Sums
from policies.core.empirical_bayes import across_arms, posterior_means
from policies.core.problem import Floats

_MOSTLY_ZERO = 0.5
_LEAST_ORDERS = 10
_CAUTION = 1.8
"""A factor on what is unknown about sizes, since a sample seldom holds its share of huge orders."""


def steadied(sums: Sums, noise: Noise) -> tuple[Floats | float, Floats]:
    """A factor on each arm's rewards, and the (R, K) dispersion that they then have."""
    orders, total = sums.orders + TINY, sums.ever[1]
    all_orders = across_arms(orders)
    size = across_arms(total) / all_orders
    variance = across_arms(sums.ever[2]) / all_orders - size * size
    applies = (
        (variance > 1e-3 * size * size)
        & (all_orders > _LEAST_ORDERS)
        & (all_orders < _MOSTLY_ZERO * noise.observations)
        & (size > 0)
    )
    if not applies.any():
        return 1.0, noise.dispersion

    size, variance = np.where(applies, size, 1.0), np.where(applies, variance, 1.0)
    sizes, errors = np.where(orders > 1e-6, total / orders, size), variance / np.abs(orders)
    between = _CAUTION * (Spread.of(sizes, errors, size).likely * size) ** 2
    own = between / (between + errors)
    shrunk = posterior_means(sizes, 1 / errors, between)
    dispersion = shrunk * (1 + _CAUTION * own * variance / (size * size))
    return (
        np.where(applies, shrunk / np.maximum(sizes, TINY), 1.0),
        np.where(applies, dispersion, noise.dispersion),
    )
