"""Arms that are prices share a demand curve, which is likely smooth and does not rise.

Log demand is a low polynomial in the price, plus a deviation of each price's own. The data decide
how large those are, so a cliff at a round number is learned too, only more slowly.
"""

from functools import lru_cache

import numpy as np

from policies.auto.noise import Noise
from policies.auto.pool import Posterior, normalised
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats, Problem

_TERM_DEVIATIONS = np.array([2.0, 1.5, 0.5, 0.15, 0.07])
"""The prior on Legendre polynomials over the range of prices: level, slope, bend and so on."""
_ROUGHNESS = np.array([0.02, 0.06, 0.18, 0.5, 1.4])[:, None, None] ** 2
_ROUGHNESS_LOG_PRIOR = 1.5 * np.arange(5.0)[:, None, None]
"""It leans to rough, since a curve that is taken for smoother than it is hides the best price."""
_NEWTON_STEPS = 3
_SURE = 2.0
"""Standard deviations, within which one price's demand bounds another's."""
_LEAST = 1e-9
_TYPICAL_VARIANCE = 0.1
"""Of log demand before any data. It sets how soon a price stops counting as new."""


class _Prices:
    def __init__(self, prices: Floats) -> None:
        self.amounts = prices
        half_range = np.ptp(prices) / 2 or 1.0
        place = (prices - prices.min()) / half_range - 1
        degree = len(_TERM_DEVIATIONS) - 1
        self.terms = np.polynomial.legendre.legvander(place, degree) * _TERM_DEVIATIONS
        # Before any data, each price is expected to bring in about as much as the next.
        self.expected = -place * half_range / max(np.abs(prices).mean(), half_range)
        near = np.exp(-5 * np.abs(place[:, None] - np.linspace(-1, 1, 9)))
        self.near = near / across_arms(near)


@lru_cache(maxsize=1024)
def _prices_of(problem: Problem) -> _Prices:
    assert problem.prices is not None
    return _Prices(problem.prices)


def along_demand(
    problem: Problem, count: Floats, total: Floats, dispersion: Floats, noise: Noise
) -> Posterior:
    prices = _prices_of(problem)
    sale = noise.pooled_dispersion
    level = np.maximum((across_arms(total) + sale / 2) / (across_arms(count) + 1), _LEAST)
    nearby = (np.maximum(total, 0) @ prices.near + sale) / (count @ prices.near + sale / level)
    expected = np.log(level) + prices.expected
    log_demand = np.log(nearby @ prices.near.T)
    for _ in range(_NEWTON_STEPS):
        demand = np.exp(log_demand)
        seen = log_demand + total / (count * demand) - 1
        errors = _variance_of_log(demand, dispersion, noise) / count
        fitted, variance = _smoothed(prices.terms, seen - expected, errors)
        step = np.minimum(np.maximum(expected + fitted - log_demand, -1.5), 1.0)
        log_demand = np.minimum(log_demand + step, 0.0)
    log_demand, variance = _falling(prices.amounts, log_demand, variance)
    demand = np.maximum(np.exp(log_demand), _LEAST)
    worth = _variance_of_log(demand, dispersion, noise) / variance
    return Posterior(demand, worth, count, dispersion / (level * _TYPICAL_VARIANCE), dispersion)


def _variance_of_log(demand: Floats, dispersion: Floats, noise: Noise) -> Floats:
    return dispersion * noise.shape(np.minimum(demand, 0.9)) / (demand * demand)


def _smoothed(terms: Floats, seen: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The posterior mean and variance at each price, averaged over the degrees of roughness."""
    weight = 1 / (errors + _ROUGHNESS)
    precision = (terms.T * weight[..., None, :]) @ terms + np.eye(terms.shape[1])
    covariance, moment = np.linalg.inv(precision), (weight * seen) @ terms
    coefficients = (covariance @ moment[..., None])[..., 0]
    borrowed = errors * weight
    fit = across_arms(np.log(borrowed) - weight * seen * seen) + across_arms(coefficients * moment)
    belief = normalised(
        (fit - np.linalg.slogdet(precision)[1][..., None]) / 2 + _ROUGHNESS_LOG_PRIOR
    )

    means = (1 - borrowed) * seen + borrowed * (coefficients @ terms.T)
    variances = borrowed * (_ROUGHNESS + borrowed * ((terms @ covariance) * terms).sum(axis=-1))
    mean = (belief * means).sum(axis=0)
    return mean, (belief * (variances + (means - mean) ** 2)).sum(axis=0)


def _falling(prices: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The nearest curve that never rises, and less doubt where a lower price caps the demand."""
    from scipy.optimize import isotonic_regression  # Slow to import, and only prices need it.

    mean, variance = mean.copy(), variance.copy()
    for means, variances in zip(mean, variance, strict=True):
        order = np.lexsort((-means, prices))
        falling = isotonic_regression(
            means[order], weights=1 / variances[order], increasing=False
        ).x
        cap = np.minimum.accumulate(falling + _SURE * np.sqrt(variances[order]))
        means[order] = falling
        variances[order] = np.maximum(((cap - falling) / _SURE) ** 2, variances[order] / 4)
    return mean, variance
