"""The price that each arm stands for, given an item's list price, cost and bounds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policies.core.problem import Bools, Floats

_DIGITS, _SLACK = 9, 1e-7
"""Binary fractions miss most decimal prices by a little, which must not cost a whole step."""


class ItemTerms(NamedTuple):
    """What the shop says of n items. Each array is (n,), and a bound that is not given is NaN."""

    list_price: Floats
    unit_cost: Floats
    min_price: Floats
    max_price: Floats


@dataclass(frozen=True)
class PriceSteps:
    """The arms' multipliers, and the rounding: a price is a multiple of `step`, plus `ending`.

    >>> steps = PriceSteps(np.array([0.9, 1.0, 1.1]), step=1, ending=0.99)
    >>> steps.prices(ItemTerms(*np.array([[40.0], [18.0], [np.nan], [42.0]]))).tolist()
    [[35.99, 40.0, 41.99]]
    """

    multipliers: Floats
    step: float = 0.01
    ending: float = 0.0

    def prices(self, terms: ItemTerms) -> Floats:
        """(n, K). A price that is out of bounds moves towards the list price, at most to there."""
        listed, cost, lowest, highest = (column[:, None] for column in terms)
        lowest = np.maximum(np.where(np.isnan(lowest), cost, lowest), self.step * 10 * _SLACK)
        first = np.ceil((lowest - self.ending) / self.step - _SLACK)
        last = np.floor((highest - self.ending) / self.step + _SLACK)
        nearest = np.floor((listed * self.multipliers - self.ending) / self.step + 0.5 + _SLACK)
        steps = np.where(self.multipliers < 1, np.maximum(nearest, first), np.fmin(nearest, last))
        prices = (steps * self.step + self.ending).round(_DIGITS)
        allowed = (steps >= first) & ~(steps > last) & (listed > 0)
        return np.where(allowed & ((prices - listed) * (self.multipliers - 1) > 0), prices, listed)

    def distinct(self, prices: Floats, eligible: Bools) -> Bools:
        """(n, K): of the eligible arms that come to one price, only the one nearest to 1 stays."""
        order = np.abs(self.multipliers - 1).argsort(kind="stable").argsort()
        nearer = (order < order[:, None]) & eligible[:, None, :]
        repeated = (nearer & (prices[:, :, None] == prices[:, None, :])).any(axis=2)
        distinct: Bools = eligible & ~repeated
        return distinct


def log_ratios(prices: Floats, list_prices: Floats) -> Floats:
    """The log of each price over its list price; 0 for an item that is free."""
    return np.log(np.divide(prices, list_prices, out=np.ones(prices.shape), where=list_prices > 0))
