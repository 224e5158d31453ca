"""Signs that arms moved against each other, in what a fit of levels and factors leaves over."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, Z, ratio

_LIKELY, _CERTAIN = 2.0, 9.0
"""Squared standard errors. They are raised with the number of places where a step is sought."""
_STRAY = 3.0
"""The prior standard deviation of an arm's own move, in units of the level's."""
_SWING = 0.02
"""The variance of an arm's share from which the policy is taken to have changed its mind."""


@dataclass(frozen=True)
class Move:
    """Each array is (periods, C)."""

    shift: Floats | float
    """What to add to the fit."""
    error: Floats
    """One standard error of that, signed. It is the same error in all periods."""


class Residuals:
    """Arrays are (periods, C), except for the (periods,) levels."""

    def __init__(self, total: Floats, count: Floats, fitted: Floats, levels: Floats) -> None:
        self._count, self._fitted, self._levels = count, fitted, levels
        self._surplus = total - count * fitted
        self._traffic = count.sum(axis=1)
        self._rate = (total.sum() + 0.5) / (self._traffic.sum() + 1)
        self._noise = self._rate * (1 - self._rate)
        self._rest = 1 - ratio(count, self._traffic[:, None])
        self.shared: Floats = count * self._rest
        """An arm learns of its gap to the others only from periods that it shares with them."""

    def cut(self) -> int | None:
        """The period at whose start some arm's results changed beyond doubt."""
        scores = self._steps[1]
        if not scores.size or scores.max() < _CERTAIN + np.log(scores.size):
            return None
        return int(scores.max(axis=1).argmax()) + 1

    def moves(self) -> list[Move]:
        if len(self._levels) < 2:
            return []
        found = self._likely_steps(), self._against_level(), self._with_share()
        return [move for move in found if move]

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """For a step after each period but the last: the surplus before it, and its score."""
        surplus = self._surplus.cumsum(axis=0)[:-1]
        variance = (self.shared * self._fitted * (1 - self._fitted)).cumsum(axis=0)
        bridge = variance[:-1] * (1 - ratio(variance[:-1], variance[-1]))
        # The added part keeps one or two rare events from passing for a step.
        return surplus, surplus**2 / (bridge + np.abs(surplus) / 3 + 0.25)

    def _likely_steps(self) -> Move | None:
        """A step that is only likely leaves the fit alone, and widens the intervals by its size."""
        surplus, scores = self._steps
        belief = scores.max(axis=0) - _LIKELY - np.log(len(scores[0])) / 2
        if belief.max() <= 0:
            return None
        places = scores.argmax(axis=0)
        step = self._centred(1.0 * (np.arange(len(self._levels))[:, None] <= places))
        size = ratio(surplus[places, np.arange(len(places))], (self.shared * step**2).sum(axis=0))
        return Move(0.0, belief.clip(0, 1) * size / Z * step * self._rest)

    @cached_property
    def level_moves(self) -> Floats | None:
        """(periods,): how far the level lay from its average; None if no further than by chance."""
        traffic, freedom = self._traffic, len(self._levels) - 1
        moves = self._rate * (self._levels * (traffic.sum() / (self._levels @ traffic + TINY)) - 1)
        signal = moves**2 @ traffic / self._noise - freedom
        if not freedom or signal <= 2 * np.sqrt(2 * freedom):
            return None
        return _smoothed(moves, signal * traffic / traffic.sum())

    def _against_level(self) -> Move | None:
        """The level is mostly read from the favourite. A seldom served arm may not follow it."""
        moves = self.level_moves
        return None if moves is None else self._slope(moves[:, None], _STRAY)

    def _with_share(self) -> Move | None:
        """A policy that changed favourites may have been right each time."""
        weights = self._traffic / (self._traffic.sum() + TINY)
        swing = weights @ (self._rest - weights @ self._rest) ** 2
        if swing.max() < _SWING:
            return None
        return self._slope(self._rest, (4 * swing) ** 2 * 2 * np.sqrt(self._noise))

    def _slope(self, cause: Floats, prior: Floats | float) -> Move:
        """Each arm's own response to a cause, given a normal prior with this deviation."""
        cause = self._centred(cause)
        variance = prior**2 / (1 + prior**2 * (self.shared * cause**2).sum(axis=0) / self._noise)
        slope = variance * (self._surplus * cause).sum(axis=0) / self._noise
        return Move(slope * cause * self._rest, np.sqrt(variance) * cause * self._rest)

    def _centred(self, cause: Floats) -> Floats:
        return cause - ratio((self.shared * cause).sum(axis=0), self.shared.sum(axis=0))


def _smoothed(series: Floats, precision: Floats) -> Floats:
    """The expected path of a random walk with steps of variance 1/4, seen with this precision."""
    steps = np.diff(np.eye(len(series)), axis=0)
    information = np.diag(precision + TINY) + 4 * steps.T @ steps
    return np.linalg.solve(information, precision * series).astype(np.float64)
