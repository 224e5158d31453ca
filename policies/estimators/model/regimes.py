"""A model of the arms through time.

An arm's mean in a period is taken to be the period's level times the arm's own factor, so arms
are compared only on traffic of the same time. Where the data contradict that, because the arms
moved against each other, the history is cut into regimes that share nothing.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, ratio
from policies.estimators.model.residuals import Residuals, Shift


@dataclass(frozen=True)
class Regime:
    """A stretch of periods in which the arms kept their proportions. Rewards are in [0, 1]."""

    periods: slice
    mean: Floats
    """(C,): the observed mean. An arm that was not observed gets the average of the others."""
    count: Floats
    """(C,): the effective sample size, in Bernoulli trials, of the arm's gap to the others."""
    level: Floats
    """(periods, C): each period's level, over the average level at which the arm was seen."""
    shifts: list[Shift]
    """Smaller ways in which the arms may have moved against each other."""
    overlap: float
    """How many observations can be paired with one of another arm in the same period."""
    steady: bool
    """Whether the level moved by no more than chance."""


def regimes_of(mean: Floats, count: Floats, rows: slice | None = None) -> list[Regime]:
    """Cuts (P, C) means in [0, 1], with their effective sample sizes, into regimes."""
    rows = rows or slice(0, len(count))
    fit = LevelFit(mean, count, rows)
    if cut := fit.residuals.cut():
        # The change fell somewhere in the periods next to the cut, so those stand alone.
        cut += rows.start
        edges = pairwise(sorted({rows.start, cut - 1, cut, cut + 1, rows.stop}))
        return [regime for edge in edges for regime in regimes_of(mean, count, slice(*edge))]
    return [fit.regime()]


def since_arms_moved(mean: Floats, count: Floats) -> slice:
    """The periods of the last regime, judged only by periods in which several arms ran.

    When an arm runs alone, a change in it cannot be told from a change in the level.
    """
    together = np.count_nonzero(count, axis=1, keepdims=True) > 1
    return regimes_of(mean, count * together)[-1].periods


class LevelFit:
    """A fit of mean = the period's level x the arm's factor, to some rows of (P, C) means."""

    def __init__(self, mean: Floats, count: Floats, rows: slice) -> None:
        total, count = mean[rows] * count[rows], count[rows]
        seen, earned = count.sum(axis=0), total.sum(axis=0)
        levels = _levels(total.sum(axis=1), earned, count)
        usual = ratio(levels @ count, seen)
        level = levels[:, None] / np.where(usual > 0, usual, 1.0)
        mean, observed = np.minimum(ratio(earned, seen), 1.0), seen > 0
        if not observed.all():
            mean[~observed] = mean.sum() / max(observed.sum(), 1)
        self._rows, self._mean, self._seen, self._level = rows, mean, seen, level
        self.residuals = Residuals(total, count, np.minimum(level * mean, 1.0), levels)

    def regime(self) -> Regime:
        seen = self._seen
        overlap, others = self.residuals.shared.sum(axis=0), seen.sum() - seen
        count = overlap * others / np.maximum(others - overlap, TINY)
        count = np.where(others > TINY, np.minimum(count, seen), seen)
        shifts, steady = self.residuals.shifts(), self.residuals.level_moves is None
        return Regime(self._rows, self._mean, count, self._level, shifts, overlap.sum() / 2, steady)


def _levels(by_period: Floats, by_arm: Floats, count: Floats) -> Floats:
    """Fits levels and factors in turn. One pseudo-event keeps a quiet period's level near 1."""
    levels = np.ones(len(count))
    by_period = by_period + 1
    for _ in range(50):
        for _ in range(4):
            before = levels
            levels = by_period / (count @ (by_arm / (levels @ count + TINY)) + 1)
        if ((levels - before) ** 2 @ by_period) < 1e-3:
            break
    return levels
