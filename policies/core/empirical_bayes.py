"""Empirical Bayes: a normal prior for the arms' values, fitted to the values of all arms.

The last axis is the arm. `precision` is one over the sampling variance of each observed value, and
0 for an arm without data. `between` is the prior's variance. It broadcasts, so one call can try a
whole grid of variances.
"""

import numpy as np

from policies.core.problem import Floats


def across_arms(values: Floats) -> Floats:
    """The sum over arms, as a last axis of length 1."""
    total: Floats = np.add.reduce(values, axis=-1, keepdims=True)
    return total


def prior_mean(values: Floats, precision: Floats, between: Floats | float) -> Floats:
    weight = precision / (1 + between * precision)
    return across_arms(weight * values) / across_arms(weight)


def posterior_means(values: Floats, precision: Floats, between: Floats | float) -> Floats:
    """Each value, drawn towards the prior mean by as much as it is uncertain."""
    pull = prior_mean(values, precision, between) - values
    return values + pull / (1 + between * precision)


def log_likelihood(values: Floats, precision: Floats, between: Floats) -> Floats:
    """The restricted (REML) log likelihood of `between`, up to a constant."""
    widening = 1 + between * precision
    weight = precision / widening
    all_weight = across_arms(weight)
    residual = values - across_arms(weight * values) / all_weight
    result: Floats = across_arms(weight * residual**2 + np.log(widening)) + np.log(all_weight)
    return -result / 2
