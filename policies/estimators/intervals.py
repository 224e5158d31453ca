"""Means of rewards rescaled to [0, 1], and their confidence intervals."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from policies.core.problem import Floats

Z = 1.959964
"""The normal quantile of a two-sided 95% interval."""
TINY = 1e-12

_BORROWED_EVENTS = 10.0


@dataclass(frozen=True)
class RewardSums:
    """The count, sum and sum of squares of some rewards. The last axis is the arm."""

    count: Floats
    total: Floats
    square: Floats

    def __add__(self, other: "RewardSums") -> "RewardSums":
        return RewardSums(
            self.count + other.count, self.total + other.total, self.square + other.square
        )

    @property
    def mean(self) -> Floats:
        """Zero where nothing was seen."""
        return np.minimum(np.maximum(ratio(self.total, self.count), 0.0), 1.0)

    def over_periods(self) -> "RewardSums":
        return RewardSums(self.count.sum(axis=0), self.total.sum(axis=0), self.square.sum(axis=0))

    def rescaled(self, low: float, high: float) -> "RewardSums":
        span = high - low
        total = self.total - low * self.count
        return RewardSums(
            self.count, total / span, (self.square - low * (self.total + total)) / span**2
        )

    def dispersion(self) -> Floats:
        """Each arm's variance as a share of mean x (1 - mean), the most that it could be.

        It is 1 for clicks, and small for amounts that use little of their range. A few skewed
        amounts understate the variance. So each arm's figure is blended with the pooled one, and
        raised by a margin that shrinks as more sizeable rewards are seen.
        """
        mean = self.mean
        widest = self.total * (1 - mean)
        spread = np.maximum(self.square - self.total * mean, 0.0)
        if widest.sum() - spread.sum() <= TINY * widest.sum():
            return np.ones(len(mean))
        events = ratio(self.total**2, self.square)
        repeats = np.maximum(events - 1, 0.0)
        own = ratio(spread, widest * ratio(self.count - 1, self.count).clip(0))
        known = repeats.sum()
        pooled = (own @ repeats + 1 / (1 + known) ** 2) / (known + 1 / (1 + known) ** 2)
        blended = (own * repeats + pooled * _BORROWED_EVENTS) / (repeats + _BORROWED_EVENTS)
        raised: Floats = np.maximum(blended, own) * (1 + 3 / np.sqrt(1 + known))
        return raised.clip(TINY, 1.0)


def mean_interval(count: Floats, total: Floats, squares: Floats, low: float, high: float) -> Floats:
    """(K, 2): a 95% interval for each arm's mean. An arm without data gets the whole range."""
    sums = RewardSums(count, total, squares).rescaled(low, high)
    bounds = np.column_stack(score_bounds(sums.mean, np.maximum(count, 0) / sums.dispersion()))
    interval: Floats = low + (high - low) * bounds.clip(0, 1)
    return interval


def score_bounds(mean: Floats, count: Floats, z: Floats | float = Z) -> tuple[Floats, Floats]:
    """Wilson's interval. For amounts, divide the count by the dispersion. No data gives [0, 1]."""
    square = z * z
    centre = mean * count + square / 2
    reach = z * np.sqrt(count * mean * (1 - mean) + square / 4)
    return (centre - reach) / (count + square), (centre + reach) / (count + square)


def simultaneous_z(intervals: int) -> float:
    """The normal quantile at which so many intervals all hold with 95% (Bonferroni)."""
    return NormalDist().inv_cdf(1 - 0.025 / max(intervals, 1))


def ratio(top: Floats, bottom: Floats) -> Floats:
    """top / bottom, or zero where the bottom is zero apart from rounding."""
    return top / np.where(bottom > 1e-30, bottom, np.inf)
