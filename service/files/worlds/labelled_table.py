"""Reads a labelled table for the simulator: one column of labels, and the others as context."""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from policies.core.problem import MISSING, Contexts, Problem
from policies.features.layout import ColumnLayout
from policies.simulation.worlds.tables import Labelled
from service.files.tables.header import column_key
from service.files.tables.row import Row
from service.files.tables.table import TableReader
from service.files.tables.text import FileError
from service.files.worlds.total_row import refuse_totals

_MOST_LISTED = 50
"""A column of text with more distinct values than this is declared as any text."""
_MOST_SUMS = 2**22
_DIGITS = re.compile(r"[+-]?[\d.,]*\d")


def read_labelled(
    table: TableReader, label: str, ignore: Sequence[str] = (), as_text: Sequence[str] = ()
) -> Labelled:
    """A column is a number if most of its cells are, unless it is among `as_text`."""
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
    refuse_totals(contexts.numbers, rows[-1])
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
