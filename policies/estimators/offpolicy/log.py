"""A log of decisions whose outcomes are known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policies.core.problem import Bools, Contexts, Floats, Ints, Problem
from policies.estimators.intervals import RewardSums


@dataclass(frozen=True)
class Log:
    """Decisions and their rewards, in the caller's units. Arrays are (n,), oldest first."""

    problem: Problem
    arm: Ints
    probability: Floats
    reward: Floats
    margin: Floats | float = 1.0
    contexts: Contexts | None = None
    eligible_sets: tuple[Ints | None, ...] = (None,)
    """The distinct sets of eligible arms; None for all of them."""
    eligible_set: Ints | None = None
    """Each decision's index in `eligible_sets`."""
    has_zeros: bool = False
    """Whether it is known that some eligible arm at times had no chance."""

    @cached_property
    def earned(self) -> Floats:
        return self.reward * self.margin

    @cached_property
    def by_arm(self) -> RewardSums:
        sums = (np.bincount(self.arm, self.earned**power, self.problem.arms) for power in range(3))
        return RewardSums(*(each.astype(np.float64) for each in sums))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that a decision can earn."""
        margins = [np.min(self.margin), np.max(self.margin)]
        ends = np.outer(margins, [self.problem.worst, self.problem.best])
        low, high = float(ends.min()), float(ends.max())
        return low, high if high > low else low + 1

    def at_logged_arm(self, rows: slice, values: Floats) -> Floats:
        """Each row's value for the arm that was served, from (rows, K) or (1, K) values."""
        return np.take_along_axis(values, self.arm[rows, None], axis=1)[:, 0]

    def eligible(self, rows: slice) -> Bools:
        """(rows, K), or (1, K) if they are all alike."""
        places = (
            np.zeros(1, dtype=np.int64) if self.eligible_set is None else self.eligible_set[rows]
        )
        distinct, which = np.unique(places, return_inverse=True)
        masks = np.zeros((len(distinct), self.problem.arms), dtype=np.bool_)
        for mask, place in zip(masks, distinct, strict=True):
            arms = self.eligible_sets[place]
            mask[slice(None) if arms is None else arms] = True
        return masks if len(masks) == 1 else masks[which]
