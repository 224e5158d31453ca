"""What the policy gained over serving the control, or over an even split."""

from dataclasses import dataclass
from math import hypot, sqrt
from typing import Literal

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, RewardSums, Z, ratio, score_bounds
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.model.regimes import LevelFit
from policies.estimators.period_data import HOLDOUT, POLICY, PeriodData

Method = Literal["exact", "holdout", "model", "bounds", "weighted"]

_BIAS = 1.0
"""The most by which an arm's mean is too low, in standard errors. See `share_variation`."""
_STEP = 1.25
"""The prior standard deviation of an arm's step, in units of rate x (1 - rate)."""
_WORTH_A_REFIT = 0.1
"""A regime is refitted if handovers account for more than this share of its overlap."""


@dataclass(frozen=True)
class Lift:
    """A gain over a baseline, in the caller's units or money. For costs it is the saving."""

    against: int | None
    """The control's row, or None for an even split."""
    per_decision: float
    interval: tuple[float, float]
    decisions: float
    """How many decisions the lift was earned on."""
    baseline: float
    """What a decision would have earned, or cost, without the policy."""
    method: Method
    allowance: tuple[float, float] = (0.0, 0.0)
    """How much of each side of the interval allows for bias, and not for chance."""

    @property
    def total(self) -> float:
        return self.per_decision * self.decisions

    @property
    def total_interval(self) -> tuple[float, float]:
        return self.interval[0] * self.decisions, self.interval[1] * self.decisions

    @property
    def relative(self) -> float | None:
        return self.per_decision / abs(self.baseline) if self.baseline else None


def exact_lift(data: PeriodData) -> Lift | None:
    """The realised gain, when feedback has every arm's reward."""
    control = data.settings.control
    if control is None:
        decisions, forgone = data.group_sums("full").sum(), data.sums("even_advantage").sum()
    else:
        decisions = (data.sums("answered") + data.sums("unplayed_answered"))[:, control].sum()
        forgone = data.sums("advantage")[:, control].sum()
    if not decisions:
        return None
    earned = data.group_sums("total").sum() / data.group_sums("full").sum()
    gain = float(-data.sign * forgone / decisions)
    baseline = float(earned + forgone / decisions)
    return Lift(control, gain, (gain, gain), float(decisions), baseline, "exact")


def holdout_lift(data: PeriodData) -> Lift | None:
    """The policy's traffic against the holdout's. It is randomised, and so needs no model."""
    groups, sides = data.groups.over_periods(), [POLICY, HOLDOUT]
    seen = RewardSums(groups.count[sides], groups.total[sides], groups.square[sides])
    if seen.count.min() < 1:
        return None
    offset, slope = data.value_scale(np.append(data.margins, data.margins_now))
    ends = data.sign * np.array([offset, offset + slope])
    low, high = float(ends.min()), float(ends.max())
    high = high if high > low else low + 1
    seen = seen.rescaled(low, high)
    policy, holdout = mean = seen.mean
    floor, ceiling = score_bounds(mean, seen.count / seen.dispersion())
    (policy_fall, holdout_fall), (policy_rise, holdout_rise) = mean - floor, ceiling - mean
    below, above = hypot(policy_fall, holdout_rise), hypot(policy_rise, holdout_fall)
    if data.settings.minimize:
        below, above = above, below
    gain, span = float(data.sign * (policy - holdout)), high - low
    return Lift(
        data.settings.control,
        gain * span,
        ((gain - below) * span, (gain + above) * span),
        float(data.group_sums("served")[:, POLICY].sum()),
        float(low + span * holdout),
        "holdout",
    )


