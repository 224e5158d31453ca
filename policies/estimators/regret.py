"""What was lost by not serving the best arm all along, period by period."""

from itertools import pairwise

import numpy as np

from policies.core.problem import Bools, Floats, Ints
from policies.estimators.intervals import Z, ratio, simultaneous_z
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.period_data import PeriodData


def exact_regret(data: PeriodData) -> Floats:
    """(P,): cumulative realised regret against the best arm in hindsight."""
    advantage = (data.sign * data.sums("advantage")).cumsum(axis=0)
    took_part = (data.sums("answered") + data.sums("unplayed_answered")).cumsum(axis=0) > 0
    regret: Floats = np.where(took_part, advantage, -np.inf).max(axis=1)
    return np.where(np.isfinite(regret), regret, 0.0)


def estimated_regret(model: ArmModel) -> Floats:
    """(3, P): cumulative pseudo-regret, and its lower and upper bounds.

    For each arm this finds what it would have added on the decisions that it was eligible for and
    did not get. Regret is the largest of these, summed over the stretches with the same arms.
    The upper bound need hold only for the truly best arm; the lower must hold for all at once.
    """
    data = model.data
    missed = np.maximum(model.offered - model.served, 0.0)
    part = ratio(missed, data.traffic - model.served)

    def of_others(amounts: Floats) -> Floats:
        others: Floats = amounts.sum(axis=1, keepdims=True) - amounts
        return others

    def gain(value: Floats) -> Floats:
        return missed * value - part * of_others(model.served * value)

    listed = data.sums("listed") > 0
    joint_z = simultaneous_z(int(listed.any(axis=0).sum()))
    plain, fair = gain(model.value), gain(model.shrunk_value)
    unsupported = 0.0 if model.unsupported is None else model.offered * model.unsupported[0]
    gains = np.array([fair - unsupported / 2, plain - unsupported, plain])
    # A policy stops serving an arm just when its mean is furthest off, which needs a larger z.
    low_z, high_z = joint_z + model.share_variation / 2, Z + model.share_variation / 2
    fall, _ = model.errors(low_z, (joint_z**2 - Z**2) / 6)
    _, rise = model.errors(high_z)
    errors = missed * np.array([fall, rise])
    squared_z = np.array([joint_z**2, Z**2])[:, None, None]
    noise = np.maximum(of_others(model.noise), 0.0) * part**2
    third_moment = of_others(model.noise * model.skew) * part**3
    shift_errors = missed * model.shift_errors
    room = missed * (model.best - model.value)

    curves, so_far = [], np.zeros((3, 1))
    for stretch in _stretches((listed[1:] != listed[:-1]).any(axis=1)):
        estimate, lower, upper = gains[:, stretch].cumsum(axis=1)
        regime = model.regime_of[stretch]
        variance = _summed_squares(errors[:, stretch], regime)
        if len(shift_errors):
            variance += squared_z * _summed_squares(shift_errors[:, stretch], regime).sum(axis=0)
        # As in a score interval, few events leave more room on the side of more events.
        spread = noise[stretch].cumsum(axis=0)
        skew = ratio(third_moment[stretch].cumsum(axis=0), spread)
        below, above = np.sqrt(variance + squared_z * spread)
        # An arm cannot beat the end of the range, however little is known of it.
        above = np.minimum(above, room[stretch].cumsum(axis=0) + Z * np.sqrt(spread))
        lower -= below + np.maximum(skew, 0.0) * joint_z**2 / 2
        upper += above + np.maximum(-skew, 0.0) * Z**2 / 2
        curves.append(so_far + np.max([estimate, lower, upper], axis=2, initial=0.0))
        so_far = curves[-1][:, -1:]
    estimate, lower, upper = np.hstack(curves)
    return np.array([estimate.clip(lower, upper), lower, upper])


def _summed_squares(errors: Floats, regime: Ints) -> Floats:
    """Cumulatively along axis 1: errors add up within a regime, their squares between regimes."""
    parts: list[Floats] = []
    for rows in _stretches(regime[1:] != regime[:-1]):
        parts.append(errors[:, rows].cumsum(axis=1) ** 2 + (parts[-1][:, -1:] if parts else 0.0))
    return np.concatenate(parts, axis=1)


def _stretches(breaks: Bools) -> list[slice]:
    """Cuts the periods into stretches, given whether a break follows each but the last."""
    edges = [0, *(breaks.nonzero()[0] + 1).tolist(), len(breaks) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]
