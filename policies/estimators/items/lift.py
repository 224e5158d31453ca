"""A catalogue's lift over its control, through changes of the control and of the holdout."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Bools, Floats, Ints
from policies.estimators.items.holdout import UNIT_BUCKETS, HoldoutSums
from policies.estimators.items.outcomes import Outcomes
from policies.estimators.items.weighted import WeightedSums
from policies.estimators.lifetime_lift import FORGOTTEN, lifts_from_rows, lifts_to_rows
from policies.estimators.lift import Lift
from policies.learning.events import Events

__all__ = ["NOTE", "UNIT_BUCKETS", "ItemLift", "notes"]

NOTE = np.dtype(
    [
        ("bucket", "u1"),
        ("served_control", "?"),
        ("control_probability", "<f4"),
        ("control_margin", "<f4"),
        ("control_units", "<f4"),
        ("relative", "<f4"),
    ]
)
"""What is kept with each decision, for when its feedback arrives."""

_NO_CONTROL = -1
_MOST_STAGES, _MOST_BASELINES = 64, 5
"""Beyond these, feedback for the oldest stage is ignored. A baseline takes up to 12 KB."""
_RAREST, _LARGEST, _FURTHEST = 1e-6, 1e30, 20.0
"""Bounds that keep one wild forecast from spoiling the sums for good."""


def notes(
    *,
    bucket: Ints,
    served_control: Bools,
    control_probability: Floats,
    control_margin: Floats,
    control_units: Floats,
    relative: Floats,
) -> NDArray[np.void]:
    """A `NOTE` for each of n decisions. The forecasts must have been made before the draw.

    `bucket` is a hash of the unit. `served_control` says that the price served was the control's,
    whichever arm gave it, and `control_probability` is the chance of that. `control_units` is the
    forecast of units a visit at the control's price. `relative` is the forecast of demand at the
    price served, over that at the control's.
    """
    made = np.empty(len(bucket), NOTE)
    made["bucket"], made["served_control"] = bucket % UNIT_BUCKETS, served_control
    for name, values, least, most in (
        ("control_probability", control_probability, _RAREST, 1.0),
        ("control_margin", control_margin, -_LARGEST, _LARGEST),
        ("control_units", control_units, 0.0, _LARGEST),
        ("relative", relative, 1 / _FURTHEST, _FURTHEST),
    ):
        made[name] = np.fmin(np.fmax(values, least), most)
    return made


class _Baseline(NamedTuple):
    control: int
    holdout: float

    def sums(self, stored: Floats | None = None) -> HoldoutSums | WeightedSums:
        return HoldoutSums(stored) if self.holdout else WeightedSums(stored)


class ItemLift:
    """The sums for each baseline. A stage is a run of decisions that have the same baseline."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]] | None = None) -> None:
        stages = arrays["stages"].tolist() if arrays else []
        self._starts = [int(start) for start, _, _ in stages]
        self._stages = [_Baseline(int(control), holdout) for _, control, holdout in stages]
        self._sums = {
            baseline: baseline.sums(np.array(arrays[f"sums.{index}"]))
            for index, baseline in enumerate(self._baselines())
            if arrays
        }
        self._final = np.array(arrays["final"]) if arrays else lifts_to_rows([])
        """The lift of the baselines that were closed for lack of room."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        stages = [(start, *stage) for start, stage in zip(self._starts, self._stages, strict=True)]
        return {
            "stages": np.array(stages, dtype=np.float64).reshape(-1, 3),
            "final": self._final.copy(),
            **{f"sums.{i}": sums.sums.copy() for i, sums in enumerate(self._sums.values())},
        }

    def begin(self, number: int, control: int | None, holdout: float) -> None:
        """Set the baseline of the decisions from `number` on. `control` is an arm's permanent id.

        Decisions without a control are not measured.
        """
        stage = _Baseline(_NO_CONTROL, 0.0) if control is None else _Baseline(control, holdout)
        while self._starts and self._starts[-1] >= number:
            del self._starts[-1], self._stages[-1]
        if self._stages[-1:] != [stage]:
            self._starts.append(number)
            self._stages.append(stage)
        while len(self._stages) > _MOST_STAGES or len(self._baselines()) > _MOST_BASELINES:
            del self._starts[0], self._stages[0]
        old, kept = self._sums, self._baselines()
        self._sums = {each: old.pop(each) if each in old else each.sums() for each in kept}
        if closed := [lift for sums in old.values() if (lift := sums.lift(FORGOTTEN))]:
            self._final = lifts_to_rows([*lifts_from_rows(self._final), *closed])

    def add(self, events: Events, notes: NDArray[np.void]) -> None:
        """Add new decisions and changes to their rewards. `notes` has a row for each event."""
        if not len(notes) or not self._sums:
            return
        outcomes = Outcomes.of(events, notes)
        if events.number.min() >= self._starts[-1] and np.all(events.with_control):
            if sums := self._sums.get(self._stages[-1]):
                sums.add(outcomes)
            return
        stage = np.searchsorted(self._starts, events.number, side="right")
        for baseline, sums in self._sums.items():
            # The first entry is for decisions from before the oldest stage that is kept.
            own = np.array([False, *(each == baseline for each in self._stages)])
            if (rows := own[stage] & events.with_control).any():
                sums.add(outcomes.take(rows))

    def lifts(self, row_of_id: Mapping[int, int]) -> list[Lift]:
        """One lift for each baseline that has been observed, the latest last."""
        lifts = (
            sums.lift(row_of_id.get(baseline.control, FORGOTTEN))
            for baseline, sums in self._sums.items()
        )
        return [*lifts_from_rows(self._final), *filter(None, lifts)]

    def _baselines(self) -> list[_Baseline]:
        """Those that have a control, in the order of their latest stages."""
        latest_first = dict.fromkeys(reversed(self._stages))
        return [each for each in reversed(latest_first) if each.control != _NO_CONTROL]
