"""How much rewards vary. One rule covers clicks, revenue and latency.

A reward of mean m has the variance `dispersion` x m (1 - m), as in a quasi-binomial model. The
dispersion is 1 for clicks, and far less for amounts that use a small part of their range.
"""

import numpy as np

from policies.auto.constants import Guards, Tuned
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Bools, Floats


class Noise:
    """The variance of rewards, from (R, K) sums. Figures pooled over all arms are (R, 1)."""

    def __init__(self, count: Floats, total: Floats, square: Floats) -> None:
        self.observations = across_arms(count)
        self.mean = across_arms(total) / self.observations
        variance = np.maximum(across_arms(square) / self.observations - self.mean**2, 0.0)
        # The padding of every count by `tiny` also looks like a little variance.
        rounding = Guards.rounding + 100 * Guards.tiny * count.shape[-1] / self.observations
        self.varied: Bools = variance > rounding * self.mean**2
        """Whether any two rewards have differed."""
        # Only rewards outside [0, 1] can vary by more than m (1 - m).
        self._excess = np.maximum(variance - self.mean * (1 - self.mean), 0.0) + Guards.tiny
        self.pooled_unit_variance = self.unit_variance(self.mean)

        means = total / count
        within, widest = np.maximum(square - total * means, 0.0), count * self.unit_variance(means)
        pooled = (across_arms(within) + 2 * (variance + Guards.tiny)) / (
            across_arms(widest) + 2 * self.pooled_unit_variance
        )
        self.pooled_dispersion = pooled = np.maximum(pooled, Guards.small)
        self.pooled_variance = pooled * self.pooled_unit_variance
        events, prior = np.minimum(count, widest / pooled), Tuned.noise_prior_events
        self.dispersion = (events * within / widest + prior * pooled) / (events + prior)

        self.count_per_event = pooled / self.pooled_unit_variance + Guards.min_count_per_event
        """The observations that it takes to see one click, or to learn as much."""
        self.smoothed_means = (total + self.count_per_event * self.mean) / (
            count + self.count_per_event
        )
        """Each arm's mean, kept off 0 and 1 by adding one event at the pooled rate."""
        self.variance = self.dispersion * self.unit_variance(self.smoothed_means)

    def unit_variance(self, mean: Floats) -> Floats:
        """The variance of a reward with this mean, at a dispersion of 1."""
        variance: Floats = np.maximum(mean - mean * mean, 0.0) + self._excess
        return variance
