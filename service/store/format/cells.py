"""The stored form of outcomes: a cell of 9 bytes for each decision, in pages."""

import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Bools, Floats
from service.domain.outcomes import UNANSWERED, Outcome

PAGE_CELLS = 56
"""As many as fit an allocation of 512 bytes. Also in lua/prelude.lua."""
Pages = Mapping[int, bytes]

_CELL = struct.Struct("<Bd")
_CELLS = np.dtype([("flags", "u1"), ("total", "<f8")])
_SHOWN, _ANSWERED, _UNNAMED_EVENT, _VOID = 1, 2, 4, 8
_FINAL_OR_REPEATED = 16
"""Only an answered outcome can be final, and only an unanswered one repeated."""
_RANGE_SHIFT = 5
_CHECK = struct.Struct(">HI9s9s")

EMPTY_CELL = bytes(_CELL.size)
EMPTY_PAGE = EMPTY_CELL * PAGE_CELLS


@lru_cache(maxsize=256)
def pack_cell(outcome: Outcome) -> bytes:
    total, shown, final, unnamed, clipped_to, void, repeated = outcome
    if total is None:
        return _CELL.pack(shown * _SHOWN | void * _VOID | repeated * _FINAL_OR_REPEATED, 0.0)
    flags = _ANSWERED | shown * _SHOWN | unnamed * _UNNAMED_EVENT | final * _FINAL_OR_REPEATED
    return _CELL.pack(flags | clipped_to << _RANGE_SHIFT, total)


def unpack_cell(cell: bytes) -> Outcome:
    if cell == EMPTY_CELL:
        return UNANSWERED
    flags, total = _CELL.unpack(cell)
    shown, marked = bool(flags & _SHOWN), bool(flags & _FINAL_OR_REPEATED)
    if flags & _ANSWERED:
        return Outcome(total, shown, marked, bool(flags & _UNNAMED_EVENT), flags >> _RANGE_SHIFT)
    return Outcome(shown=shown, void=bool(flags & _VOID), repeated=marked)


def cell_in(pages: Pages, number: int) -> bytes:
    page, place = divmod(number, PAGE_CELLS)
    return pages[page][place * _CELL.size : (place + 1) * _CELL.size]


def pack_checks(checks: Iterable[tuple[int, bytes, bytes]]) -> bytes:
    """For commit.lua: each decision's number, the cell that it must have, and its new one."""
    pack = _CHECK.pack
    return b"".join([pack(n >> 32, n & 0xFFFFFFFF, old, new) for n, old, new in sorted(checks)])


def rewound(pages: Pages, made: int, earlier: Mapping[int, bytes]) -> list[tuple[int, bytes]]:
    """The pages as they were after `made` decisions, given the cells that have changed since."""

    def as_it_was(page: int) -> bytes:
        numbers = range(page * PAGE_CELLS, min((page + 1) * PAGE_CELLS, made))
        if len(numbers) == PAGE_CELLS and earlier.keys().isdisjoint(numbers):
            return pages[page]
        cells = [earlier.get(number) or cell_in(pages, number) for number in numbers]
        return b"".join(cells).ljust(len(EMPTY_PAGE), b"\0")

    return [(page, as_it_was(page)) for page in pages if page * PAGE_CELLS < made]


class Outcomes(NamedTuple):
    """Many decisions' cells, read as arrays."""

    flags: NDArray[np.uint8]
    totals: Floats

    @classmethod
    def of(cls, pages: Pages, first: int, end: int) -> "Outcomes":
        """Of the decisions from `first` up to `end`."""
        wanted = range(first // PAGE_CELLS, (end - 1) // PAGE_CELLS + 1)
        cells = np.frombuffer(b"".join(pages[page] for page in wanted), _CELLS)
        cells = cells[first % PAGE_CELLS :][: end - first]
        return cls(cells["flags"], cells["total"])

    @property
    def void(self) -> Bools:
        return self.flags & _VOID > 0

    @property
    def confirmed(self) -> Bools:
        return self.flags & (_SHOWN | _ANSWERED) > 0

    def rewards(self, ranges: Floats) -> Floats:
        """NaN if unanswered. `ranges` has the low and high end for each `Outcome.clipped_to`."""
        totals, clipped_to = self.totals, self.flags >> _RANGE_SHIFT
        if clipped_to.any():
            totals = np.clip(totals, *ranges[clipped_to].T)
        return np.where(self.flags & _ANSWERED, totals, np.nan)
