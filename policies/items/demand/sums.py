"""The normal equations of a regression of curves on columns.

Every column may change the elasticity and the kink. Only the constant changes the bend.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Floats, Ints
from policies.items.demand.columns import Design
from policies.items.demand.curve import BEND, ELASTICITY, KINK
from policies.items.demand.evidence import Message

_PAIR = [ELASTICITY, ELASTICITY, KINK], [ELASTICITY, KINK, KINK]
_STEP = 2**17
"""Products of columns that are held in memory at once."""


class Equations(NamedTuple):
    """The sums, unpacked for D columns."""

    pairs: Floats
    """(3, D, D): the information on two elasticities, an elasticity and a kink, and two kinks."""
    score: Floats
    """(D, 3)"""
    with_bend: Floats
    """(D, 3): the information on each column's curve and the constant's bend."""


class Sums:
    """Messages, summed for each column and for each pair of columns."""

    def __init__(self, name: str, shared: Mapping[str, NDArray[Any]] | None, width: int) -> None:
        self._name = name
        self._pairs, self._columns = np.zeros((_triangle(width), 3)), np.zeros((width, 6))
        if shared is not None:
            self._pairs[shared[f"{name}_places"]] = shared[f"{name}_pairs"]
            self._columns[:] = shared[f"{name}_columns"]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Most pairs never occur together, and are left out."""
        places = np.flatnonzero(self._pairs[:, 0])
        return {
            f"{self._name}_places": places.astype("<u2"),
            f"{self._name}_pairs": self._pairs[places],
            f"{self._name}_columns": self._columns.copy(),
        }

    def widen(self, width: int) -> None:
        if more := width - len(self._columns):
            self._pairs = np.pad(self._pairs, ((0, _triangle(width) - len(self._pairs)), (0, 0)))
            self._columns = np.pad(self._columns, ((0, more), (0, 0)))

    def add(self, design: Design, message: Message) -> None:
        score, information = message
        by_column = np.hstack([score, information[:, BEND]])
        by_pair = information[:, *_PAIR]
        one, other = _pairs_of(design.columns.shape[1])
        for start in range(0, len(score), step := _STEP // len(one)):
            rows = slice(start, start + step)
            columns, values = design.columns[rows], design.values[rows]
            _add_at(self._columns, columns, values, by_column[rows])
            places = _place(columns[:, one], columns[:, other])
            _add_at(self._pairs, places, values[:, one] * values[:, other], by_pair[rows])

    def equations(self) -> Equations:
        columns = np.arange(len(self._columns))
        pairs = self._pairs.T.take(_place(columns[:, None], columns), axis=1)
        return Equations(pairs, self._columns[:, :3].copy(), self._columns[:, 3:].copy())


def _triangle(width: int) -> int:
    return width * (width + 1) // 2


def _place(one: Ints, other: Ints) -> Ints:
    """Where a pair is kept. New columns only add places at the end."""
    later = np.maximum(one, other)
    place: Ints = (later * (later + 1) >> 1) + np.minimum(one, other)
    return place


@cache
def _pairs_of(count: int) -> tuple[Ints, ...]:
    return np.triu_indices(count)


def _add_at(table: Floats, places: Ints, values: Floats, terms: Floats) -> None:
    """Add (n, c) terms, times (n, p) values, to the (n, p) places of a table with c columns."""
    for column, term in zip(table.T, terms.T, strict=True):
        np.add.at(column, places.ravel(), (values * term[:, None]).ravel())
