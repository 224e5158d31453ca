"""The policy's traffic against the holdout's, when each person makes many decisions.

Whole people are held out, so their decisions are not independent. People are hashed into buckets,
which are. The lift is a coefficient in a regression of each bucket's money per decision.
"""

from math import sqrt

import numpy as np

from policies.core.problem import Bools, Floats
from policies.estimators.intervals import TINY, Z, ratio
from policies.estimators.items.outcomes import Outcomes, one_sale
from policies.estimators.lift import Lift

UNIT_BUCKETS = 256

_SIZES = 4
_FEWEST_DEGREES = 2


class HoldoutSums:
    """Decisions, money and forecast money by bucket: first the policy's, then the holdout's."""

    def __init__(self, sums: Floats | None = None) -> None:
        self.sums = np.zeros(_SIZES + 3 * 2 * UNIT_BUCKETS) if sums is None else sums

    def add(self, outcomes: Outcomes) -> None:
        notes, (decisions, money, forecast) = outcomes.notes, self._by_bucket
        margin = notes["control_margin"].astype(np.float64)
        bucket = notes["bucket"] + UNIT_BUCKETS * outcomes.held_out
        self.sums[:_SIZES] += outcomes.sizes(margin * margin)
        np.add.at(decisions, bucket, outcomes.decisions)
        np.add.at(money, bucket, outcomes.units * outcomes.margin)
        np.add.at(forecast, bucket, outcomes.decisions * margin * notes["control_units"])

    def lift(self, against: int) -> Lift | None:
        """None until both sides have been seen, and enough units to show how they vary."""
        used = np.flatnonzero(self._by_bucket[0] > 0)
        count, money, forecast = self._by_bucket[:, used]
        policy = used < UNIT_BUCKETS
        if policy.all() or not policy.any():
            return None
        sizes = self.sums[:_SIZES]
        unseen = one_sale(sizes) / count.sum()
        columns = [policy * 1.0, np.ones(len(used))]
        designs = [columns]
        if scale := np.abs(forecast / count).max():
            designs.append([*columns, forecast / count / scale])
        fits = [
            _regress(np.column_stack(design), money / count, count, policy, unseen)
            for design in designs
            if len(used) - len(design) >= _FEWEST_DEGREES
        ]
        if not fits:
            return None
        reach, gain = min(fits)
        decisions = float(count[policy].sum())
        baseline = float(money[policy].sum()) / decisions - gain
        return Lift(against, gain, (gain - reach, gain + reach), decisions, baseline, "holdout")

    @property
    def _by_bucket(self) -> Floats:
        return self.sums[_SIZES:].reshape(3, -1)


def _regress(
    design: Floats, mean: Floats, count: Floats, policy: Bools, unseen: float
) -> tuple[float, float]:
    """Least squares weighted by `count`: the first coefficient's 95% reach, and the coefficient.

    Each side's variance is the larger of two estimates. The jackknife over its own buckets allows
    for heavy users, but is too low if the side happens to have few sales. The variance pooled over
    both sides is not.
    """
    root = np.sqrt(count)
    design, response = design * root[:, None], mean * root
    # The cutoff drops a forecast that is the same in every bucket, apart from rounding.
    solver = np.linalg.pinv(design, rcond=1e-6)
    coefficients = solver @ response
    residual = response - design @ coefficients
    spare = 1 - np.einsum("bc,cb->b", design, solver)
    left_out = ratio(residual, spare * (spare > sqrt(TINY)))
    degrees = len(count) - design.shape[1]
    influence = solver[0] ** 2
    own = np.bincount(policy, influence * left_out**2)
    pooled = np.bincount(policy, influence) * (residual @ residual / degrees + unseen)
    return _student(degrees) * sqrt(np.maximum(own, pooled).sum()), float(coefficients[0])


def _student(degrees: int) -> float:
    """Student's t for a 95% interval, by its series around the normal quantile.

    >>> [round(_student(degrees), 1) for degrees in (2, 5, 30)]
    [4.3, 2.6, 2.0]
    """
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return Z + sum(term / float(degrees) ** power for power, term in enumerate(terms, 1))
