"""What was lost by not serving the best arm all along, period by period."""

from itertools import pairwise
from statistics import NormalDist

import numpy as np

from policies.core.problem import Bools, Floats, Ints
from policies.estimators.intervals import Z, ratio
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.period_data import PeriodData


def exact_regret(data: PeriodData) -> Floats:
    """(P,): cumulative realised regret against the best arm in hindsight."""
    advantage = (data.sign * data.sums("advantage")).cumsum(axis=0)
    took_part = (data.sums("answered") + data.sums("unplayed_answered")).cumsum(axis=0) > 0
    regret: Floats = np.where(took_part, advantage, -np.inf).max(axis=1)
    return np.where(np.isfinite(regret), regret, 0.0)


def estimated_regret(arms: ArmModel) -> Floats:
    """(3, P): cumulative pseudo-regret, and its lower and upper bounds.

    For each arm this finds what it would have added on the decisions that it was eligible for and
    did not get. Regret is the largest of these, summed over the stretches with the same arms.
    The upper bound need hold only for the truly best arm; the lower must hold for all at once.
    """
    data = arms.data
    missed = np.maximum(arms.offered - arms.served, 0.0)
    part = ratio(missed, data.traffic - arms.served)

    def of_others(amounts: Floats) -> Floats:
        others: Floats = amounts.sum(axis=1, keepdims=True) - amounts
        return others

    def gain(value: Floats) -> Floats:
        return missed * value - part * of_others(arms.served * value)

    listed = data.sums("listed") > 0
    wide = NormalDist().inv_cdf(1 - 0.025 / max(int(listed.any(axis=0).sum()), 1))
    plain, fair = gain(arms.value), gain(arms.without_luck)
    doubt = 0.0 if arms.doubt is None else arms.offered * arms.doubt[0]
    gains = np.array([fair - doubt / 2, plain - doubt, plain])
    # Where traffic followed luck, the sums stopped growing just when they were furthest off.
    low_z, high_z = wide + arms.steered / 2, Z + arms.steered / 2
    errors = missed * np.array(
        [arms.errors(low_z, (wide**2 - Z**2) / 6)[0], arms.errors(high_z)[1]]
    )
    squared_z = np.array([wide**2, Z**2])[:, None, None]
    noise = np.maximum(of_others(arms.noise), 0.0) * part**2
    third_moment = of_others(arms.noise * arms.skew) * part**3
    strays = missed * arms.strays
    room = missed * (arms.best - arms.value)

    curves, so_far = [], np.zeros((3, 1))
    for stint in _runs((listed[1:] != listed[:-1]).any(axis=1)):
        bounds = gains[:, stint].cumsum(axis=1)
        variance = _summed_squares(errors[:, stint], arms.regime_of[stint])
        if len(strays):
            variance += squared_z * _summed_squares(strays[:, stint], arms.regime_of[stint]).sum(0)
        # As in a score interval, few events leave more room on the side of more events.
        spread = noise[stint].cumsum(axis=0)
        skew = ratio(third_moment[stint].cumsum(axis=0), spread)
        reach = np.sqrt(variance + squared_z * spread)
        # An arm cannot beat the end of the range, however little is known of it.
        reach[1] = np.minimum(reach[1], room[stint].cumsum(axis=0) + Z * np.sqrt(spread))
        bounds[1] -= reach[0] + np.maximum(skew, 0.0) * wide**2 / 2
        bounds[2] += reach[1] + np.maximum(-skew, 0.0) * Z**2 / 2
        curves.append(so_far + bounds.max(axis=2, initial=0.0))
        so_far = curves[-1][:, -1:]
    curve = np.hstack(curves)
    curve[0] = np.minimum(np.maximum(curve[0], curve[1]), curve[2])
    return curve


def _summed_squares(errors: Floats, regime: Ints) -> Floats:
    """Cumulatively along axis 1: errors add up within a regime, their squares between regimes."""
    parts: list[Floats] = []
    for run in _runs(regime[1:] != regime[:-1]):
        parts.append(errors[:, run].cumsum(axis=1) ** 2 + (parts[-1][:, -1:] if parts else 0.0))
    return np.concatenate(parts, axis=1)


def _runs(breaks: Bools) -> list[slice]:
    """The runs of periods, given whether there is a break after each but the last."""
    edges = [0, *(breaks.nonzero()[0] + 1).tolist(), len(breaks) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]
