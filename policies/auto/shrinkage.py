"""Shrinks each arm's mean towards the others', as far as the arms have proved alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.auto.constants import Grids, Tuned
from policies.auto.noise import Noise
from policies.core.empirical_bayes import across_arms, log_likelihood, prior_mean
from policies.core.problem import Floats

_LOG_SPREADS = Grids.log_spreads[:, None, None]
_SPREADS = np.exp(_LOG_SPREADS)


@dataclass(frozen=True)
class ArmEstimates:
    """The posterior of each arm's mean reward. The arrays are (R, K)."""

    mean: Floats
    count: Floats
    """The effective sample size, from the arm's own data and the prior together."""
    own_count: Floats
    prior_count: Floats
    dispersion: Floats


@dataclass(frozen=True)
class Spread:
    """The standard deviation between arms, in units of a given scale. Each figure is (R, 1)."""

    likely: Floats
    upper: Floats
    """A high estimate. Too much shrinkage loses good arms, which costs more than too little."""

    @classmethod
    def of(cls, means: Floats, errors: Floats, scale: Floats) -> Self:
        """From (R, K) means with these variances, and a log-normal prior."""
        log_prior = -0.5 * (_LOG_SPREADS - np.log(Tuned.prior_spread)) ** 2
        log_posterior = log_likelihood(means, 1 / errors, (_SPREADS * scale) ** 2) + log_prior
        likely, upper = (
            np.exp((softmax(log_posterior + tilt * _LOG_SPREADS) * _LOG_SPREADS).sum(axis=0))
            for tilt in (0.0, Tuned.spread_tilt)
        )
        return cls(likely, upper)


def softmax(log_weights: Floats) -> Floats:
    """Over the first axis. scipy.special has one too, but is slow to import."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    shares: Floats = weights / weights.sum(axis=0)
    return shares


def shrink(
    count: Floats, total: Floats, dispersion: Floats, noise: Noise, spread: Spread
) -> ArmEstimates:
    unit_variance = noise.unit_variance(across_arms(total) / across_arms(count))
    between = (spread.upper * unit_variance) ** 2
    centre = prior_mean(total / count, count / (dispersion * unit_variance), between)
    variance = dispersion * noise.unit_variance(centre)

    # A best arm that is far ahead suggests a long tail, with more such arms. So widen the prior.
    gain = between / (between * count + variance)
    lead = (gain * (total - count * centre)).max(axis=1, keepdims=True)
    tail = lead * lead / np.log(across_arms(gain * count) + 2)
    prior_count = variance / np.maximum(between, tail)
    mean = (total + prior_count * centre) / (count + prior_count)
    return ArmEstimates(mean, count + prior_count, count, prior_count, dispersion)
