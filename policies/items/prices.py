"""The price that each arm stands for, given an item's list price, cost and bounds."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policies.core.problem import Bools, Floats, Ints

_SLACK = 1e-7
"""Binary fractions miss most decimal prices by a little, which must not cost a whole step."""


class ItemTerms(NamedTuple):
    """What the shop says of n items. Each array is (n,), and NaN where it says nothing."""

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
    control: int | None = None

    def prices(self, terms: ItemTerms) -> Floats:
        """(n, K): for each step, the nearest of the list price and the allowed rounded prices."""
        listed, cost, lowest, highest = (column[:, None] for column in terms)
        lowest = np.maximum(np.where(np.isnan(lowest), cost, lowest), self.step * 10 * _SLACK)
        first = np.ceil((lowest - self.ending) / self.step - _SLACK)
        last = np.floor((highest - self.ending) / self.step + _SLACK)
        exact = listed * self.multipliers
        nearest = np.floor((exact - self.ending) / self.step + 0.5 + _SLACK)
        steps = np.fmin(np.maximum(nearest, first), last)
        prices = (steps * self.step + self.ending).round(self._decimals)
        allowed = (prices >= lowest) & ~(prices > highest)
        return np.where(allowed & (np.abs(prices - exact) < np.abs(listed - exact)), prices, listed)

    def distinct(self, prices: Floats, eligible: Bools) -> Bools:
        """(n, K): of eligible arms with one price, only the control or the nearest to 1 stays."""
        same = (prices[:, :, None] == prices[:, None, :]) & self._yields_to
        distinct: Bools = eligible & ~(same & eligible[:, None, :]).any(axis=2)
        return distinct

    @cached_property
    def preference(self) -> Ints:
        """The arms in order: the control, and then from the nearest to the list price."""
        others = np.arange(len(self.multipliers)) != self.control
        return np.lexsort((np.abs(self.multipliers - 1), others))

    @cached_property
    def _decimals(self) -> int:
        written = (np.format_float_positional(each) for each in (self.step, self.ending))
        return max(len(text.partition(".")[2]) for text in written)

    @cached_property
    def _yields_to(self) -> Bools:
        rank = self.preference.argsort()
        return rank < rank[:, None]


def is_allowed(price: float, listed: float, cost: float, lowest: float, highest: float) -> bool:
    """Whether an item with these `ItemTerms` may be offered at that price."""
    lowest = cost if math.isnan(lowest) else lowest
    return price == listed or not (price < lowest or price > highest)


def log_ratios(prices: Floats, list_prices: Floats) -> Floats:
    """The log of each price over its list price; 0 if either is nothing."""
    known = (prices > 0) & (list_prices > 0)
    return np.log(np.divide(prices, list_prices, out=np.ones(prices.shape), where=known))
