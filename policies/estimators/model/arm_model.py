"""What each arm would have earned in each period, had it been served, with the errors of that."""

from functools import cached_property

import numpy as np

from policies.core.problem import Bools, Floats
from policies.estimators.intervals import TINY, Z, ratio, score_bounds
from policies.estimators.model.regimes import Regime, regimes_of
from policies.estimators.period_data import PeriodData
from policies.estimators.population import posterior

_CONFOUNDED_Z = 3.5


class ArmModel:
    """The fitted value of each column in each period, per decision, with costs negated.

    Arrays are (P, C). A contextual policy earns more with an arm than the arm would earn from
    everyone. Each arm then has two columns: one for everyone, which is never served, and one for
    the visitors that it was served to.
    """

    def __init__(self, data: PeriodData, regimes: list[Regime] | None = None) -> None:
        self.data = data
        mean, count = _cells(data)
        self.served, self.offered, self.even = data.served, data.offered, data.even
        dispersion, margins = data.dispersion, data.margins
        if data.settings.contextual:
            nothing = np.zeros(mean.shape)
            mean, count = np.hstack([mean, data.top.mean]), np.hstack([count, data.top.count])
            self.served = np.hstack([nothing, self.served])
            self.offered = np.hstack([self.offered, nothing])
            self.even = np.hstack([self.even, nothing])
            dispersion, margins = np.tile(dispersion, 2), np.tile(margins, 2)
        self.mean = mean
        self.count = count / dispersion
        """Effective sample size, in Bernoulli trials."""
        self.regimes = regimes or regimes_of(mean, self.count)
        self._starts = np.array([regime.periods.start for regime in self.regimes])
        self.regime_of = self._starts.searchsorted(np.arange(len(mean)), side="right") - 1
        self._means = np.array([regime.mean for regime in self.regimes])
        self._counts = np.array([regime.count for regime in self.regimes])
        if len(self.regimes) > 1:
            _fill_gaps(self._means, self.by_regime(count) > 0)
        self._level = np.concatenate([regime.level for regime in self.regimes])
        self._offset, self.slope = data.value_scale(margins)
        fitted = self._level * self._means[self.regime_of]
        self.shift_errors = np.zeros((max(len(each.shifts) for each in self.regimes), *mean.shape))
        """The standard error of each kind of shift. Periods share them, as in `errors`."""
        for regime in self.regimes:
            for place, shift in enumerate(regime.shifts):
                fitted[regime.periods] += shift.offset
                self.shift_errors[place, regime.periods] = shift.error * self.slope[regime.periods]
        fitted = fitted.clip(0, 1)
        self.value: Floats = self._offset + self.slope * fitted
        self._fitted = fitted
        self.best: Floats = self._offset + np.maximum(self.slope, 0)
        """The highest value that the reward's range allows."""
        self.worst: Floats = self._offset + np.minimum(self.slope, 0)
        self.reward_size = float(np.abs(self.slope[-1] * dispersion).max())
        """A typical reward's size: the whole range for clicks, and for amounts not yet seen."""
        self.skew: Floats = self.slope * dispersion * (1 - 2 * fitted)
        """A reward's third moment over its variance: about the size of a rare one."""

    def errors(self, z: Floats | float, extra_events: float = 0.0) -> tuple[Floats, Floats]:
        """How much lower, and how much higher, each value could be at `z` standard errors.

        Errors are shared by the periods of a regime, and independent between regimes and columns.
        `extra_events` widens them for the skew of small counts far out in the tail.
        """
        low, high = score_bounds(self._means, self._counts, z)
        if extra_events:
            extra = extra_events / (self._counts + z * z)
            low, high = np.maximum(low - extra, 0.0), np.minimum(high + extra, 1.0)
        steepness = self.slope * self._level
        fall = steepness * (self._means - low)[self.regime_of]
        rise = steepness * (high - self._means)[self.regime_of]
        return np.maximum(fall, -rise), np.maximum(rise, -fall)

    def by_regime(self, amounts: Floats) -> Floats:
        return np.add.reduceat(amounts, self._starts, axis=0)

    @cached_property
    def share_variation(self) -> Floats:
        """(regimes, columns): how much an arm's share of the traffic varied, from 0 to 1.

        A policy serves an arm less after bad luck, which then goes uncorrected, so such an arm's
        mean is too low on average. In standard errors, that bias is of the order of the share's
        coefficient of variation. A fixed split has none, however uneven.
        """
        data = self.data
        served, offered = self.by_regime(data.served), self.by_regime(data.offered)
        between = self.by_regime(ratio(data.served * (data.served - 1), data.offered - 1))
        between = ratio(between * (offered - 1), served * (served - 1))
        within = self.by_regime(ratio(data.top.count**2, data.weighted_count))
        within = ratio(within, self.by_regime(data.top.count * (data.weighted_count > 0)))
        variance = (np.maximum(between, 1) * np.maximum(within, 1) - 1).clip(0, 1)
        return np.tile(np.sqrt(variance), 2 if data.settings.contextual else 1)

    @cached_property
    def noise(self) -> Floats:
        """The variance of the estimate of what each column's decisions earned."""
        count = self.by_regime(self.count)
        # An arm with no reward so far would get no variance, so rates move to the typical one.
        typical = ratio(self.count * self._fitted, self.count.sum(axis=1, keepdims=True))
        pull = (Z**2 / (count + Z**2))[self.regime_of]
        chance = self._fitted + pull * (typical.sum(axis=1, keepdims=True) - self._fitted)
        chance = np.maximum(chance * (1 - chance), self._fitted * (1 - self._fitted))
        per_trial = ratio(self.by_regime(self.served), count)
        noise: Floats = self.slope**2 * chance * self.served * per_trial[self.regime_of]
        return noise

    @cached_property
    def shrunk_value(self) -> Floats:
        """The values, shrunk towards each other by as much as chance would have spread them."""
        value = self.value.copy()
        for regime in self.regimes:
            rows = regime.periods
            offset, slope = self._offset[rows.stop - 1], self.slope[rows.stop - 1]
            if regime.count.any():
                means = self._means[self.regime_of[rows.start]]
                fair, _ = posterior(means, regime.count, offset, slope)
                value[rows] += regime.level * (fair - offset - slope * means)
        return value

    @cached_property
    def unsupported(self) -> Floats | None:
        """(2, P, C): how much lower, and higher, a value could be where an arm had little chance.

        For the visitors whom a contextual policy kept an arm from, it may be anywhere from
        worthless to as good as what they were served.
        """
        data = self.data
        if not data.settings.contextual or data.full_feedback:
            return None
        unreached = np.tile((1 - ratio(data.served, data.offered)) * ~_weighable(data), 2)
        earned = self.served * self.value
        own = np.roll(earned, earned.shape[1] // 2, axis=1)
        others = ratio(
            earned.sum(axis=1, keepdims=True) - own, data.traffic - np.tile(data.served, 2)
        )
        unsupported: Floats = unreached * np.array(
            [self.value - self.worst, np.maximum(others - self.value, 0)]
        )
        return unsupported


def fit_arm_model(data: PeriodData) -> ArmModel | None:
    """None until something has been observed."""
    return ArmModel(data) if data.top.count.any() else None


def _weighable(data: PeriodData) -> Bools:
    """(P, 1): the periods whose probabilities were high enough to undo the effect of context."""
    mostly_free = 2 * data.sums("restricted").sum(axis=1, keepdims=True) < data.traffic
    weighable: Bools = data.supports(data.top.count.sum() / 2) & mostly_free
    return weighable


def _cells(data: PeriodData) -> tuple[Floats, Floats]:
    """Each arm's mean in each period, and its count.

    Plain means are more precise. Weighted ones replace them where the policy's preference was
    correlated with the reward: under context, or when both shifted inside a period.
    """
    if data.full_feedback:
        return data.side_by_side
    mean, count = data.top.mean, data.top.count
    weighted_mean, weighted_count = data.weighted_mean, data.weighted_count
    if data.settings.contextual:
        # Pooling periods by their precision would favour those that missed the rare choices.
        weighable = _weighable(data)
        weight = data.weight * weighable
        pooled = weight * ratio(weight.sum(axis=0), ratio(weight**2, weighted_count).sum(axis=0))
        return np.where(weighable, weighted_mean, mean), np.where(weighable, pooled, count)
    either = np.maximum(mean * (1 - mean), weighted_mean * (1 - weighted_mean))
    excess = data.dispersion * either * ratio(count - weighted_count, count * weighted_count)
    differs = (weighted_mean - mean) ** 2 > _CONFOUNDED_Z**2 * excess + TINY
    confounded = differs & (weighted_count > 0)
    return np.where(confounded, weighted_mean, mean), np.where(confounded, weighted_count, count)


def _fill_gaps(means: Floats, observed: Bools) -> None:
    """An arm that was not observed in a regime keeps its mean from the regime before."""
    for regime in range(1, len(means)):
        means[regime] = np.where(observed[regime], means[regime], means[regime - 1])
