"""A world that replays a table of outcomes: one row a round, one column an arm."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policies.core.problem import Floats, Problem
from policies.simulation.worlds.base import Conditions, World
from service.files.tables import Row, Table, TableError, column_key
from service.files.total_row import refuse_totals


class Recorded(World):
    stochastic = False

    def __init__(self, outcomes: Floats, problem: Problem | None = None) -> None:
        """The (rounds, K) outcomes are in the units of the problem's range."""
        self.problem = problem or Problem(outcomes.shape[1])
        self.outcomes, self.rewards = outcomes, self.problem.rescale(outcomes)
        self.length = len(outcomes)
        self.unit = abs(self.problem.best - self.problem.worst)
        self.binary = bool(np.isin(self.rewards, (0, 1)).all())

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        rewards = self.rewards[None, played : played + turns]
        return Conditions(rewards, rewards)


@dataclass(frozen=True)
class Reading:
    """How to take a table."""

    ignore: Sequence[str] = ()
    truth: str | None = None
    """The other columns forecast this one, and each costs its absolute error."""
    costs: bool = False
    low: float | None = None
    high: float | None = None
    """The range. By default it is that of the table."""


def recorded_in(table: Table, reading: Reading) -> Recorded:
    skipped = {column_key(name) for name in (*reading.ignore, reading.truth) if name}
    names = tuple(name for name in table.columns if column_key(name) not in skipped)
    if len(names) < 2:
        raise TableError(table.source, None, "it needs a column for each of two arms or more")
    low = -np.inf if reading.low is None else reading.low
    high = np.inf if reading.high is None else reading.high
    cells, written = array("d"), array("d")
    for row in table:
        for name in names:
            outcome = row.number(name) if len(cells) >= len(names) else _first_number(row, name)
            written.append(outcome)
            if reading.truth:
                outcome = abs(outcome - row.number(reading.truth))
            if not low <= outcome <= high:
                raise row.error(f"{name} comes to {outcome:g}, which is outside --min and --max")
            cells.append(outcome)
    if not cells:
        raise TableError(table.source, None, "it has no rows")
    refuse_totals(np.array(written).reshape(-1, len(names)), row)
    outcomes = np.array(cells).reshape(-1, len(names))
    low = float(outcomes.min()) if reading.low is None else low
    high = float(outcomes.max()) if reading.high is None else high
    if not 0 < high - low < np.inf:
        raise TableError(
            table.source, None, "its numbers span no usable range: give --min and --max"
        )
    minimize = bool(reading.costs or reading.truth)
    return Recorded(
        outcomes, Problem(len(names), names=names, low=low, high=high, minimize=minimize)
    )


def _first_number(row: Row, name: str) -> float:
    """A column that does not begin with a number is probably a date or a label."""
    try:
        return row.number(name)
    except TableError as error:
        error.args = (f"{error} (if this column is not an arm, --ignore it)",)
        raise
