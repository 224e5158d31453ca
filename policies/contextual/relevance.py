"""Learning the prior from the rewards: how much each feature matters, and how noisy each arm is.

A first fit uses a broad prior. Dividing that prior out again leaves, for each coefficient, a
measurement with a known error. From those, each group of terms gets a prior variance, near zero
for a feature that does not matter, and the second fit uses it. This is empirical Bayes in the
manner of automatic relevance determination, in one step, so that it needs no memory of its own.
"""

import numpy as np

from policies.contextual.fit import Fit
from policies.contextual.model import ArmFits, Evidence, Posterior
from policies.core.problem import Floats, Ints

_VARIANCES = np.exp(np.arange(-14.0, 2.0, 1.5))
"""The candidates, as shares of the variance of all rewards."""
_ALIKE = (1 + np.square(np.log(_VARIANCES / _VARIANCES[:, None]) / 2) / 3) ** -2
_ALIKE /= _ALIKE.sum(axis=1, keepdims=True)
"""A group's variance given the typical one: Student's t on logs, so that any may stand out."""
_CONSTANT_PRIOR = _VARIANCES**0.25 * np.exp(-_VARIANCES / 2)

_BROAD = 3.0
_BROAD_FOR = 300
"""Past this many observations an arm, the first prior narrows, to tell small effects from none."""
_LEAST_NOISE = 1e-3
_LEAST_OWN = 40.0
"""With ample traffic, the least prior variance of an arm's own effect of context: this many times
that of its constant, over the cube of the number of such effects that arms share."""


def learned_posterior(fit: Fit) -> Posterior:
    evidence, traits, group = fit.evidence, fit.traits, fit.basis.group
    broad = _BROAD / np.sqrt(1 + evidence.count.mean() / _BROAD_FOR)
    own = np.where(group == 0, broad, broad / (group[-1] + 1))
    arms = ArmFits(evidence, traits, own, np.ones(len(traits)))
    first = Posterior(arms, np.tile(own, (traits.shape[1], 1)))
    return _refit(evidence, first, group)


def _refit(evidence: Evidence, first: Posterior, group: Ints) -> Posterior:
    """From a first fit that took the noise to be all of the variance."""
    arms = first.arms
    left = arms.covariance.diagonal(axis1=1, axis2=2)
    noise = _noise(evidence, first.mean, (1 - left).sum(axis=1))
    heard, rarity = evidence.count > 0, evidence.rarity
    measured = _measurements(first.own_mean[heard], left[heard], arms.own, noise[heard, None])
    own = _variances(_log_likelihoods_of_spread(*measured, arms.own), group, rarity)[group]
    # Only leaders are measured well, so an effect of another arm's can hide for as long as that
    # arm is not played. The more terms there are, the less likely each is, and the dearer to check.
    effects = max((len(own) - 1) * len(first.shared), 1)
    own[1:] = np.maximum(own[1:], _LEAST_OWN * evidence.ample * own[0] / effects**3)

    trait, term = arms.places
    relative = (first.shared / arms.own)[arms.places]
    mean, left = (
        first.shared_mean / np.sqrt(relative),
        first.shared_covariance.diagonal() / relative,
    )
    fits = _log_likelihoods(*_measurements(mean, left, first.shared[arms.places], noise.mean()))
    shared = np.tile(_variances(fits[trait == 0], group, rarity)[group], (len(first.shared), 1))
    if len(shared) > 1:
        shared[1:] = _variances(fits[trait > 0], group[term[trait > 0]], rarity)[group]
    return Posterior(ArmFits(evidence, arms.traits, own, noise), shared)


def _noise(evidence: Evidence, coefficients: Floats, fitted: Floats) -> Floats:
    """Each arm's residual variance, drawn towards that of all arms."""
    residual, free = evidence.residual(coefficients), np.maximum(evidence.count - fitted, 0.0)
    pooled, weight = (residual.sum() + 1) / (free.sum() + 1), evidence.trial
    noise: Floats = (residual + weight * pooled) / (free + weight)
    return np.maximum(noise, _LEAST_NOISE)


def _measurements(
    mean: Floats, left: Floats, prior: Floats, noise: Floats | float
) -> tuple[Floats, Floats]:
    """Each coefficient's precision, and its measurement times that, with a new last axis.

    `mean` and `left` are its posterior mean and variance, in units of its `prior`.
    """
    precision = np.maximum(1 / left - 1, 0.0) / (noise * prior)
    return precision[..., None], (mean / (left * noise * np.sqrt(prior)))[..., None]


def _log_likelihoods(precision: Floats, pull: Floats, variances: Floats = _VARIANCES) -> Floats:
    """Of each candidate variance, along the last axis."""
    ratio = precision * variances
    fits: Floats = (np.square(pull) * variances / (1 + ratio) - np.log1p(ratio)) / 2
    return fits


def _log_likelihoods_of_spread(precision: Floats, pull: Floats, broad: Floats) -> Floats:
    """Of each candidate variance among the arms, about a centre that is unknown.

    The first fit's centre carries the errors of little-played arms. Were it taken as known, a
    well-measured leader would seem to stand apart from it in every term, however idle.
    """
    heeded = 1 / (1 + precision * _VARIANCES)
    pooled = (precision * heeded).sum(axis=0), (pull * heeded).sum(axis=0)
    fits: Floats = _log_likelihoods(precision, pull).sum(axis=0)
    return fits + _log_likelihoods(*pooled, broad[:, None])


def _variances(fits: Floats, group: Ints, rarity: float) -> Floats:
    """Each group's expected variance. Groups lend each other evidence, but for the constant."""
    fits = (np.arange(group.max() + 1)[:, None] == group) @ fits
    likelihood = np.exp(fits - fits.max(axis=1, keepdims=True))
    given_typical = likelihood @ _ALIKE.T
    # Together, the features are unlikely to explain many times the variance that there is.
    # A click rate p that doubles moves by only a share p of it, so rare events leave less room.
    typical = np.log(given_typical[1:]).sum(axis=0) - _VARIANCES * rarity * (len(fits) - 1) / 10
    belief = likelihood * (np.exp(typical - typical.max()) / given_typical @ _ALIKE)
    belief[0] = likelihood[0] * _CONSTANT_PRIOR
    variances: Floats = belief @ _VARIANCES / belief.sum(axis=1)
    return variances
