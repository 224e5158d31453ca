"""Learning the prior from the rewards: how much each feature matters, and how noisy each arm is.

A first fit uses a broad prior. Dividing that prior out again leaves, for each coefficient, a
measurement with a known error. From those, each group of terms gets a prior variance, near zero
for a feature that does not matter, and the second fit uses it. This is empirical Bayes in the
manner of automatic relevance determination, in one step, so that it needs no state of its own.
"""

import numpy as np

from policies.contextual import constants
from policies.contextual.constants import AROUND_TYPICAL, VARIANCES
from policies.contextual.model import ArmFits, JointPosterior, SufficientStatistics
from policies.contextual.regression import Regression
from policies.core.problem import Floats, Ints


def learned_posterior(fit: Regression) -> JointPosterior:
    stats, traits, group = fit.stats, fit.traits, fit.basis.group
    broad = constants.BROAD / np.sqrt(1 + stats.count.mean() / constants.BROAD_FOR)
    own = np.where(group == 0, broad, broad / (group[-1] + 1))
    # The first fit takes the noise to be all of the variance.
    arms = ArmFits(stats, traits, own, np.ones(len(traits)))
    first = JointPosterior(arms, np.tile(own, (traits.shape[1], 1)))

    variance = arms.covariance.diagonal(axis1=1, axis2=2)
    noise = _noise(stats, first.mean, (1 - variance).sum(axis=1))
    observed, rarity = stats.count > 0, stats.rarity
    mean = first.own_mean[observed]
    measured = _measurements(mean, variance[observed], arms.own, noise[observed, None])
    own = _variances(_log_likelihoods_of_spread(*measured, arms.own), group, rarity)[group]
    # Only leading arms are measured well, so another arm's effect can hide while it is not played.
    # The more terms there are, the less likely each is to matter, and the more it costs to check.
    effects = max((len(own) - 1) * len(first.shared), 1)
    own[1:] = np.maximum(own[1:], constants.LEAST_OWN * stats.ample * own[0] / effects**3)

    trait, term = arms.places
    relative = (first.shared / arms.own)[arms.places]
    mean = first.shared_mean / np.sqrt(relative)
    variance = first.shared_covariance.diagonal() / relative
    fits = _log_likelihoods(*_measurements(mean, variance, first.shared[arms.places], noise.mean()))
    shared = np.tile(_variances(fits[trait == 0], group, rarity)[group], (len(first.shared), 1))
    if len(shared) > 1:
        shared[1:] = _variances(fits[trait > 0], group[term[trait > 0]], rarity)[group]
    return JointPosterior(ArmFits(stats, arms.traits, own, noise), shared)


def _noise(stats: SufficientStatistics, coefficients: Floats, fitted: Floats) -> Floats:
    """Each arm's residual variance, drawn towards that of all arms."""
    residual, free = stats.residual(coefficients), np.maximum(stats.count - fitted, 0.0)
    pooled, weight = (residual.sum() + 1) / (free.sum() + 1), stats.trial
    noise: Floats = (residual + weight * pooled) / (free + weight)
    return np.maximum(noise, constants.LEAST_NOISE)


def _measurements(
    mean: Floats, variance: Floats, prior: Floats, noise: Floats | float
) -> tuple[Floats, Floats]:
    """Each coefficient's precision, and its measurement times that, with a new last axis.

    `mean` and `variance` are its posterior mean and variance, in units of its `prior`.
    """
    precision = np.maximum(1 / variance - 1, 0.0) / (noise * prior)
    return precision[..., None], (mean / (variance * noise * np.sqrt(prior)))[..., None]


def _log_likelihoods(precision: Floats, weighted: Floats, variances: Floats = VARIANCES) -> Floats:
    """The log likelihood of each candidate variance, along the last axis."""
    ratio = precision * variances
    return (np.square(weighted) * variances / (1 + ratio) - np.log1p(ratio)) / 2


def _log_likelihoods_of_spread(precision: Floats, weighted: Floats, broad: Floats) -> Floats:
    """The same for the variance among the arms, about a centre that is unknown.

    The first fit's centre carries the errors of little-played arms. Were it taken as known, a
    well-measured leader would seem to stand apart from it in every term, even an irrelevant one.
    """
    shrinkage = 1 / (1 + precision * VARIANCES)
    pooled = (precision * shrinkage).sum(axis=0), (weighted * shrinkage).sum(axis=0)
    fits: Floats = _log_likelihoods(precision, weighted).sum(axis=0)
    return fits + _log_likelihoods(*pooled, broad[:, None])


def _variances(fits: Floats, group: Ints, rarity: float) -> Floats:
    """Each group's expected variance. All groups but the constant are taken to be alike."""
    fits = (np.arange(group.max() + 1)[:, None] == group) @ fits
    likelihood = np.exp(fits - fits.max(axis=1, keepdims=True))
    given_typical = likelihood @ AROUND_TYPICAL.T
    # Doubling a click rate p explains only a share p of the variance, so rare events allow less.
    explained = VARIANCES * rarity * (len(fits) - 1)
    typical = np.log(given_typical[1:]).sum(axis=0) - explained / constants.MOST_EXPLAINED
    belief = likelihood * (np.exp(typical - typical.max()) / given_typical @ AROUND_TYPICAL)
    belief[0] = likelihood[0] * constants.CONSTANT_PRIOR
    variances: Floats = belief @ VARIANCES / belief.sum(axis=1)
    return variances
