"""A level that moves all arms together, as the time of day does.

The level is noted with each decision and later subtracted from its reward, so that an arm gets no
credit for running at a good time. It is in units of reward, for an average arm.

The note is made before the reward is known, so it misses a sudden jump. When the level is volatile,
arms are therefore compared by their IPW sums, in which a missed jump moves all arms alike.
"""

import numpy as np

from policies.auto.constants import Grids, Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.sums import EraSums
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats


class Trend:
    """Whether the arms share a trend, and their sums with that trend removed."""

    def __init__(self, sums: EraSums, noise: Noise) -> None:
        self._sums, self._noise = sums, noise
        count, total, _, level = sums.lifetime
        sensitivity = noise.unit_variance(noise.smoothed_means) / noise.pooled_unit_variance
        variation = sums.level_squared - level * level / count
        covariation = sums.level_by_reward - level * total / count
        # Regress rewards on the noted level. This is the log likelihood ratio of slopes 1 and 0.
        log_ratio = across_arms(covariation - sensitivity * variation / 2) / noise.pooled_variance
        follows = (1 + np.tanh(log_ratio / 2)) / 2
        padded_count = noise.observations + Tuned.flat_prior_count
        level_variance = across_arms(variation) / (padded_count * noise.pooled_variance)
        calm = 1 / (1 + (level_variance / Tuned.volatile_variance) ** Grids.volatility_power)

        self.volatility = 1 - calm
        """(R, 1): from 0 to 1, the weight of the IPW sums."""
        self.probability = 1 - calm * (1 - follows)
        """(R, 1): the probability that there is a trend."""
        self.sensitivity = calm * sensitivity + self.volatility
        """(R, K): what a level of 1 adds to each arm."""

        # Levels count from their average. Otherwise their zero would drift with the estimates.
        self._origin = origin = across_arms(level) / noise.observations
        effect = (sums.level - sums.count * origin) * (self.probability * self.sensitivity)
        ipw_total = sums.ipw_total + sums.ipw_count * origin
        self.count = calm * sums.count + self.volatility * sums.ipw_count
        self.total = calm * (sums.total - effect) + self.volatility * ipw_total
        """(eras, R, K), like `count`: the sums of rewards, with the trend removed."""
        self.lifetime_count = self.count.sum(axis=0)
        self.lifetime_mean = self.total.sum(axis=0) / self.lifetime_count

    def confounding(self) -> Floats:
        """(R, K): extra variance of each arm's mean, as a share of one reward's.

        While one arm has all the traffic, its own mean cannot be told apart from the level.
        """
        count, prior = self._sums.lifetime[0], self._noise.count_per_event / 2
        extra = 1 / (np.maximum(self._sums.overlap, 0.0) + prior) - 1 / (count + prior)
        variance: Floats = self.probability * (1 - self.volatility) * np.maximum(extra, 0.0)
        return variance

    def falls(self) -> tuple[Floats, Floats]:
        """The age of each edge, and the squared fall of the level there, in reward variances."""
        count = across_arms(self._sums.count)
        levels, known = across_arms(self._sums.level) / count, count >= 1
        falls = np.maximum(levels[1:] - levels[:-1], 0.0) * (known[1:] & known[:-1])
        return self._sums.edges[1:-1, None, None], falls**2 / self._noise.pooled_variance

    def level(self, means: Floats) -> Floats:
        """(R, 1): the current level, from how far recent rewards lie above these means."""
        sums, noise = self._sums, self._noise
        # Until a trend is recognised, the means follow it as if it were change, and so hide it.
        means = means + (1 - self.probability) * (self.lifetime_mean - means)
        recent = np.exp((sums.edges[:-1] + sums.edges[1:]) / (-2 * Grids.level_spans[:, None]))
        recent[:, -1] = 0  # Imported history is never recent, however young the experiment.
        weight = recent @ np.vecdot(sums.count, self.sensitivity) + 1e-100
        levels = recent @ (sums.total.sum(axis=2) - np.vecdot(sums.count, means)) / weight
        errors = (recent**2 @ np.vecdot(sums.count, noise.variance) + 1e-100) / weight**2
        # From the longest span to the shortest, each corrects the level as far as it is precise.
        level = np.zeros(noise.mean.shape)
        usual = (Tuned.level_step * noise.pooled_unit_variance) ** 2
        for seen, error in zip(levels[::-1, :, None], errors[::-1, :, None], strict=True):
            level += (seen - level) / (1 + error / usual)
        # Until rewards vary there is no noise, so any error in the means would look like a trend.
        level = np.where(noise.varied, level + self._origin, 0.0)
        return np.minimum(np.maximum(level, -Guards.max_level), Guards.max_level)

    def relative_level(self) -> Floats:
        """(R, 1): how far the arms run above their own averages, in units of m (1 - m)."""
        mean = self._noise.mean
        level = self.level(self.lifetime_mean) - self._origin
        possible = np.clip(level, np.minimum(-mean, 0.0), np.maximum(1 - mean, 0.0))
        relative: Floats = possible / self._noise.pooled_unit_variance
        return relative
