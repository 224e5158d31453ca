"""A labelled table as a bandit problem: the arms are its labels, and the right one pays 1."""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from policies.core.problem import MISSING, Contexts, Ints, Problem
from policies.features.layout import Layout
from policies.simulation.worlds.base import Conditions, World
from service.files.tables import Row, Table, TableError, column_key
from service.files.total_row import refuse_totals

_MOST_LISTED = 50
"""A column of text with more distinct values than this is declared as any text."""
_MOST_SUMS = 2**22
_DIGITS = re.compile(r"[+-]?[\d.,]*\d")


class Labelled(World):
    """Each run meets the rows in a shuffle of its own. Pseudo-regret counts the mistakes."""

    def __init__(
        self, problem: Problem, contexts: Contexts, labels: Ints, kinds: dict[str, str]
    ) -> None:
        self.problem, self.contexts, self.labels, self.kinds = problem, contexts, labels, kinds
        self.length = len(labels)

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        self._order = np.array([rng.permutation(len(self.labels))[:rounds] for _ in range(runs)])

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        rows = self._order[:, played : played + turns]
        right = (self.labels[rows][..., None] == np.arange(self.problem.arms)).astype(np.float64)
        return Conditions(right, right, contexts=self.contexts.take(rows.ravel()))


def labelled_in(
    table: Table, label: str, ignore: Sequence[str] = (), as_text: Sequence[str] = ()
) -> Labelled:
    """A column is a number if most of its cells are, unless it is among `as_text`."""
    rows = list(table)
    find = table.found_names().find
    spelled = [row.name(label, row.text(label), find) for row in rows]
    names, labels = np.unique(spelled, return_inverse=True)
    left_out, texts = set(map(column_key, [label, *ignore])), set(map(column_key, as_text))
    features = [column for column in table.columns if column_key(column) not in left_out]
    if len(names) < 2 or not features:
        raise TableError(table.source, None, "it takes two labels or more, and a column of context")

    numbers, codes, listed, kinds = [], [], [], {}
    for feature in features:
        if column_key(feature) not in texts and _mostly_numbers(rows, feature):
            numbers.append([row.optional_number(feature) for row in rows])
            kinds[feature] = "number"
            continue
        cells = _categories(table, rows, feature)
        values = sorted({cell for cell in cells if cell is not None})
        few = 0 < len(values) <= _MOST_LISTED and column_key(feature) not in texts
        code = {
            text: at if few else zlib.crc32(text.encode()) >> 1 for at, text in enumerate(values)
        }
        codes.append([MISSING if cell is None else code[cell] for cell in cells])
        listed.append(len(values) if few else None)
        kinds[feature] = "listed category" if few else "any text"

    problem = Problem(
        len(names), numbers=len(numbers), categories=tuple(listed), names=tuple(names.tolist())
    )
    if problem.arms * Layout.of(problem).width ** 2 > _MOST_SUMS:
        cause = f"{len(names):,} labels and {len(features):,} columns of context are too many"
        raise TableError(table.source, None, f"{cause}; check --label, or --ignore some columns")
    contexts = Contexts(
        np.array(numbers, dtype=np.float64).reshape(-1, len(rows)).T,
        np.array(codes, dtype=np.int64).reshape(-1, len(rows)).T,
    )
    refuse_totals(contexts.numbers, rows[-1])
    return Labelled(problem, contexts, labels, kinds)


def _categories(table: Table, rows: Sequence[Row], column: str) -> list[str | None]:
    find = table.found_names("loose").find
    return [find(row.optional_text(column) or "") or None for row in rows]


def _mostly_numbers(rows: Sequence[Row], column: str) -> bool:
    """So that a stray word or an unclear number is reported, and does not make them all text."""
    lead = 0
    for row in rows[:1000]:
        try:
            lead += row.optional_number(column) is not None
        except TableError:
            lead += 1 if _DIGITS.fullmatch(row.text(column)) else -1
    return lead >= 0
