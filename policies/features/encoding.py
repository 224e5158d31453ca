"""From raw contexts to the columns that the state sums."""

import numpy as np

from policies.core.base import State
from policies.core.problem import MISSING, Contexts, Floats, Ints
from policies.features import categories, knots, products
from policies.features.layout import Layout


def encode(layout: Layout, state: State, contexts: Contexts | None, rows: int = 1) -> Floats:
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


def _cells(layout: Layout, state: State, codes: Ints) -> Ints:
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


def notice(layout: Layout, state: State, contexts: Contexts, sums: list[Floats]) -> None:
    """Find columns for new values, and carry these tables of products over to them."""
    if layout.texts:
        categories.notice(contexts.categories[:, layout.texts], state["words"])
    if layout.numbers:
        for number, change in knots.notice(contexts.numbers, state["knots"], state["knot_traffic"]):
            start = layout.number_columns.start + number * layout.knots
            block = slice(start, start + layout.knots)
            for table in sums:
                products.rebase(table, layout.width, block, change)
