"""What each arm would earn on the same traffic, though each was served to its own.

Arms are compared within periods, and an arm's mean is scaled by the level of the common traffic
over the level at which it was seen. Traffic that was not drawn for all arms alike is left out.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Protocol

import numpy as np

from policies.core.problem import Bools, Floats
from policies.estimators.intervals import TINY, Z, ratio
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.model.regimes import LevelFit, since_arms_moved
from policies.estimators.period_data import PeriodData

_ROUNDING = 1e-9
_UNLINKED = 0.75
"""Of the prior's variance for one step of the level. Beyond it, the data hardly link the two."""
_FEW_RESTRICTED = 0.01
"""A model of the context knows nothing of eligible arms, so it serves only up to this share."""


@dataclass(frozen=True)
class ArmMeans:
    """Each array is (K,). Rewards are rescaled to [0, 1]."""

    mean: Floats
    count: Floats
    """Effective sample size, in Bernoulli trials. Zero where the mean is unknown."""


class LearnedMeans(Protocol):
    """What is known of the arms beyond the evidence. It is asked for only when it is needed."""

    def observed(self) -> ArmMeans:
        """Each arm's own mean, with its imported history and as if in the top slot."""

    def over_contexts(self) -> tuple[Floats, Floats] | None:
        """From a policy's model: each arm's mean over all contexts, and its observations' worth."""


def standardized(arms: ArmModel, contenders: Bools) -> ArmMeans:
    """On the contenders' traffic, since the arms last changed places."""
    data, known = arms.data, len(contenders)
    mean, count = _like_traffic(arms)
    periods = since_arms_moved(mean, count)
    if not data.fully_seen:
        count = count / (1 + count * _missed_moves(data, count))
    mean, count = mean[periods], count[periods]
    fit, seen = LevelFit(mean, count, slice(None)).regime(), count.sum(axis=0)
    common = data.served[periods, :known] @ contenders * count.any(axis=1)
    scale = ratio(common, common.sum()) @ fit.level
    rate = np.minimum(fit.mean * scale, 1.0)

    typical = (fit.mean @ seen + 0.5) / (seen.sum() + 1)
    exposure = count * fit.level
    # Against the common traffic for an arm's own interval, and the leader's for its gap to that.
    references = common * fit.level.mean(axis=1), exposure[:, np.argmax(seen[:known] * contenders)]
    drift = _level_variance(exposure * (fit.mean + TINY) / (1 - typical), references)
    worth = ratio(seen, scale + seen * drift * rate / (1 - typical))
    worth *= drift < _UNLINKED
    if not data.fully_seen:
        worth /= 1 + arms.steered[-1, : len(worth)] ** 2
    return ArmMeans(rate[:known], worth[:known])


def from_context_model(data: PeriodData, learned: LearnedMeans) -> ArmMeans | None:
    """A model of the context knows nothing of time either, so the moves of the level are added
    to an arm's error, as far as other arms had the traffic."""
    traffic, known = data.traffic.sum(), len(data.setting.listed)
    if data.fully_seen or data.sums("restricted").sum() > _FEW_RESTRICTED * traffic:
        return None
    if (modelled := learned.over_contexts()) is None:
        return None
    level, count = _levels(data)
    usual = level @ count / count.sum()
    excess = ((level - usual) ** 2 @ count - (len(level) - 1) * usual * (1 - usual)) / count.sum()
    elsewhere = 1 - data.served.sum(axis=0)[:known] / traffic
    moved = max(excess, 0.0) / (usual * (1 - usual) + TINY) * elsewhere**2
    mean, worth = modelled
    worth = worth / data.dispersion[:known] * data.top.count[:, :known].any(axis=0)
    return ArmMeans(mean, worth / (1 + worth * moved))


def agree(rates: ArmMeans, plain: ArmMeans) -> bool:
    """Whether plain means differ from the standardized ones by no more than chance, in every arm.

    This is Hausman's test: a difference has the variance by which the plain mean is the surer.
    """
    known = rates.count > 0
    z = NormalDist().inv_cdf(1 - 0.025 / max(int(known.sum()), 1))
    variance = np.maximum(plain.mean * (1 - plain.mean), rates.mean * (1 - rates.mean))
    excess = np.maximum(ratio(variance, rates.count) - ratio(variance, plain.count), 0.0)
    return bool((np.abs(plain.mean - rates.mean) <= z * np.sqrt(excess) + _ROUNDING)[known].all())


def _like_traffic(arms: ArmModel) -> tuple[Floats, Floats]:
    """(P, C) means and effective counts, from decisions that every arm could have had."""
    data, columns = arms.data, arms.data.served.shape[1]
    mean, count = arms.mean[:, :columns], arms.count[:, :columns]
    if data.fully_seen:
        return mean, count
    reach = data.sums("reach")
    same_arms = ((reach == 0) | (reach == data.traffic)).all(axis=1, keepdims=True)
    plain = same_arms & ~data.contextual & (not data.setting.contextual)
    weighted_mean, weighted_count = data.side_by_side
    return (
        np.where(plain, mean, weighted_mean),
        np.where(plain, count, weighted_count / data.dispersion),
    )


def _levels(data: PeriodData) -> tuple[Floats, Floats]:
    """(P,): the mean of all rewards, and its effective count."""
    count = (data.top.count / data.dispersion).sum(axis=1)
    return ratio(data.top.total.sum(axis=1), data.top.count.sum(axis=1)).clip(0, 1), count


def _missed_moves(data: PeriodData, count: Floats) -> Floats:
    """(P, C): the variance, in Bernoulli trials', from a move of the level inside the period.

    Its size is read from the neighbouring periods. It misleads as far as the arm's observations
    were not spread evenly over the period.
    """
    level, known = _levels(data)
    noise = ratio(level * (1 - level), known)
    steps = np.maximum(np.diff(level) ** 2 - Z**2 * (noise[1:] + noise[:-1]), 0.0)
    moved = ratio(np.append(steps, 0.0) + np.append(0.0, steps), level * (1 - level))
    even_count = data.weighted[1] / data.dispersion
    free = data.top.count.sum(axis=1, keepdims=True) * (1 - data.restricted)
    uneven = ratio(count, even_count) - 1 + np.abs(1 - ratio(data.weight, free))
    missed: Floats = moved[:, None] * np.where(even_count > 0, uneven.clip(0, 1), 1.0)
    return missed


def _level_variance(information: Floats, references: tuple[Floats, ...]) -> Floats:
    """(C,): of the log of a reference's level over that at which the arm was seen; the largest.

    `information` is (P, C), about the log of each mean. Levels are linked by arms that were seen
    in both periods, and otherwise only by a prior that neighbours differ by a factor of about e.
    """
    own = ratio(information, information.sum(axis=0))
    steps = np.diff(np.eye(len(own)), axis=0)
    linked = np.diag(information.sum(axis=1)) - own @ information.T + steps.T @ steps
    covariance = np.linalg.pinv(linked, hermitian=True)
    gaps = [ratio(each, each.sum())[:, None] - own for each in references]
    variance: Floats = np.max([(gap * (covariance @ gap)).sum(axis=0) for gap in gaps], axis=0)
    return np.maximum(variance, 0.0)
