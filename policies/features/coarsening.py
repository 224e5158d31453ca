"""Carrying the sums over to a layout with fewer columns, when more arms leave less room for each.

Every new column is a sum of multiples of old ones. So the sums become exactly what they would have
been in the new layout, and a silent decision can still be taken back.
"""

import numpy as np

from policies.core.base import State
from policies.features import categories, knots, products
from policies.features.layout import Layout


def coarsened(old: Layout, new: Layout, state: State, summed: list[str]) -> State:
    """`new` has no column that `old` lacks. Of the tables of products, only `summed` are kept."""
    change = np.zeros((new.width, old.width))
    change[0, 0] = 1.0
    kept = {name: np.zeros(table.shape) for name, table in new.tables().items() if not table.summed}
    for number in range(new.numbers):
        rows, columns = (
            slice(1 + number * n, 1 + (number + 1) * n) for n in (new.knots, old.knots)
        )
        kept["knots"][number], kept["knot_traffic"][number], change[rows, columns] = knots.fewer(
            state["knots"][number], state["knot_traffic"][number], new.knots
        )
    for feature, (to, of) in enumerate(zip(new.cell_columns, old.cell_columns, strict=False)):
        places = np.arange(len(of))
        if feature in new.texts:
            text = new.texts.index(feature)
            kept["words"][text], places = categories.fewer(state["words"][text], len(to))
        change[to.start + places, of] = 1.0
    return kept | {name: products.mapped(state[name], change) for name in summed}
