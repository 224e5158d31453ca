"""Allowances in lift's interval for changes in the arms that the data could not have shown."""

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, ratio
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.model.regimes import LevelFit

_STEP = 1.25
"""The prior standard deviation of an arm's step, in units of rate x (1 - rate)."""
_WORTH_A_REFIT = 0.1
"""A regime is refitted if handovers account for more than this share of its overlap."""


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
