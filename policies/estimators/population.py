"""Empirical Bayes: what the other arms say about an arm that was seen little."""

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, ratio

_FAIR_COUNT = 200
"""No arm counts for more than this in the typical rate, which the favourite would otherwise set."""
_SPREADS = 1.6 ** -np.arange(36.0)[:, None]


def posterior(
    mean: Floats, count: Floats, offset: Floats, slope: Floats, caution: float = 0.0
) -> tuple[Floats, Floats]:
    """The mean and deviation of each arm's value, which is offset + slope x its rate in [0, 1].

    Values are taken to be normal around a common centre, with a spread found by restricted maximum
    likelihood. Few arms say little of that spread: `caution` adds that many typical rates to it,
    fading as arms get many. Some arm must have been observed.
    """
    votes = np.minimum(count, _FAIR_COUNT)
    typical = (mean @ votes + 0.5) / (votes.sum() + 1)
    event = 1 / min(typical, 1 - typical)
    rate = (mean * count + typical * event) / (count + event)
    unit = float(np.abs(slope).max()) or 1.0
    value = (offset + slope * mean) / unit
    precision = ratio(count, (slope / unit) ** 2 * rate * (1 - rate) + TINY)
    spreads = (np.ptp(value) ** 2 + TINY) * _SPREADS
    widened = 1 + spreads * precision
    weights = precision / widened
    totals = weights.sum(axis=1)
    misfit = (weights * (value - (weights @ value / totals)[:, None]) ** 2 + np.log(widened)).sum(1)
    spread = float(spreads[np.argmin(misfit + np.log(totals)), 0])
    spread += (caution / event) ** 2 / max(np.count_nonzero(count) - 1, 1)
    weight = precision / (1 + spread * precision)
    centre = weight @ value / weight.sum()
    return unit * (centre + spread * weight * (value - centre)), unit / np.sqrt(
        precision + 1 / spread
    )
