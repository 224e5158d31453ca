"""The items of one experiment, as rows of one array."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import MISSING, Contexts, Ints

Rows = NDArray[np.void]

UNKNOWN = 0
"""The row of an item that is not in the table. It stays blank, so it can be read like any other."""
HASHES = 2**16
_LARGEST = float(np.finfo(np.float32).max)
_FIRST_ROOM, _GROWTH = 32, 8
"""Rows that were never used take no memory, so few large steps cost least."""


class FeatureKinds(NamedTuple):
    """The features that are declared. See `Problem.numbers` and `Problem.categories`."""

    numbers: int = 0
    categories: tuple[int | None, ...] = ()


class ItemTable:
    """A row for each item: its features, when it was seen, and the columns that its owner asks for.

    Row numbers are private to one table, and are used again once their items are forgotten.

    >>> table = ItemTable(FeatureKinds(), np.dtype([("sales", "<f8")]))
    >>> table.add(["kettle", "mug", "kettle"]).tolist(), table.find(["mug", "pan"]).tolist()
    ([1, 2, 1], [2, 0])
    """

    def __init__(self, kinds: FeatureKinds, columns: np.dtype[np.void]) -> None:
        self.kinds = kinds
        fields = [
            ("seen", "<f8"),
            *columns.descr,
            ("numbers", "<f4", (kinds.numbers,)),
            ("categories", "<i4", (len(kinds.categories),)),
        ]
        self.rows: Rows = np.zeros(_FIRST_ROOM, np.dtype(fields, align=True))
        """`seen` is the time of its latest decision or import. Growing replaces this array."""
        self.rows["numbers"][UNKNOWN], self.rows["categories"][UNKNOWN] = np.nan, MISSING
        self.ids = [""]
        """By row. Empty for a row that is free."""
        self.row_of: dict[str, int] = {}
        # These are scanned whole, which is far quicker if they are apart from the rows.
        self.changed: Ints = np.zeros(_FIRST_ROOM, np.int64)
        """For each row, a stamp of its last change, or 0 if the row is free."""
        self.hashes = np.zeros(_FIRST_ROOM, np.uint16)
        """Of each row's id. It is the same in every table, unlike the row's number."""
        self.stamp = 1
        """What `add` and `touch` put in `changed`. It is for whoever stores the table to set."""
        self.new_ids: list[str] | None = None
        """If it is a list, `add` appends each new id to it. `remove` makes it None again."""
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.row_of)

    @property
    def used(self) -> Ints:
        """The rows that hold an item."""
        return np.flatnonzero(self.changed[: len(self.ids)])

    @property
    def raw_rows(self) -> Rows:
        """The rows without their fields, which is many times quicker to copy from and to."""
        return self.rows.view(f"V{self.rows.itemsize}")

    def find(self, ids: Sequence[str]) -> Ints:
        find = self.row_of.get
        return np.array([find(id_, UNKNOWN) for id_ in ids], dtype=np.int64)

    def add(self, ids: Sequence[str]) -> Ints:
        """As `find`, but a new item gets a blank row. All are marked as changed."""
        row_of = self.row_of
        if new := [id_ for id_ in dict.fromkeys(ids) if id_ not in row_of]:
            rows = self._free_rows(len(new))
            for id_, row in zip(new, rows, strict=True):
                self.ids[row], row_of[id_] = id_, row
            self.raw_rows[rows] = self.raw_rows[UNKNOWN]
            self.hashes[rows] = [crc32(id_.encode()) % HASHES for id_ in new]
            if self.new_ids is not None:
                self.new_ids += new
        self.touch(found := self.find(ids))
        return found

    def touch(self, rows: Ints) -> None:
        self.changed[rows] = self.stamp

    def remove(self, rows: Ints) -> None:
        for row in rows.tolist():
            del self.row_of[self.ids[row]]
            self.ids[row] = ""
            self._free.append(row)
        self.changed[rows], self.new_ids = 0, None

    def features(self, rows: Ints, sent: Contexts | None = None) -> Contexts:
        """The features that were `sent`, and where those are missing, the ones in the table."""
        numbers = self.rows["numbers"][rows].astype(np.float64)
        categories = self.rows["categories"][rows].astype(np.int64)
        if sent is not None and numbers.size:
            as_stored = sent.numbers.clip(-_LARGEST, _LARGEST).astype(np.float32)
            numbers = np.where(np.isnan(as_stored), numbers, as_stored)
        if sent is not None:
            categories = np.where(sent.categories == MISSING, categories, sent.categories)
        return Contexts(numbers, categories)

    def set_features(self, rows: Ints, features: Contexts) -> None:
        self.rows["numbers"][rows] = features.numbers
        self.rows["categories"][rows] = features.categories

    def _free_rows(self, count: int) -> list[int]:
        rows = [self._free.pop() for _ in range(min(count, len(self._free)))]
        fresh = range(len(self.ids), len(self.ids) + count - len(rows))
        self.ids += [""] * len(fresh)
        while len(self.ids) > len(self.rows):
            self.rows, self.changed, self.hashes = map(
                _grown, (self.rows, self.changed, self.hashes)
            )
        return [*rows, *fresh]


def _grown(array: NDArray[Any]) -> NDArray[Any]:
    grown = np.zeros(len(array) * _GROWTH, array.dtype)
    grown.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return grown
