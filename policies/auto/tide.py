"""A level that lifts all arms together, as the time of day does.

Each decision notes the level, so that no arm is credited with the hour it ran in. It is in units
of reward, for an average arm; an arm of mean m moves in proportion to m (1 - m).

A note is made before the reward, so it misses a jump. Where the level is wild, arms are therefore
compared by their even sums, in which a missed jump moves all arms alike.
"""

import numpy as np

from policies.auto.noise import Noise
from policies.auto.sums import Sums
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats

_STEP = 0.28
"""How far the level over one span is expected to lie from that over the next, as a share."""
_SURE = 9.0
"""A squared z-score beyond which a step is taken at face value."""
_SPANS = np.array([[64.0], [256.0], [1024.0], [4096.0]])
"""In decisions. The level is averaged over each, and the shortest that is precise counts most."""
_LIMIT = 9.0
_WILD = 0.018
"""The variance of a level that is half wild, in units of one reward's."""
_CALM = 128
"""So many observations of a flat level are assumed, since the first notes are mere noise."""


class Tide:
    def __init__(self, sums: Sums, noise: Noise) -> None:
        self._sums, self._noise = sums, noise
        count, total, _, shift = sums.ever
        lift = noise.shape(noise.rough_means) / noise.pooled_shape
        spread = sums.level_squared - shift * shift / count
        covariance = sums.level_by_reward - shift * total / count
        # The likelihood ratio of slopes 1 and 0, for rewards against the level noted before them.
        evidence = across_arms(covariance - lift * spread / 2) / noise.pooled_variance
        follows = (1 + np.tanh(evidence / 2)) / 2
        swing = across_arms(spread) / ((noise.observations + _CALM) * noise.pooled_variance)
        calm = 1 / (1 + (swing / _WILD) ** 4)

        self.wildness = 1 - calm
        """(R, 1): from 0 to 1."""
        self.probability = 1 - calm * (1 - follows)
        """(R, 1): that there is a tide."""
        self.lift = calm * lift + self.wildness
        """(R, K): what a level of 1 adds to each arm."""

        # Levels count from their average, or their origin would wander off with the estimates.
        self._origin = origin = across_arms(shift) / noise.observations
        plain = sums.total - (sums.shift - sums.count * origin) * (self.probability * self.lift)
        self.count = calm * sums.count + self.wildness * sums.even_count
        self.total = calm * plain + self.wildness * (sums.even_total + sums.even_count * origin)
        """(eras, R, K), like `count`: the sums of rewards, with the tide taken out."""
        self.weight = self.count.sum(axis=0)
        self.long_run = self.total.sum(axis=0) / self.weight
        """(R, K): each arm's mean over all eras, from `weight` observations."""

    def doubt(self) -> Floats:
        """(R, K): the variance, in rewards', that playing an arm alone did not remove.

        Under a tide, an arm that has all the traffic sets the level, and so proves nothing.
        """
        count, prior = self._sums.ever[0], self._noise.one_reward / 2
        alone = 1 / (np.maximum(self._sums.company, 0.0) + prior) - 1 / (count + prior)
        doubt: Floats = self.probability * (1 - self.wildness) * np.maximum(alone, 0.0)
        return doubt

    def falls(self) -> tuple[Floats, Floats]:
        """Each edge's age, and the squared fall of the level there in reward variances."""
        count = across_arms(self._sums.count)
        levels, known = across_arms(self._sums.shift) / count, count >= 1
        falls = np.maximum(levels[1:] - levels[:-1], 0.0) * (known[1:] & known[:-1])
        return self._sums.edges[1:-1, None, None], falls**2 / self._noise.pooled_variance

    def level(self, means: Floats) -> Floats:
        """(R, 1): now, from how far recent rewards lie above these means."""
        sums, noise = self._sums, self._noise
        # Means that have followed a tide, for want of knowing that it is one, would hide it.
        means = means + (1 - self.probability) * (self.long_run - means)
        recent = np.exp((sums.edges[:-1] + sums.edges[1:]) / (-2 * _SPANS))
        recent[:, -1] = 0  # Imported history is never recent, however young the experiment.
        lift = recent @ np.vecdot(sums.count, self.lift) + 1e-100
        levels = recent @ (sums.total.sum(axis=2) - np.vecdot(sums.count, means)) / lift
        errors = (recent**2 @ np.vecdot(sums.count, noise.variance) + 1e-100) / lift**2
        levels, errors = levels[..., None], errors[..., None]
        level, usual = np.zeros(levels.shape[1:]), (_STEP * noise.pooled_shape) ** 2
        for seen, error in zip(levels[::-1], errors[::-1], strict=True):
            step = seen - level
            level += step / (1 + error / np.maximum(usual, step * step - _SURE * error))
        # Until rewards vary there is no noise, so a mere guess at the means would pass for a tide.
        level = np.where(noise.varied, level + self._origin, 0.0)
        return np.minimum(np.maximum(level, -_LIMIT), _LIMIT)

    def relative_level(self) -> Floats:
        """(R, 1): how far the arms run above their own averages, in units of m (1 - m)."""
        mean = self._noise.mean
        level = self.level(self.long_run) - self._origin
        possible = np.clip(level, np.minimum(-mean, 0.0), np.maximum(1 - mean, 0.0))
        relative: Floats = possible / self._noise.pooled_shape
        return relative
