"""The encoder: from raw contexts to columns. Its state is the tables of `ColumnLayout.tables`."""

import numpy as np

from policies.core.base import State
from policies.core.problem import MISSING, Contexts, Floats, Ints
from policies.features import categories, knots
from policies.features.layout import ColumnLayout


def encode(layout: ColumnLayout, state: State, contexts: Contexts | None, rows: int = 1) -> Floats:
    """(n, layout.width) columns in [0, 1]. Without contexts, `rows` rows of the constant alone."""
    if contexts is None:
        return np.ones((rows, 1))
    rows = len(contexts.numbers)
    columns = np.zeros((rows, layout.width))
    if layout.numbers:
        ramps = knots.encode(contexts.numbers, state["knots"], state["knot_traffic"])
        columns[:, layout.number_columns] = ramps.reshape(rows, layout.numbers * layout.knots)
    if layout.sizes:
        cells = _cells(layout, state, contexts.categories)
        starts = [block.start for block in layout.cell_columns]
        columns[np.arange(rows)[:, None], np.where(cells == MISSING, 0, cells + starts)] = 1.0
    columns[:, 0] = 1.0
    return columns


def _cells(layout: ColumnLayout, state: State, codes: Ints) -> Ints:
    """Which of its columns each category and pair sets, or MISSING."""
    if layout.texts:
        codes = codes.copy()
        codes[:, layout.texts] = categories.encode(codes[:, layout.texts], state["words"])
    if not layout.pairs:
        return codes
    one, other = np.transpose(layout.pairs)
    crossed = codes[:, one] * np.take(layout.sizes, other) + codes[:, other]
    crossed[np.minimum(codes[:, one], codes[:, other]) == MISSING] = MISSING
    return np.hstack([codes, crossed])


def observe(layout: ColumnLayout, state: State, contexts: Contexts) -> list[tuple[slice, Floats]]:
    """Find columns for new values. Returns each block of columns that has changed its meaning,
    with the matrix that turns its old columns into the new ones."""
    if layout.texts:
        categories.observe(contexts.categories[:, layout.texts], state["words"])
    if not layout.numbers:
        return []
    moved = knots.observe(contexts.numbers, state["knots"], state["knot_traffic"])
    return [(layout.columns_of(number), change) for number, change in moved]


def coarsened(old: ColumnLayout, new: ColumnLayout, state: State) -> tuple[State, Floats]:
    """The encoder's tables in a layout with fewer columns, and the matrix from old columns to new.

    Every new column is linear in the old ones, so sums can be carried over exactly.
    """
    change = np.zeros((new.width, old.width))
    change[0, 0] = 1.0
    kept = {name: np.zeros(table.shape) for name, table in new.tables().items()}
    for number in range(new.numbers):
        block = new.columns_of(number), old.columns_of(number)
        kept["knots"][number], kept["knot_traffic"][number], change[block] = knots.fewer(
            state["knots"][number], state["knot_traffic"][number], new.knots
        )
    for feature, (to, of) in enumerate(zip(new.cell_columns, old.cell_columns, strict=False)):
        places = np.arange(len(of))
        if feature in new.texts:
            text = new.texts.index(feature)
            kept["words"][text], places = categories.fewer(state["words"][text], len(to))
        change[to.start + places, of] = 1.0
    return kept, change
