"""Rewards that are mostly zero and otherwise an amount, such as revenue.

Most of their noise is in the amounts, in which arms often differ little. So each arm's mean amount
is shrunk towards the others', and one huge purchase does not make an arm the leader.
"""

import numpy as np

from policies.auto.constants import Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.shrinkage import Spread
from policies.auto.sums import EraSums
from policies.core.empirical_bayes import across_arms, posterior_means
from policies.core.problem import Floats


def shrink_amounts(sums: EraSums, noise: Noise) -> tuple[Floats | float, Floats]:
    """A factor on each arm's rewards, and the (R, K) dispersion that they then have."""
    _, total, square, _ = sums.lifetime
    count = sums.nonzero + Guards.tiny
    all_count = across_arms(count)
    mean = across_arms(total) / all_count
    variance = across_arms(square) / all_count - mean * mean
    applies = (
        (variance > Guards.min_amount_variance * mean * mean)
        & (all_count > Tuned.min_nonzero_count)
        & (all_count < Tuned.max_nonzero_share * noise.observations)
        & (mean > 0)
    )
    if not applies.any():
        return 1.0, noise.dispersion

    mean, variance = np.where(applies, mean, 1.0), np.where(applies, variance, 1.0)
    means, errors = np.where(count > 1e-6, total / count, mean), variance / np.abs(count)
    between = Tuned.amount_inflation * (Spread.of(means, errors, mean).likely * mean) ** 2
    shrunk = posterior_means(means, 1 / errors, between)
    own_share = between / (between + errors)
    dispersion = shrunk * (1 + Tuned.amount_inflation * own_share * variance / (mean * mean))
    return (
        np.where(applies, shrunk / np.maximum(means, Guards.tiny), 1.0),
        np.where(applies, dispersion, noise.dispersion),
    )
