"""Refuses the row of totals that often ends a spreadsheet, whatever its label."""

import numpy as np

from policies.core.problem import Floats
from service.files.tables.row import Row

_FEWEST_TERMS = 3
_ROUNDING = 1e-3


def refuse_totals(numbers: Floats, last: Row) -> None:
    """`numbers` are (rows, columns), with NaN for an empty cell."""
    filled = ~np.isnan(numbers[-1])
    above, foot = np.nan_to_num(numbers[:-1, filled]), numbers[-1, filled]
    with np.errstate(over="ignore", invalid="ignore"):
        sums = above.sum(axis=0)
    # A sum that is as small as its terms could match by chance.
    stands_out = np.abs(foot) > np.abs(above).max(axis=0, initial=0)
    if (
        len(above) >= _FEWEST_TERMS
        and stands_out.any()
        and np.allclose(foot, sums, _ROUNDING, 1e-9)
    ):
        raise last.error("this row is the total of those above it; remove it")
