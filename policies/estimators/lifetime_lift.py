"""An experiment's lift over its whole life, put together from that of each baseline it has had."""

from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from policies.core.problem import Floats
from policies.estimators.lift import Lift, Method, exact_lift, holdout_lift, modelled_lift
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.period_data import PeriodData
from policies.estimators.periods import UNAVAILABLE

FORGOTTEN = -1
"""As `Lift.against`: a control of long ago, whose column is no longer known."""
_METHODS: tuple[Method, ...] = get_args(Method)
"""From the fewest assumptions to the most."""


def lifts_by_baseline(
    data: PeriodData, compare: Callable[[PeriodData], ArmModel | None]
) -> list[Lift]:
    """One for each baseline that has been observed, the latest last."""
    stages = data.stages
    parts = {
        stage: data.during(np.array([each == stage for each in stages]), stage)
        for stage in reversed(dict.fromkeys(reversed(stages)))
        if stage.control != UNAVAILABLE
    }
    direct = {stage: _direct_lift(part) for stage, part in parts.items()}
    # A model stands in for a holdout only until a holdout has first been observed.
    held_out = any(lift and lift.method == "holdout" for lift in direct.values())
    lifts = []
    for stage, lift in direct.items():
        if lift is None and not (stage.holdout and held_out) and (arms := compare(parts[stage])):
            lift = modelled_lift(arms)
        if lift is not None:
            lifts.append(lift)
    return lifts


def measured_like_latest(lifts: Sequence[Lift]) -> list[Lift]:
    """A holdout's lift is not blurred by a model's, nor one against controls by an even split's."""
    return [lift for lift in lifts if _kind(lift) == _kind(lifts[-1])]


def summed(lifts: Sequence[Lift]) -> Lift:
    """Chance errors are independent between the parts, so they partly cancel; biases add up."""
    if len(lifts) == 1:
        return lifts[0]
    decisions = np.array([lift.decisions for lift in lifts])
    shares = decisions / (decisions.sum() or 1.0)
    gain = float(shares @ [lift.per_decision for lift in lifts])
    slack = np.array([lift.slack for lift in lifts])
    chance = np.abs([np.subtract(lift.interval, lift.per_decision) for lift in lifts]) - slack
    reach, lean = shares * chance.mean(axis=1), shares * np.diff(chance)[:, 0] / 2
    # A sum of many skewed errors is nearly symmetric: its lean is that of one, not of them all.
    variance = float(reach @ reach)
    sides = np.sqrt(variance) + np.array([-1, 1]) * (reach**2 @ lean / (variance or 1.0))
    below, above = (shares @ slack + sides).tolist()
    return Lift(
        lifts[-1].against,
        gain,
        (gain - below, gain + above),
        float(decisions.sum()),
        float(shares @ [lift.baseline for lift in lifts]),
        max((lift.method for lift in lifts), key=_METHODS.index),
        tuple((shares @ slack).tolist()),
    )


def lifts_from_rows(rows: Floats) -> list[Lift]:
    return [
        Lift(
            FORGOTTEN if control else None,
            gain,
            (low, high),
            decisions,
            baseline,
            _METHODS[int(method)],
            (below, above),
        )
        for control, gain, low, high, decisions, baseline, method, below, above in rows.tolist()
    ]


def lifts_to_rows(lifts: Sequence[Lift]) -> Floats:
    """For storage: one row for all the lifts of a kind."""
    kinds = dict.fromkeys(map(_kind, lifts))
    rows = [
        (
            *(each.against is not None, each.per_decision, *each.interval, each.decisions),
            *(each.baseline, _METHODS.index(each.method), *each.slack),
        )
        for each in (summed([lift for lift in lifts if _kind(lift) == kind]) for kind in kinds)
    ]
    return np.array(rows, dtype=np.float64).reshape(-1, 9)


def _kind(lift: Lift) -> tuple[bool, bool]:
    return lift.against is None, lift.method == "holdout"


def _direct_lift(data: PeriodData) -> Lift | None:
    if data.fully_seen:
        return exact_lift(data)
    return holdout_lift(data) if data.setting.holdout else None
