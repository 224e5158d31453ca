"""Looks in the residuals of a `LevelFit` for signs that arms moved against each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, Z, ratio

_LIKELY, _CERTAIN = 2.0, 9.0
"""Thresholds for a step, in squared standard errors. They rise with the number of tests."""
_RESPONSE_PRIOR = 3.0
"""The prior standard deviation of an arm's own response to a move of the level."""
_SHARE_VARIANCE = 0.02
"""If an arm's share has a larger variance than this, the policy has changed its favourite."""


@dataclass(frozen=True)
class Shift:
    """A correction to the fit for one way in which arms may have moved. Arrays are (P, C)."""

    offset: Floats | float
    error: Floats
    """One standard error of the offset, signed. All periods share the same error."""


class Residuals:
    """The rewards that a fit leaves unexplained. Arrays are (P, C), and `levels` is (P,)."""

    def __init__(self, total: Floats, count: Floats, fitted: Floats, levels: Floats) -> None:
        self._count, self._fitted, self._levels = count, fitted, levels
        self._surplus = total - count * fitted
        self._traffic = count.sum(axis=1)
        self._rate = (total.sum() + 0.5) / (self._traffic.sum() + 1)
        self._noise = self._rate * (1 - self._rate)
        self._rest = 1 - ratio(count, self._traffic[:, None])
        self.shared: Floats = count * self._rest
        """The observations that say something of an arm's gap to the others in its period."""

    def cut(self) -> int | None:
        """The period at whose start some arm's results changed beyond doubt."""
        scores = self._steps[1]
        if not scores.size or scores.max() < _CERTAIN + np.log(scores.size):
            return None
        return int(scores.max(axis=1).argmax()) + 1

    def shifts(self) -> list[Shift]:
        if len(self._levels) < 2:
            return []
        found = self._likely_steps(), self._against_level(), self._with_share()
        return [shift for shift in found if shift]

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """For a step after each period but the last: the surplus before it, and its score."""
        surplus = self._surplus.cumsum(axis=0)[:-1]
        variance = (self.shared * self._fitted * (1 - self._fitted)).cumsum(axis=0)
        bridge = variance[:-1] * (1 - ratio(variance[:-1], variance[-1]))
        # The added part keeps one or two rare events from passing for a step.
        return surplus, surplus**2 / (bridge + np.abs(surplus) / 3 + 0.25)

    def _likely_steps(self) -> Shift | None:
        """A step that is likely but not certain only widens the intervals, by its size."""
        surplus, scores = self._steps
        belief = scores.max(axis=0) - _LIKELY - np.log(len(scores[0])) / 2
        if belief.max() <= 0:
            return None
        places = scores.argmax(axis=0)
        step = self._centred(1.0 * (np.arange(len(self._levels))[:, None] <= places))
        size = ratio(surplus[places, np.arange(len(places))], (self.shared * step**2).sum(axis=0))
        return Shift(0.0, belief.clip(0, 1) * size / Z * step * self._rest)

    @cached_property
    def level_moves(self) -> Floats | None:
        """(P,): how far the level lay from its average; None if no further than by chance."""
        traffic, freedom = self._traffic, len(self._levels) - 1
        moves = self._rate * (self._levels * (traffic.sum() / (self._levels @ traffic + TINY)) - 1)
        signal = moves**2 @ traffic / self._noise - freedom
        if not freedom or signal <= 2 * np.sqrt(2 * freedom):
            return None
        return _smoothed(moves, signal * traffic / traffic.sum())

    def _against_level(self) -> Shift | None:
        """The level is mostly read from the favourite arm, and other arms may not follow it."""
        moves = self.level_moves
        return None if moves is None else self._slope(moves[:, None], _RESPONSE_PRIOR)

    def _with_share(self) -> Shift | None:
        """When the policy changes its favourite, each arm may be better while it is served."""
        weights = self._traffic / (self._traffic.sum() + TINY)
        share_change = weights @ (self._rest - weights @ self._rest) ** 2
        if share_change.max() < _SHARE_VARIANCE:
            return None
        return self._slope(self._rest, (4 * share_change) ** 2 * 2 * np.sqrt(self._noise))

    def _slope(self, cause: Floats, prior: Floats | float) -> Shift:
        """Each arm's own response to a cause, given a normal prior with this deviation."""
        cause = self._centred(cause)
        variance = prior**2 / (1 + prior**2 * (self.shared * cause**2).sum(axis=0) / self._noise)
        slope = variance * (self._surplus * cause).sum(axis=0) / self._noise
        return Shift(slope * cause * self._rest, np.sqrt(variance) * cause * self._rest)

    def _centred(self, cause: Floats) -> Floats:
        return cause - ratio((self.shared * cause).sum(axis=0), self.shared.sum(axis=0))


def _smoothed(series: Floats, precision: Floats) -> Floats:
    """The expected path of a random walk with steps of variance 1/4, seen with this precision."""
    steps = np.diff(np.eye(len(series)), axis=0)
    information = np.diag(precision + TINY) + 4 * steps.T @ steps
    return np.linalg.solve(information, precision * series).astype(np.float64)
