"""What each arm would earn on the same traffic, though the policy gave each different traffic.

Arms are compared within periods, and an arm's mean is scaled by the level of the common traffic
over the level at which it was seen. Traffic that was not drawn for all arms alike is left out.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from policies.core.problem import Bools, Floats
from policies.estimators.intervals import TINY, Z, ratio, simultaneous_z
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.model.regimes import LevelFit, since_arms_moved
from policies.estimators.period_data import PeriodData

_ROUNDING = 1e-9
_UNLINKED = 0.75
"""If the variance of the level exceeds this, the data hardly link an arm to the others."""
_FEW_RESTRICTED = 0.01
"""A model of the context ignores eligibility, so it is used only up to this restricted share."""


@dataclass(frozen=True)
class ArmMeans:
    """Each arm's mean reward, rescaled to [0, 1], and how precise it is. Each array is (K,)."""

    mean: Floats
    count: Floats
    """Effective sample size, in Bernoulli trials. Zero where the mean is unknown."""


class LearnedMeans(Protocol):
    """The arms' means according to the policy's state. They are asked for only when needed."""

    def observed(self) -> ArmMeans:
        """Each arm's own mean, with its imported history and as if in the top slot."""

    def over_contexts(self) -> tuple[Floats, Floats] | None:
        """From a contextual model: each arm's mean over all contexts, and its sample size."""


def standardized(model: ArmModel, contenders: Bools) -> ArmMeans:
    """Each arm's mean on the contenders' traffic, since the arms last changed places."""
    data, known = model.data, len(contenders)
    mean, count = _like_traffic(model)
    periods = since_arms_moved(mean, count)
    if not data.full_feedback:
        count = count / (1 + count * _missed_moves(data, count))
    mean, count = mean[periods], count[periods]
    fit, seen = LevelFit(mean, count, slice(None)).regime(), count.sum(axis=0)
    common = data.served[periods, :known] @ contenders * count.any(axis=1)
    scale = ratio(common, common.sum()) @ fit.level
    rate = np.minimum(fit.mean * scale, 1.0)

    typical = (fit.mean @ seen + 0.5) / (seen.sum() + 1)
    exposure = count * fit.level
    # An arm's own interval refers to the common traffic, and its gap to the leader's traffic.
    references = common * fit.level.mean(axis=1), exposure[:, np.argmax(seen[:known] * contenders)]
    drift = _level_variance(exposure * (fit.mean + TINY) / (1 - typical), references)
    trials = ratio(seen, scale + seen * drift * rate / (1 - typical))
    trials *= drift < _UNLINKED
    if not data.full_feedback:
        trials /= 1 + model.share_variation[-1, : len(trials)] ** 2
    return ArmMeans(rate[:known], trials[:known])


def from_context_model(data: PeriodData, learned: LearnedMeans) -> ArmMeans | None:
    """Each arm's mean from the policy's model of the context, if that can be used.

    The model ignores time. So the variance of the level is added to an arm's error, by the share of
    the traffic that other arms had.
    """
    traffic, known = data.traffic.sum(), len(data.settings.listed)
    if data.full_feedback or data.sums("restricted").sum() > _FEW_RESTRICTED * traffic:
        return None
    if (modelled := learned.over_contexts()) is None:
        return None
    level, count = _levels(data)
    usual = level @ count / count.sum()
    excess = ((level - usual) ** 2 @ count - (len(level) - 1) * usual * (1 - usual)) / count.sum()
    elsewhere = 1 - data.served.sum(axis=0)[:known] / traffic
    moved = max(excess, 0.0) / (usual * (1 - usual) + TINY) * elsewhere**2
    mean, trials = modelled
    trials = trials / data.dispersion[:known] * data.top.count[:, :known].any(axis=0)
    return ArmMeans(mean, trials / (1 + trials * moved))


def agree(rates: ArmMeans, plain: ArmMeans) -> bool:
    """Whether plain means differ from the standardized ones by no more than chance, in every arm.

    This is Hausman's test: the variance of the difference is the difference of the variances.
    """
    known = rates.count > 0
    z = simultaneous_z(int(known.sum()))
    variance = np.maximum(plain.mean * (1 - plain.mean), rates.mean * (1 - rates.mean))
    excess = np.maximum(ratio(variance, rates.count) - ratio(variance, plain.count), 0.0)
    return bool((np.abs(plain.mean - rates.mean) <= z * np.sqrt(excess) + _ROUNDING)[known].all())


def _like_traffic(model: ArmModel) -> tuple[Floats, Floats]:
    """(P, C) means and effective counts, from decisions that every arm could have had."""
    data, columns = model.data, model.data.served.shape[1]
    mean, count = model.mean[:, :columns], model.count[:, :columns]
    if data.full_feedback:
        return mean, count
    reach = data.sums("reach")
    same_arms = ((reach == 0) | (reach == data.traffic)).all(axis=1, keepdims=True)
    plain = same_arms & ~data.contextual & (not data.settings.contextual)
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
    """(P, C): the variance from a move of the level inside a period, over that of one trial.

    The move's size is read from the neighbouring periods. It matters as far as the arm's
    observations were not spread evenly over the period.
    """
    level, known = _levels(data)
    noise = ratio(level * (1 - level), known)
    steps = np.maximum(np.diff(level) ** 2 - Z**2 * (noise[1:] + noise[:-1]), 0.0)
    moved = ratio(np.append(steps, 0.0) + np.append(0.0, steps), level * (1 - level))
    even_count = data.weighted_count / data.dispersion
    free = data.top.count.sum(axis=1, keepdims=True) * (1 - data.restricted)
    uneven = ratio(count, even_count) - 1 + np.abs(1 - ratio(data.weight, free))
    missed: Floats = moved[:, None] * np.where(even_count > 0, uneven.clip(0, 1), 1.0)
    return missed


def _level_variance(information: Floats, references: tuple[Floats, ...]) -> Floats:
    """(C,): the variance of log(a reference's level / the arm's level), for the worst reference.

    `information` is (P, C), about the log of each mean. Two periods' levels are linked by arms seen
    in both, and otherwise only by a prior that neighbours differ by a factor of about e.
    """
    own = ratio(information, information.sum(axis=0))
    steps = np.diff(np.eye(len(own)), axis=0)
    linked = np.diag(information.sum(axis=1)) - own @ information.T + steps.T @ steps
    covariance = np.linalg.pinv(linked, hermitian=True)
    gaps = [ratio(each, each.sum())[:, None] - own for each in references]
    variance: Floats = np.max([(gap * (covariance @ gap)).sum(axis=0) for gap in gaps], axis=0)
    return np.maximum(variance, 0.0)
