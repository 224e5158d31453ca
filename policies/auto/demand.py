"""Arms that are prices share a demand curve, which is probably smooth and does not rise.

Log demand is a low polynomial in the price, plus a deviation for each price. The data decide how
large the deviations are, so a sudden drop at a round number is learned too, only more slowly.
"""

from functools import lru_cache

import numpy as np

from policies.auto.constants import Grids, Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.shrinkage import ArmEstimates, softmax
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats, Problem

_ROUGHNESS = Grids.roughness[:, None, None] ** 2


@lru_cache(maxsize=1024)
class _PriceBasis:
    """What the fit needs that depends on the prices alone."""

    def __init__(self, problem: Problem) -> None:
        assert problem.prices is not None
        self.prices = prices = problem.prices
        half_range = np.ptp(prices) / 2 or 1.0
        place = (prices - prices.min()) / half_range - 1
        degree = len(Grids.curve_deviations) - 1
        self.terms = np.polynomial.legendre.legvander(place, degree) * Grids.curve_deviations
        # Before any data, each price is expected to bring in about as much as the next.
        self.prior_curve = -place * half_range / max(np.abs(prices).mean(), half_range)
        distance = np.abs(place[:, None] - np.linspace(-1, 1, Guards.start_points))
        kernel = np.exp(-Guards.start_decay * distance)
        self.kernel = kernel / across_arms(kernel)


def fit_demand(
    problem: Problem, count: Floats, total: Floats, dispersion: Floats, noise: Noise
) -> ArmEstimates:
    """By Newton's method, starting from a kernel average of the observed demand."""
    basis = _PriceBasis(problem)
    sale = noise.pooled_dispersion
    average = np.maximum((across_arms(total) + sale / 2) / (across_arms(count) + 1), Guards.small)
    local = (np.maximum(total, 0) @ basis.kernel + sale) / (count @ basis.kernel + sale / average)
    expected = np.log(average) + basis.prior_curve
    log_demand = np.log(local @ basis.kernel.T)
    lowest, highest = Guards.newton_range
    for _ in range(Guards.newton_steps):
        demand = np.exp(log_demand)
        seen = log_demand + total / (count * demand) - 1
        errors = _variance_of_log(demand, dispersion, noise) / count
        fitted, variance = _smoothed(basis.terms, seen - expected, errors)
        step = np.minimum(np.maximum(expected + fitted - log_demand, lowest), highest)
        log_demand = np.minimum(log_demand + step, 0.0)
    log_demand = _never_rising(basis.prices, log_demand, variance)
    demand = np.maximum(np.exp(log_demand), Guards.small)
    effective_count = _variance_of_log(demand, dispersion, noise) / variance
    prior_count = dispersion / (average * Tuned.log_demand_variance)
    return ArmEstimates(demand, effective_count, count, prior_count, dispersion)


def _variance_of_log(demand: Floats, dispersion: Floats, noise: Noise) -> Floats:
    return dispersion * noise.unit_variance(np.minimum(demand, Guards.max_demand)) / demand**2


def _smoothed(terms: Floats, seen: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The posterior mean and variance at each price, averaged over the degrees of roughness."""
    weight = 1 / (errors + _ROUGHNESS)
    precision = (terms.T * weight[..., None, :]) @ terms + np.eye(terms.shape[1])
    covariance, moment = np.linalg.inv(precision), (weight * seen) @ terms
    coefficients = (covariance @ moment[..., None])[..., 0]
    borrowed = errors * weight
    fit = across_arms(np.log(borrowed) - weight * seen * seen) + across_arms(coefficients * moment)
    belief = softmax((fit - np.linalg.slogdet(precision)[1][..., None]) / 2)

    means = (1 - borrowed) * seen + borrowed * (coefficients @ terms.T)
    variances = borrowed * (_ROUGHNESS + borrowed * ((terms @ covariance) * terms).sum(axis=-1))
    mean = (belief * means).sum(axis=0)
    return mean, (belief * (variances + (means - mean) ** 2)).sum(axis=0)


def _never_rising(prices: Floats, mean: Floats, variance: Floats) -> Floats:
    """The nearest curve that never rises with the price."""
    from scipy.optimize import isotonic_regression  # Slow to import, and only prices need it.

    curves = np.empty_like(mean)
    for curve, means, weights in zip(curves, mean, 1 / variance, strict=True):
        order = np.lexsort((-means, prices))
        curve[order] = isotonic_regression(means[order], weights=weights[order], increasing=False).x
    return curves
