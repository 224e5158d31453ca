"""Changes that the data could not have shown, and how much they could add to a sum of values."""

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, ratio
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.model.regimes import LevelFit

_STEP = 1.25
"""The prior standard deviation of an arm's step, in units of rate x (1 - rate)."""
_WORTH_A_REFIT = 0.1
"""The part of a regime's overlap that must be in doubt."""


def without_handovers(arms: ArmModel) -> ArmModel:
    """The comparison, less what it owes to periods in which one arm took over from another.

    Those two were seen one after the other, and perhaps each only while it was good.
    """
    data = arms.data
    if data.setting.contextual:
        return arms
    behind = data.served < data.served.max(axis=1, keepdims=True)
    # A little is left, so that an arm seen only then still counts as seen.
    count = arms.count * np.maximum(1 - behind * data.swing**3, 0.01) ** 2
    lost = arms.by_regime(arms.count - count).sum(axis=1)
    doubted = lost > [_WORTH_A_REFIT * regime.overlap for regime in arms.regimes]
    if not doubted.any():
        return arms
    regimes = [
        LevelFit(arms.mean, count, regime.periods).regime() if refit else regime
        for regime, refit in zip(arms.regimes, doubted, strict=True)
    ]
    return ArmModel(data, regimes)


def step_variance(arms: ArmModel, weights: Floats) -> float:
    """The variance of the sum of weights x values, if each arm took one step at an unknown time.

    A step matters as far as the arm was seen at other times than those for which it is weighted,
    and is ruled out as far as it was seen on both sides. A fixed split adds nothing.
    """
    weights, variance = weights * arms.slope, 0.0
    for regime in arms.regimes:
        if len(regime.level) < 2:
            continue
        rows = regime.periods
        seen, weighted = arms.count[rows].cumsum(axis=0), weights[rows].cumsum(axis=0)
        rate = (regime.mean @ seen[-1] + 0.5) / (seen[-1].sum() + 1)
        noise = rate * (1 - rate)
        before = ratio(seen, seen[-1])
        size = 1 / ((_STEP * noise) ** -2 + seen * (1 - before) / noise)
        # The interval of an arm that was never seen is the whole range already.
        effect = (weighted - before * weighted[-1]) * (seen[-1] > 0)
        lengths = arms.data.traffic[rows, 0]
        variance += float(lengths @ (effect**2 * size).sum(axis=1) / (lengths.sum() + TINY))
    return variance


def switch_excess(arms: ArmModel) -> Floats:
    """(P, columns): how much worse an arm may have been on the decisions that it did not get.

    When arms change places within a period and the policy follows, each is seen only at its best.
    That is allowed for next to a known change, as far as the arm's share swung there.
    """
    breaks = np.diff(arms.regime_of, prepend=0, append=arms.regime_of[-1]) > 0
    swing = arms.data.swing * (breaks[1:] | breaks[:-1])[:, None]
    excess: Floats = swing * (arms.served > 0) * (arms.value - arms.worst)
    return excess
