"""Reads the tables from which simulated worlds are made."""

import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from policies.core.problem import MISSING, Contexts, Floats, Problem
from policies.features.layout import ColumnLayout
from policies.simulation.worlds.tables import Labelled, Recorded
from service.files.tables.header import column_key
from service.files.tables.row import Row
from service.files.tables.table import TableReader
from service.files.tables.text import FileError

_MOST_LISTED = 50
"""A column of text with more distinct values than this is declared as any text."""
_MOST_SUMS = 2**22
_DIGITS = re.compile(r"[+-]?[\d.,]*\d")
HEADLINE_COLUMNS = ("test_id", "impressions", "clicks", "suspect_period")
_FEWEST_ROWS_IN_A_TOTAL = 3
_TOLERANCE = 1e-3


def read_outcomes(
    table: TableReader,
    ignore: Sequence[str] = (),
    truth: str | None = None,
    costs: bool = False,
    low: float | None = None,
    high: float | None = None,
) -> Recorded:
    """Reads a row for each round and a column for each arm.

    With a `truth` column, the others are forecasts of it, and each costs its absolute error.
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
    _refuse_totals(np.array(written).reshape(-1, len(names)), row)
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


def read_labelled(
    table: TableReader, label: str, ignore: Sequence[str] = (), as_text: Sequence[str] = ()
) -> Labelled:
    """Columns beside the label are context: numbers if most cells are, unless in `as_text`."""
    rows = list(table)
    find = table.found_names().find
    spelled = [row.name(label, row.text(label), find) for row in rows]
    names, labels = np.unique(spelled, return_inverse=True)
    left_out, texts = set(map(column_key, [label, *ignore])), set(map(column_key, as_text))
    features = [column for column in table.columns if column_key(column) not in left_out]
    if len(names) < 2 or not features:
        raise table.error("it takes two labels or more, and a column of context")

    numbers, codes, sizes, kinds = [], [], [], {}
    for feature in features:
        if column_key(feature) not in texts and _mostly_numbers(rows, feature):
            numbers.append([row.optional_number(feature) for row in rows])
            kinds[feature] = "number"
            continue
        cells = _categories(table, rows, feature)
        values = sorted({cell for cell in cells if cell is not None})
        is_listed = 0 < len(values) <= _MOST_LISTED and column_key(feature) not in texts
        code = {
            text: at if is_listed else zlib.crc32(text.encode()) >> 1
            for at, text in enumerate(values)
        }
        codes.append([MISSING if cell is None else code[cell] for cell in cells])
        sizes.append(len(values) if is_listed else None)
        kinds[feature] = "listed category" if is_listed else "any text"

    problem = Problem(
        len(names), numbers=len(numbers), categories=tuple(sizes), names=tuple(names.tolist())
    )
    if problem.arms * ColumnLayout.of(problem).width ** 2 > _MOST_SUMS:
        cause = f"{len(names):,} labels and {len(features):,} columns of context are too many"
        raise table.error(f"{cause}; check --label, or --ignore some columns")
    contexts = Contexts(
        np.array(numbers, dtype=np.float64).reshape(-1, len(rows)).T,
        np.array(codes, dtype=np.int64).reshape(-1, len(rows)).T,
    )
    _refuse_totals(contexts.numbers, rows[-1])
    return Labelled(problem, contexts, labels, kinds)


def _categories(table: TableReader, rows: Sequence[Row], column: str) -> list[str | None]:
    find = table.found_names("loose").find
    return [find(row.optional_text(column) or "") or None for row in rows]


def _mostly_numbers(rows: Sequence[Row], column: str) -> bool:
    """Goes by the majority, so that one stray word is reported and does not make them all text."""
    majority = 0
    for row in rows[:1000]:
        try:
            majority += row.optional_number(column) is not None
        except FileError:
            majority += 1 if _DIGITS.fullmatch(row.text(column)) else -1
    return majority >= 0


def headline_rates(table: TableReader) -> list[list[float]]:
    """The click rates of each test in the Upworthy archive whose randomisation is trusted."""
    tests: dict[str, list[float]] = defaultdict(list)
    find = table.found_names().find
    for row in table:
        shown, clicks = row.integer("impressions"), row.integer("clicks")
        if not 0 <= clicks <= shown or not shown:
            raise row.error("impressions should be above 0, and clicks from 0 to impressions")
        if not row.integer("suspect_period"):
            tests[row.name("test_id", row.text("test_id"), find)].append(clicks / shown)
    # A lone row, such as a total, is no test.
    if not (rates := [each for each in tests.values() if len(each) > 1]):
        raise table.error("there is no test of two headlines outside the suspect period")
    return rates


def _refuse_totals(numbers: Floats, last: Row) -> None:
    """Refuses the row of totals that often ends a spreadsheet, whatever its label.

    `numbers` are (rows, columns), with NaN for an empty cell.
    """
    filled = ~np.isnan(numbers[-1])
    above, foot = np.nan_to_num(numbers[:-1, filled]), numbers[-1, filled]
    with np.errstate(over="ignore", invalid="ignore"):
        sums = above.sum(axis=0)
    # A sum that is as small as its terms could match by chance.
    stands_out = np.abs(foot) > np.abs(above).max(axis=0, initial=0)
    is_sum = len(above) >= _FEWEST_ROWS_IN_A_TOTAL and np.allclose(foot, sums, _TOLERANCE, 1e-9)
    if is_sum and stands_out.any():
        raise last.error("this row is the total of those above it; remove it")
