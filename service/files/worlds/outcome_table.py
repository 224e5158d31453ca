"""Reads a table of outcomes for the simulator: a row for each round, a column for each arm."""

from array import array
from collections.abc import Sequence

import numpy as np

from policies.core.problem import Problem
from policies.simulation.worlds.tables import Recorded
from service.files.tables.header import column_key
from service.files.tables.row import Row
from service.files.tables.table import TableReader
from service.files.tables.text import FileError
from service.files.worlds.total_row import refuse_totals


def read_outcomes(
    table: TableReader,
    ignore: Sequence[str] = (),
    truth: str | None = None,
    costs: bool = False,
    low: float | None = None,
    high: float | None = None,
) -> Recorded:
    """With a `truth` column, the others are forecasts of it, and each costs its absolute error.

    The range is from `low` to `high`, which are by default the table's own.
    """
    skipped = {column_key(name) for name in (*ignore, truth) if name}
    names = tuple(name for name in table.columns if column_key(name) not in skipped)
    if len(names) < 2:
        raise table.error("it needs a column for each of two arms or more")
    least, most = -np.inf if low is None else low, np.inf if high is None else high
    cells, written = array("d"), array("d")
    for row in table:
        for name in names:
            outcome = row.number(name) if len(cells) >= len(names) else _first_number(row, name)
            written.append(outcome)
            if truth:
                outcome = abs(outcome - row.number(truth))
            if not least <= outcome <= most:
                raise row.error(f"{name} comes to {outcome:g}, which is outside --min and --max")
            cells.append(outcome)
    if not cells:
        raise table.error("it has no rows")
    refuse_totals(np.array(written).reshape(-1, len(names)), row)
    outcomes = np.array(cells).reshape(-1, len(names))
    low = float(outcomes.min()) if low is None else low
    high = float(outcomes.max()) if high is None else high
    if not 0 < high - low < np.inf:
        raise table.error("its numbers span no usable range: give --min and --max")
    problem = Problem(len(names), names=names, low=low, high=high, minimize=bool(costs or truth))
    return Recorded(outcomes, problem)


def _first_number(row: Row, name: str) -> float:
    """A column that does not begin with a number is probably a date or a label."""
    try:
        return row.number(name)
    except FileError as error:
        raise error.with_hint("if this column is not an arm, --ignore it") from None
