"""How much each slot of a slate multiplies rewards by, so that no arm is blamed for its slot.

A mean reward is (the arm's rate) x (the slot's exposure). Better arms tend to get better slots, and
so do arms that suit the visitor. So slots are compared only within a row: one arm in one stratum.
Given a row's rewards, their split over the slots is multinomial and free of the arm's rate. That
likelihood is concave in the log exposures, and Newton's method finds its maximum.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats

_PRIOR_REWARDS = 3.0
"""A slot is taken to be like the one above until it has about this many rewards."""
_LEAST, _MOST = 0.02, 4.0
_MOST_STEPS, _TOLERANCE = 60, 1e-2
_ROUNDING = 1e-12
"""About this much may be left in a sum whose rewards were all subtracted again."""
_KNOWN_WITHIN = 0.15
"""An effect is known once two standard errors reach no further than this."""


@dataclass(frozen=True)
class SlotEffects:
    """The fitted effect of each group of slots, relative to the top one."""

    fitted: Floats
    information: Floats | None = None
    """What the data alone say of the log exposures. None while there is nothing to fit."""

    @classmethod
    def of(cls, count: Floats, total: Floats, square: Floats) -> Self:
        """From (rows, groups) sums of the sizes of rewards."""
        groups = count.shape[1]
        seen = count > NO_WEIGHT
        total = np.maximum(total, 0.0) * seen
        if groups < 2 or total.sum() < _ROUNDING:
            return cls(np.ones(groups))
        comparable = total.any(axis=1) & (seen.sum(axis=1) > 1)
        # In units of a typical reward, amounts are about as noisy as a count of clicks.
        typical = max(square.sum() / total.sum(), _ROUNDING)
        count, total = (count * seen)[comparable], total[comparable] / typical
        by_row = total.sum(axis=1, keepdims=True)
        prior = _laplacian(_PRIOR_REWARDS * (np.eye(groups, k=1) + np.eye(groups, k=-1)))
        logs = np.zeros(groups)
        for _ in range(_MOST_STEPS):
            shares = count * np.exp(logs)
            shares /= shares.sum(axis=1, keepdims=True)
            expected = by_row * shares
            information = _laplacian(expected.T @ shares)
            slope = (total - expected).sum(axis=0) - prior @ logs
            step = np.linalg.solve(_definite(information + prior), slope[1:])
            # A step that is shortened like this cannot overshoot, however far off it starts.
            reach = max(step.max(), 0.0) - min(step.min(), 0.0) + _ROUNDING
            logs[1:] += step * (np.log1p(reach) / reach)
            if reach < _TOLERANCE:
                break
        return cls(np.exp(logs), information)

    @property
    def exposures(self) -> Floats:
        """The best guess, clipped so that it is safe to divide by."""
        return self.fitted.clip(_LEAST, _MOST)

    def known(self, bias: Floats | float = 0.0) -> Floats:
        """The effects, with NaN where the data leave one open, as when each arm keeps to one slot.

        `bias` is how far off the logs may be, beyond chance.
        """
        if self.information is None:
            return self.fitted
        errors = np.sqrt(np.abs(np.linalg.inv(_definite(self.information)).diagonal()))
        known = 2 * np.append(0.0, errors) + bias <= np.log1p(_KNOWN_WITHIN / self.fitted)
        return np.where(known, self.fitted, np.nan)


def _laplacian(links: Floats) -> Floats:
    """The diagonal is summed from the other entries, since a subtraction would lose digits."""
    links = links - np.diag(links.diagonal())
    laplacian: Floats = np.diag(links.sum(axis=1)) - links
    return laplacian


def _definite(information: Floats) -> Floats:
    """Without the top slot, which is fixed, and safe to invert."""
    free = information[1:, 1:]
    return free + np.diag(_ROUNDING * (1 + free.diagonal()))