def modelled_lift(model: ArmModel) -> Lift | None:
    """The modelled value of what was served, less that of what the baseline would have served."""
    data, control = model.data, model.data.settings.control
    served, instead = model.served, model.even
    if control is not None:
        if not data.top.count[:, control].any():
            return None
        instead = np.zeros(served.shape)
        instead[:, control] = model.offered[:, control]
        own = served[:, control, None]
        served = served * ratio(instead[:, control, None] - own, data.traffic - own)
        served[:, control] = own[:, 0]
    decisions = float(instead.sum())
    if not decisions:
        return None
    extra = served - instead
    cautious = without_handovers(model)
    fall, rise = cautious.errors(Z)
    falls, rises = model.by_regime(extra * fall), model.by_regime(extra * rise)
    moved = sum(np.square(model.by_regime(extra * error)).sum() for error in cautious.shift_errors)
    # A few decisions may match the baseline by chance, so the error is at least one reward.
    least_error = decisions / max(float(data.top.count.sum()), 1.0) * model.reward_size
    other_errors = Z**2 * (moved + step_variance(model, extra)) + least_error**2
    below = sqrt(np.square(np.maximum(falls, -rises)).sum() + other_errors)
    above = sqrt(np.square(np.maximum(rises, -falls)).sum() + other_errors)
    # The bias from adaptive sampling has the same sign for all arms, so it does not cancel.
    forgone = instead * (1 - ratio(served, data.traffic))
    half_widths = model.by_regime(forgone * (fall + rise) / 2)
    bias = _BIAS / Z * float((half_widths * model.share_variation).sum())
    upside = 0.0
    if model.unsupported is not None:
        upside, better = (instead * model.unsupported).sum(axis=(1, 2)).tolist()
        bias += better
    method: Method = "bounds" if upside > above else "model"
    if len(model.regimes) > 1 and not data.settings.contextual:
        upside += float((forgone * switch_excess(cautious)).sum())
    plain = float((extra * model.value).sum())
    gain = min(max(float((extra * model.shrunk_value).sum()), plain - bias), plain)
    # The estimate uses all the data. The interval also covers the fit without the handovers.
    misled = float((extra * cautious.value).sum()) - plain
    bias, upside = bias + max(-misled, 0.0), upside + max(misled, 0.0)
    return Lift(
        control,
        gain / decisions,
        ((plain - bias - below) / decisions, (plain + upside + above) / decisions),
        decisions,
        data.sign * (float((served * model.value).sum()) - gain) / decisions,
        method,
        ((gain - plain + bias) / decisions, (plain - gain + upside) / decisions),
    )


def without_handovers(model: ArmModel) -> ArmModel:
    """The model, refitted with less weight on periods in which one arm took over from another.

    Such arms were seen one after the other, and perhaps each only while it was good.
    """
    data = model.data
    if data.settings.contextual:
        return model
    behind = data.served < data.served.max(axis=1, keepdims=True)
    # A little is left, so that an arm seen only then still counts as seen.
    count = model.count * np.maximum(1 - behind * data.share_change**3, 0.01) ** 2
    lost = model.by_regime(model.count - count).sum(axis=1)
    doubted = lost > [_WORTH_A_REFIT * regime.overlap for regime in model.regimes]
    if not doubted.any():
        return model
    regimes = [
        LevelFit(model.mean, count, regime.periods).regime() if refit else regime
        for regime, refit in zip(model.regimes, doubted, strict=True)
    ]
    return ArmModel(data, regimes)


def step_variance(model: ArmModel, weights: Floats) -> float:
    """The variance of the sum of weights x values, if each arm took one step at an unknown time.

    A step matters if an arm was seen at other times than those for which it is weighted. Seeing the
    arm both before and after rules a step out. So a fixed split adds nothing.
    """
    weights, variance = weights * model.slope, 0.0
    for regime in model.regimes:
        if len(regime.level) < 2:
            continue
        rows = regime.periods
        seen, weighted = model.count[rows].cumsum(axis=0), weights[rows].cumsum(axis=0)
        rate = (regime.mean @ seen[-1] + 0.5) / (seen[-1].sum() + 1)
        noise = rate * (1 - rate)
        before = ratio(seen, seen[-1])
        size = 1 / ((_STEP * noise) ** -2 + seen * (1 - before) / noise)
        # The interval of an arm that was never seen is the whole range already.
        effect = (weighted - before * weighted[-1]) * (seen[-1] > 0)
        lengths = model.data.traffic[rows, 0]
        variance += float(lengths @ (effect**2 * size).sum(axis=1) / (lengths.sum() + TINY))
    return variance


def switch_excess(model: ArmModel) -> Floats:
    """(P, C): how much worse an arm may have been on the decisions that it did not get.

    When arms change places within a period and the policy follows, each is seen only at its best.
    We allow for that next to a known change, in proportion to the change in the arm's share.
    """
    breaks = np.diff(model.regime_of, prepend=0, append=model.regime_of[-1]) > 0
    share_change = model.data.share_change * (breaks[1:] | breaks[:-1])[:, None]
    excess: Floats = share_change * (model.served > 0) * (model.value - model.worst)
    return excess
