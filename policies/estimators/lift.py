"""What the policy gained over serving the control, or over an even split."""

from dataclasses import dataclass
from math import hypot, sqrt
from typing import Literal

import numpy as np

from policies.estimators.intervals import RewardSums, Z, ratio, score_bounds
from policies.estimators.model.allowances import step_variance, switch_excess, without_handovers
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.period_data import PeriodData

Method = Literal["exact", "holdout", "model", "bounds"]

_BIAS = 1.0
"""In standard errors: the most by which the mean of an arm is too low: see `ArmModel.steered`."""


@dataclass(frozen=True)
class Lift:
    """In the caller's units, or money. Positive is good: for costs it is the saving."""

    against: int | None
    """The control's row, or None for an even split."""
    per_decision: float
    interval: tuple[float, float]
    decisions: float
    """How many decisions the lift was earned on."""
    baseline: float
    """What a decision would have earned, or cost, without the policy."""
    method: Method
    slack: tuple[float, float] = (0.0, 0.0)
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
    """Under full feedback: what was realised."""
    control = data.setting.control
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
    groups = data.groups.over_periods()
    seen = RewardSums(groups.count[1:], groups.total[1:], groups.square[1:])
    if seen.count.min() < 1:
        return None
    offset, slope = data.worth(np.append(data.margins, data.margins_now))
    ends = data.sign * np.array([offset, offset + slope])
    low, high = float(ends.min()), float(ends.max())
    high = high if high > low else low + 1
    seen = seen.rescaled(low, high)
    mean = seen.mean
    floor, ceiling = score_bounds(mean, seen.count / seen.dispersion())
    fall, rise = mean - floor, ceiling - mean
    reach = [hypot(fall[0], rise[1]), hypot(rise[0], fall[1])][:: int(data.sign)]
    gain, span = float(data.sign * (mean[0] - mean[1])), high - low
    return Lift(
        data.setting.control,
        gain * span,
        ((gain - reach[0]) * span, (gain + reach[1]) * span),
        float(data.group_sums("served")[:, 1].sum()),
        float(low + span * mean[1]),
        "holdout",
    )


def modelled_lift(arms: ArmModel) -> Lift | None:
    """From the arms' means: what was served, less what the baseline would have served."""
    data, control = arms.data, arms.data.setting.control
    served, instead = arms.served, arms.even
    if control is not None:
        if not data.top.count[:, control].any():
            return None
        instead = np.zeros(served.shape)
        instead[:, control] = arms.offered[:, control]
        own = served[:, control, None]
        served = served * ratio(instead[:, control, None] - own, data.traffic - own)
        served[:, control] = own[:, 0]
    decisions = float(instead.sum())
    if not decisions:
        return None
    extra = served - instead
    wary = without_handovers(arms)
    fall, rise = wary.errors(Z)
    falls, rises = arms.by_regime(extra * fall), arms.by_regime(extra * rise)
    moved = sum(np.square(arms.by_regime(extra * stray)).sum() for stray in wary.strays)
    # An even split of a few decisions matches the baseline by chance, so one is taken to differ.
    stand_in = decisions / max(float(data.top.count.sum()), 1.0) * arms.reward_size
    strays = Z**2 * (moved + step_variance(arms, extra)) + stand_in**2
    below = sqrt(np.square(np.maximum(falls, -rises)).sum() + strays)
    above = sqrt(np.square(np.maximum(rises, -falls)).sum() + strays)
    # Chance errors cancel between arms, but this one has the same sign for all of them.
    forgone = instead * (1 - ratio(served, data.traffic))
    bias = _BIAS / Z * float((arms.by_regime(forgone * (fall + rise) / 2) * arms.steered).sum())
    doubt = 0.0
    if arms.doubt is not None:
        doubt, better = (instead * arms.doubt).sum(axis=(1, 2)).tolist()
        bias += better
    method: Method = "bounds" if doubt > above else "model"
    if len(arms.regimes) > 1 and not data.setting.contextual:
        doubt += float((forgone * switch_excess(wary)).sum())
    plain = float((extra * arms.value).sum())
    gain = min(max(float((extra * arms.without_luck).sum()), plain - bias), plain)
    # The estimate uses all the data. The interval also holds if the handovers misled it.
    misled = float((extra * wary.value).sum()) - plain
    bias, doubt = bias + max(-misled, 0.0), doubt + max(misled, 0.0)
    return Lift(
        control,
        gain / decisions,
        ((plain - bias - below) / decisions, (plain + doubt + above) / decisions),
        decisions,
        data.sign * (float((served * arms.value).sum()) - gain) / decisions,
        method,
        ((gain - plain + bias) / decisions, (plain - gain + doubt) / decisions),
    )
