"""Turns sums of rewards into what they would be in another range, or with other exposures."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.core.problem import Floats, Problem


@dataclass(frozen=True)
class RewardTransform:
    """Each rescaled reward r becomes `scale` x r + `shift`. Then each arm's exposure changes."""

    scale: float = 1.0
    shift: float = 0.0
    exposure: Floats | float = 1.0
    """(K,) factors. An arm's count changes by adding or removing observations of `origin`."""
    origin: float = 0.0

    @classmethod
    def between(cls, old: Problem, new: Problem) -> Self:
        span = new.best - new.worst
        return cls((old.best - old.worst) / span, (old.worst - new.worst) / span)

    def weights(self, like: Floats) -> Floats:
        """The new value of (L, K, ...) sums that are proportional to the exposure."""
        weights: Floats = like * np.reshape(self.exposure, (-1, *[1] * (like.ndim - 2)))
        return weights

    def totals(self, count: Floats, total: Floats) -> Floats:
        """The new sums of rewards, given the same sums with 1 in place of each reward."""
        more = self.weights(count) - count
        return self.scale * total + self.shift * count + self.origin * more

    def moments(self, table: Floats) -> Floats:
        """The new (L, K, ..., 3) table of counts, sums and sums of squares."""
        count, total, square = np.moveaxis(table, -1, 0)
        scale, shift, weight = self.scale, self.shift, self.weights(count)
        square = scale**2 * square + 2 * scale * shift * total + shift**2 * count
        square += self.origin**2 * (weight - count)
        return np.stack([weight, self.totals(count, total), square], axis=-1)
