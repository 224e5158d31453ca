"""The posterior of each arm's value, for reports. The other arms inform one that has few data."""

import numpy as np

from policies.core.empirical_bayes import log_likelihood, posterior_means
from policies.core.problem import Floats
from policies.estimators.intervals import TINY, ratio

_MAX_WEIGHT = 200
"""No arm weighs more than this in the typical rate, which the most played would otherwise set."""
_VARIANCE_GRID = 1.6 ** -np.arange(36.0)[:, None]


def posterior(
    mean: Floats, count: Floats, offset: Floats, slope: Floats, caution: float = 0.0
) -> tuple[Floats, Floats]:
    """The mean and deviation of each arm's value, which is offset + slope x its rate in [0, 1].

    The variance between arms is the likeliest on a grid. Few arms say little about it, so `caution`
    adds a deviation of that many typical rates, fading with more arms. Some arm must have data.
    """
    weight = np.minimum(count, _MAX_WEIGHT)
    typical = (mean @ weight + 0.5) / (weight.sum() + 1)
    count_per_event = 1 / min(typical, 1 - typical)
    rate = (mean * count + typical * count_per_event) / (count + count_per_event)
    unit = float(np.abs(slope).max()) or 1.0
    value = (offset + slope * mean) / unit
    precision = ratio(count, (slope / unit) ** 2 * rate * (1 - rate) + TINY)
    grid = (np.ptp(value) ** 2 + TINY) * _VARIANCE_GRID
    between = float(grid[log_likelihood(value, precision, grid).argmax(), 0])
    between += (caution / count_per_event) ** 2 / max(np.count_nonzero(count) - 1, 1)
    deviation = 1 / np.sqrt(precision + 1 / between)
    return unit * posterior_means(value, precision, between), unit * deviation
