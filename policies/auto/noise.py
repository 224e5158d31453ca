"""How noisy rewards are. One rule covers clicks, revenue and latency.

A reward of mean m has variance `dispersion` x m (1 - m). The dispersion is 1 for clicks, and far
less for amounts that use a small part of their range.
"""

import numpy as np

from policies.core.empirical_bayes import across_arms
from policies.core.problem import Bools, Floats

TINY = 1e-12
_ROUNDING, _PADDING = 1e-14, 100 * TINY
"""What may pass for variance: a share of the squares, and what is added to each arm's count."""
_POOLED_REWARDS = 10
"""An arm is taken to be as noisy as the others until it has about this many rewards."""


class Noise:
    """Fitted to (R, K) sums. What holds for all arms is (R, 1)."""

    def __init__(self, count: Floats, total: Floats, square: Floats) -> None:
        self.observations = across_arms(count)
        self.mean = across_arms(total) / self.observations
        variance = np.maximum(across_arms(square) / self.observations - self.mean**2, 0.0)
        rounding = _ROUNDING + _PADDING * count.shape[-1] / self.observations
        self.varied: Bools = variance > rounding * self.mean**2
        """Whether any two rewards have differed."""
        # Only rewards outside [0, 1] can vary by more than m (1 - m).
        self._excess = np.maximum(variance - self.mean * (1 - self.mean), 0.0) + TINY
        self.pooled_shape = self.shape(self.mean)

        means = total / count
        within, widest = np.maximum(square - total * means, 0.0), count * self.shape(means)
        pooled = (across_arms(within) + 2 * (variance + TINY)) / (
            across_arms(widest) + 2 * self.pooled_shape
        )
        self.pooled_dispersion = pooled = np.maximum(pooled, 1e-9)
        self.pooled_variance = pooled * self.pooled_shape
        rewards = np.minimum(count, widest / pooled)
        own = (rewards * within / widest + _POOLED_REWARDS * pooled) / (rewards + _POOLED_REWARDS)
        # An arm that has yet to meet a large order looks steadier than it is.
        self.dispersion = np.maximum(own, pooled / 2)

        self.one_reward = one_reward = pooled / self.pooled_shape + 0.01
        """The observations that it takes to see one click, or to learn as much."""
        self.rough_means = (total + one_reward * self.mean) / (count + one_reward)
        """Each arm's mean, with one reward's worth of the pool to keep it off 0 and 1."""
        self.variance = self.dispersion * self.shape(self.rough_means)

    def shape(self, mean: Floats) -> Floats:
        shape: Floats = np.maximum(mean - mean * mean, 0.0) + self._excess
        return shape
