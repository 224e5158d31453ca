"""What arms say of one another: a prior fitted to all of them, by empirical Bayes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.auto.noise import Noise
from policies.core.empirical_bayes import across_arms, log_likelihood, prior_mean
from policies.core.problem import Floats

_LOG_SPREADS = np.log(2) * np.arange(-6.0, 4.0)[:, None, None]
_SPREADS = np.exp(_LOG_SPREADS)
_LOG_PRIOR = -0.5 * (_LOG_SPREADS - np.log(0.5)) ** 2
"""Before any data, arms are expected to differ by about 50%, give or take a factor of e."""
_GENEROSITY = 9.5
"""A power of the spread on that prior. It takes about so many arms to outweigh it."""


@dataclass(frozen=True)
class Posterior:
    """Each arm's mean reward. The arrays are (R, K)."""

    mean: Floats
    count: Floats
    """How many observations it is worth, the prior's included."""
    evidence: Floats
    """The arm's own observations."""
    prior_count: Floats
    dispersion: Floats


@dataclass(frozen=True)
class Spread:
    """The standard deviation between arms, in units of a given scale. Each is (R, 1)."""

    likely: Floats
    generous: Floats
    """The most that the data allow. Taking arms for more alike than they are loses good ones."""

    @classmethod
    def of(cls, means: Floats, errors: Floats, scale: Floats) -> Self:
        """From (R, K) means with these variances, by restricted likelihood on a grid."""
        log_belief = log_likelihood(means, 1 / errors, (_SPREADS * scale) ** 2) + _LOG_PRIOR
        likely, generous = (
            np.exp((normalised(log_belief + power * _LOG_SPREADS) * _LOG_SPREADS).sum(axis=0))
            for power in (0.0, _GENEROSITY)
        )
        return cls(likely, generous)


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max(axis=0))
    shares: Floats = weights / weights.sum(axis=0)
    return shares


def pooled(
    count: Floats, total: Floats, dispersion: Floats, noise: Noise, spread: Spread
) -> Posterior:
    """Shrink each arm towards the rest."""
    shape = noise.shape(across_arms(total) / across_arms(count))
    between = (spread.generous * shape) ** 2
    centre = prior_mean(total / count, count / (dispersion * shape), between)
    variance = dispersion * noise.shape(centre)

    # If the best arm is far ahead, the tail is long, and another may be out there too.
    trust = between / (between * count + variance)
    lead = (trust * (total - count * centre)).max(axis=1, keepdims=True)
    tail = lead * lead / np.log(across_arms(trust * count) + 2)
    prior_count = variance / np.maximum(between, tail)
    worth = count + prior_count
    return Posterior((total + prior_count * centre) / worth, worth, count, prior_count, dispersion)
