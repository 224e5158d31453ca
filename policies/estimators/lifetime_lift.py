"""An experiment's lift over its whole life: the sum of the lifts against each past baseline."""

from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from policies.core.problem import Floats
from policies.estimators.lift import Lift, Method, exact_lift, holdout_lift, modelled_lift
from policies.estimators.model.arm_model import ArmModel, fit_arm_model
from policies.estimators.period_data import PeriodData
from policies.estimators.periods import UNAVAILABLE

FORGOTTEN = -1
"""The `Lift.against` of a past control whose column is no longer known."""
_METHODS: tuple[Method, ...] = get_args(Method)
"""A sum of lifts takes the last of its methods. Their places are stored, so add new ones last."""


def lifts_by_baseline(
    data: PeriodData, fit: Callable[[PeriodData], ArmModel | None] = fit_arm_model
) -> list[Lift]:
    """One lift for each baseline that has been observed, the latest last."""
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
        if lift is None and not (stage.holdout and held_out) and (model := fit(parts[stage])):
            lift = modelled_lift(model)
        if lift is not None:
            lifts.append(lift)
    return lifts


def measured_like_latest(lifts: Sequence[Lift]) -> list[Lift]:
    """The lifts of the same kind as the latest. Mixing in other kinds would blur the figure."""
    return [lift for lift in lifts if _kind(lift) == _kind(lifts[-1])]


def sum_lifts(lifts: Sequence[Lift]) -> Lift:
    """Chance errors are independent between the parts, so they partly cancel; biases add up."""
    if len(lifts) == 1:
        return lifts[0]
    decisions = np.array([lift.decisions for lift in lifts])
    shares = decisions / (decisions.sum() or 1.0)
    gain = float(shares @ [lift.per_decision for lift in lifts])
    allowance = np.array([lift.allowance for lift in lifts])
    chance = np.abs([np.subtract(lift.interval, lift.per_decision) for lift in lifts]) - allowance
    reach, asymmetry = shares * chance.mean(axis=1), shares * np.diff(chance)[:, 0] / 2
    # A sum of many skewed errors is nearly symmetric, so the asymmetries are averaged, not added.
    variance = float(reach @ reach)
    sides = np.sqrt(variance) + np.array([-1, 1]) * (reach**2 @ asymmetry / (variance or 1.0))
    below, above = (shares @ allowance + sides).tolist()
    return Lift(
        lifts[-1].against,
        gain,
        (gain - below, gain + above),
        float(decisions.sum()),
        float(shares @ [lift.baseline for lift in lifts]),
        max((lift.method for lift in lifts), key=_METHODS.index),
        tuple((shares @ allowance).tolist()),
    )


def lifts_from_rows(rows: Floats) -> list[Lift]:
    lifts = []
    for control, gain, low, high, decisions, baseline, code, below, above in rows.tolist():
        against, method = FORGOTTEN if control else None, _METHODS[int(code)]
        lifts.append(Lift(against, gain, (low, high), decisions, baseline, method, (below, above)))
    return lifts


def lifts_to_rows(lifts: Sequence[Lift]) -> Floats:
    """The stored form: one row for the sum of each kind of lift."""
    rows = []
    for kind in dict.fromkeys(map(_kind, lifts)):
        lift = sum_lifts([each for each in lifts if _kind(each) == kind])
        figures = lift.per_decision, *lift.interval, lift.decisions, lift.baseline
        method = _METHODS.index(lift.method)
        rows.append((lift.against is not None, *figures, method, *lift.allowance))
    return np.array(rows, dtype=np.float64).reshape(-1, 9)


def _kind(lift: Lift) -> tuple[bool, bool]:
    """Whether it is against an even split, and whether a holdout measured it."""
    return lift.against is None, lift.method == "holdout"


def _direct_lift(data: PeriodData) -> Lift | None:
    if data.full_feedback:
        return exact_lift(data)
    return holdout_lift(data) if data.settings.holdout else None
