"""How an experiment's traffic is cut into periods and stages.

Periods are cut by decision count, and merge as the traffic grows. A stage is a stretch of decisions
with the same arms and the same baseline. No period spans two stages, so each decision's lift is
measured against the control of its own time.
"""

from typing import NamedTuple

import numpy as np

from policies.core.problem import Floats, Ints
from policies.estimators.settings import ReportSettings

EVEN_SPLIT, UNAVAILABLE = -1, -2
"""In place of a control's column: there was no control, or it could not be served."""
NEARLY_ALL = 0.98
"""Where a period does span a change, an arm must have been listed for this share of it."""

_SHORTEST_PERIOD = 32
_MOST_PERIODS = 30
_FEWEST_STAGES, _MOST_STAGES = 3, 24
_MOST_CELLS = 12_000
"""Periods times arms, which bounds memory."""


def period_starts(decisions: int, arms: int) -> tuple[Ints, int]:
    """The first decision of each period, and the count of decisions at which to cut again.

    Periods are equally long, except that the first is halved a few times over, because that is
    where a policy changes fastest. Lengths are powers of two, so later cuts only merge periods.
    """
    most = _most_periods(arms)
    halvings = most // 5
    length = _SHORTEST_PERIOD
    while length * (most - halvings) < decisions:
        length *= 2
    early = length >> np.arange(1, halvings + 1)
    even = np.arange(0, max(decisions, 1), length)
    return np.union1d(even, early[early >= _SHORTEST_PERIOD]), len(even) * length


def most_stages(arms: int) -> int:
    """How many past stages are kept apart. Each adds a period."""
    return min(max(_most_periods(arms), _FEWEST_STAGES), _MOST_STAGES)


def _most_periods(arms: int) -> int:
    return max(1, min(_MOST_PERIODS, _MOST_CELLS // max(arms, 1)))


class Stage(NamedTuple):
    """How lift is measured during a stage: the control's column, the holdout and the context."""

    control: int
    holdout: float
    contextual: bool

    @classmethod
    def of(cls, settings: ReportSettings) -> "Stage":
        control = settings.control
        if control is None or not settings.available[control]:
            control = EVEN_SPLIT if control is None else UNAVAILABLE
        return cls(control, settings.holdout, settings.contextual)


class Stages:
    """The stages that have ended. `ReportSettings` describes the present one."""

    def __init__(self, rows: Floats | None = None) -> None:
        table = [] if rows is None else rows.tolist()
        self.ends = [int(end) for end, *_ in table]
        """The number of the first decision after each."""
        self.past = [Stage(int(arm), holdout, bool(context)) for _, arm, holdout, context in table]

    def rows(self) -> Floats:
        rows = [(end, *stage) for end, stage in zip(self.ends, self.past, strict=True)]
        return np.array(rows, dtype=np.float64).reshape(-1, 1 + len(Stage._fields))

    def end(self, stage: Stage, decisions: int) -> None:
        if decisions > max(self.ends, default=0):
            self.ends.append(decisions)
            self.past.append(stage)

    def at(self, starts: Ints, present: Stage) -> list[Stage]:
        """The stage of each period, given the periods' first decisions."""
        stages = [*self.past, present]
        return [stages[each] for each in np.searchsorted(self.ends, starts, side="right")]

    def merge_alike(self) -> bool:
        """Join the oldest two neighbours that differ only in their arms, if there are any."""
        for index in range(len(self.past) - 1):
            if self.past[index] == self.past[index + 1]:
                del self.ends[index], self.past[index]
                return True
        return False

    def close_oldest(self) -> None:
        """Stop measuring the oldest stage that has a baseline, and join it to any before it."""
        index = int(self.past[0].control == UNAVAILABLE)
        self.past[index] = self.past[index]._replace(control=UNAVAILABLE)
        del self.ends[:index], self.past[:index]

    @property
    def oldest_measured_end(self) -> int:
        return self.ends[self.past[0].control == UNAVAILABLE]

    @property
    def controls(self) -> list[int]:
        return [stage.control for stage in self.past if stage.control >= 0]

    def move_controls(self, column_of: dict[int, int]) -> None:
        self.past = [s._replace(control=column_of.get(s.control, s.control)) for s in self.past]
