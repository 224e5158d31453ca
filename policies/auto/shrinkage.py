"""Shrinks each arm's mean towards the others', as far as the arms have proved alike."""

from dataclasses import dataclass

import numpy as np

from policies.auto.constants import Grids, Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.sums import EraSums
from policies.core.empirical_bayes import across_arms, log_likelihood, posterior_means, prior_mean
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


def spreads(means: Floats, errors: Floats, scale: Floats) -> list[Floats]:
    """A likely and a high estimate of the standard deviation between arms, in units of `scale`.

    Each is (R, 1), from (R, K) means with these variances and a log-normal prior.
    """
    log_prior = -0.5 * (_LOG_SPREADS - np.log(Tuned.prior_spread)) ** 2
    log_posterior = log_likelihood(means, 1 / errors, (_SPREADS * scale) ** 2) + log_prior
    return [
        np.exp((softmax(log_posterior + tilt * _LOG_SPREADS) * _LOG_SPREADS).sum(axis=0))
        for tilt in (0.0, Tuned.spread_tilt)
    ]


def softmax(log_weights: Floats) -> Floats:
    """Over the first axis. scipy.special has one too, but is slow to import."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    shares: Floats = weights / weights.sum(axis=0)
    return shares


def shrink(
    count: Floats, total: Floats, dispersion: Floats, noise: Noise, spread: Floats
) -> ArmEstimates:
    unit_variance = noise.unit_variance(across_arms(total) / across_arms(count))
    between = (spread * unit_variance) ** 2
    centre = prior_mean(total / count, count / (dispersion * unit_variance), between)
    prior_count = dispersion * noise.unit_variance(centre) / between
    mean = (total + prior_count * centre) / (count + prior_count)
    return ArmEstimates(mean, count + prior_count, count, prior_count, dispersion)


def shrink_amounts(sums: EraSums, noise: Noise) -> tuple[Floats | float, Floats]:
    """A factor on each arm's rewards, and the (R, K) dispersion that they then have.

    If rewards are mostly zero and otherwise an amount, as revenue is, the amounts hold most of the
    noise. Shrinking each arm's mean amount keeps one huge purchase from making it the leader.
    """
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
    spread, _ = spreads(means, errors, mean)
    between = (spread * mean) ** 2
    shrunk = posterior_means(means, 1 / errors, between)
    own_share = between / (between + errors)
    dispersion = shrunk * (1 + own_share * variance / (mean * mean))
    return (
        np.where(applies, shrunk / np.maximum(means, Guards.tiny), 1.0),
        np.where(applies, dispersion, noise.dispersion),
    )
