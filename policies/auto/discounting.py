"""Discounts old observations by as much as the arms have changed since.

Each arm's mean is modelled as a random walk. The variance of its step at each edge between eras is
estimated from how the two sides differ. A Kalman filter then runs from oldest era to newest.
"""

import numpy as np

from policies.auto.constants import Grids, Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.sums import ERAS, EraSums
from policies.auto.trend import Trend
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats

_PAST_EDGE = np.arange(ERAS) - np.arange(1, ERAS)[:, None]
_OLDER = (_PAST_EDGE >= 0) * Grids.older_era_weight ** np.abs(_PAST_EDGE)
_SIDES: Floats = np.array([_PAST_EDGE < 0, _OLDER], dtype=np.float64)
"""(2, edges, eras): weights that select all data after an edge, and the last data before it."""


def discounted(sums: EraSums, noise: Noise, trend: Trend, spread: Floats) -> tuple[Floats, Floats]:
    """(R, K): each arm's effective sample size, and the sum of rewards that goes with it.

    `spread` is the standard deviation between arms. Some drift in proportion to it is assumed.
    """
    squared_gap, error = _gaps_at_edges(sums, noise, trend)
    edges = sums.edges[:, None, None]
    # The share of the experiment's life around each edge. Imported history makes that life longer.
    duration = (edges[2:] - edges[:-2]) / (2 * np.maximum(noise.observations, edges[-1]))
    change = Tuned.change_share * _change_variance(squared_gap, error, noise, duration)
    # Without the limit, rewards that hardly vary would keep almost none of their evidence.
    drift = Tuned.drift * np.minimum(spread * spread, noise.pooled_variance) * duration
    step = (change + drift) / noise.variance

    count, total = trend.count[-1], trend.total[-1]
    for era in range(ERAS - 2, -1, -1):
        kept = 1 / (1 + count * step[era])
        count, total = trend.count[era] + count * kept, trend.total[era] + total * kept
    return count, total


def age_factor(sums: EraSums) -> Floats:
    """(R, K): lowers the count of an arm whose data are old, since it may have improved unseen."""
    span = sums.edges[-1] + Tuned.age_discount_decisions
    ages = (sums.edges[:-1] + sums.edges[1:]) / (2 * span)
    kept: Floats = 1 - Tuned.age_discount * (sums.count.T @ ages).T / sums.lifetime[0]
    return kept


def _gaps_at_edges(sums: EraSums, noise: Noise, trend: Trend) -> tuple[Floats, Floats]:
    """(edges, R, K): the squared gap between the means either side of an edge, and its variance."""
    weight = _weighted(_SIDES, trend.count)
    newer, older = _weighted(_SIDES, trend.total) / weight
    count, total, square = (_weighted(_SIDES, x) for x in (sums.count, sums.total, sums.square))
    # One huge amount, or a lone click, is no proof of change, so it raises the variance too.
    mean = (total[0] + total[1]) / (count[0] + count[1])
    variance = np.maximum((square - 2 * mean * total) / count + mean * mean, noise.variance)
    error = (variance * _weighted(_SIDES**2, trend.count) / (weight * weight)).sum(axis=0)

    # Under a trend, a move that all arms share is no change.
    gap, pull = newer - older, trend.sensitivity / error
    shared = across_arms(pull * gap) / across_arms(pull * trend.sensitivity)
    return (gap - trend.probability * shared * trend.sensitivity) ** 2, error


def _weighted(sides: Floats, eras: Floats) -> Floats:
    return (sides.reshape(-1, ERAS) @ eras.reshape(ERAS, -1)).reshape(2, -1, *eras.shape[1:])


def _change_variance(squared_gap: Floats, error: Floats, noise: Noise, duration: Floats) -> Floats:
    """(edges, R, 1): the variance of the arms' steps, averaged over no change and each size."""
    sizes = Grids.change_variances[:, None, None, None] * noise.pooled_variance
    kept = error / (error + sizes)
    log_ratio = across_arms(squared_gap / error * (1 - kept) + np.log(kept)) / 2
    prior_odds = duration * (Tuned.change_odds / len(sizes))
    odds = np.exp(np.minimum(log_ratio, Guards.max_log_odds)) * prior_odds
    # An average of variances would be dominated by a large but unlikely change.
    deviation: Floats = (odds * np.sqrt(sizes)).sum(axis=0) / (1 + odds.sum(axis=0))
    return deviation**2
