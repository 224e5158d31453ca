"""The stored form of a catalogue's table of items, which is too large for each snapshot to rewrite.

A snapshot appends parts to a stream. They hold the rows that have changed since the snapshot
before, and also the rows in the next range of hashes. Once those ranges have swept all hashes, the
older parts hold nothing that the newer ones lack, and are dropped. Reading the parts in order gives
the table, and a worker that is behind needs only those after the last one that it read.
"""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgpack
import numpy as np

from policies.core.problem import Ints
from policies.items.table import HASHES, ItemTable

FIRST_SWEEP = HASHES
"""A new or restored experiment starts with all its items stored."""
USUAL_PART_BYTES = 2**17
_PART_ROWS, _TOKEN_BYTES = 1024, 8
_SWEPT_PER_CHANGED, _FEWEST_SWEPT = 1.5, 256
"""At this rate the stream holds at most 1 + 1 / 1.5 rows for each item."""


class PartId(NamedTuple):
    """A part's place in the stream."""

    swept: int
    """How many hashes its snapshot and all earlier ones have swept."""
    number: int
    """Among the parts of its snapshot, from 1."""
    token: bytes
    """After a failover has lost a snapshot, another may take its place."""

    @classmethod
    def of(cls, key: bytes, part: bytes) -> "PartId":
        swept, number = map(int, key.split(b"-"))
        return cls(swept, number, part[:_TOKEN_BYTES])

    @property
    def key(self) -> str:
        return f"{self.swept}-{self.number}"


class StoredParts(NamedTuple):
    """Where the stream ends: the latest snapshot's journal entry and token, and its `swept`."""

    entry: int
    token: bytes
    swept: int


class NewParts(NamedTuple):
    """What a snapshot adds to the stream."""

    base: bytes
    """The token of the snapshot that it follows."""
    swept: int
    first_needed: int
    """Parts with a lower `swept` can be dropped."""
    parts: list[bytes]


def next_parts(table: ItemTable, stored: StoredParts, entry: int) -> tuple[NewParts, PartId]:
    """The parts for a snapshot as of this journal entry, and the id of the last."""
    stamps, hashes = table.changed[: len(table.ids)], table.hashes[: len(table.ids)]
    changed = stamps > stored.entry
    wanted = max(_SWEPT_PER_CHANGED * int(np.count_nonzero(changed)), _FEWEST_SWEPT)
    width = math.ceil(HASHES * wanted / max(len(table), wanted))
    # Unsigned subtraction wraps round, as the range does.
    swept = (hashes - np.uint16(stored.swept % HASHES) <= width - 1) & (stamps > 0)
    last, parts = _parts(table, np.flatnonzero(changed | swept), stored.swept + width, entry)
    return NewParts(stored.token, last.swept, last.swept - HASHES + 1, list(parts)), last


def whole_table(table: ItemTable) -> tuple[PartId, Iterator[tuple[str, bytes]]]:
    """For a backup: the id of the last part, and each part with its key in a new stream."""
    last, parts = _parts(table, table.used, FIRST_SWEEP, entry=1)
    return last, ((last._replace(number=n).key, part) for n, part in enumerate(parts, 1))


def read_part(table: ItemTable, part: bytes) -> None:
    """Overwrite the table's rows with the part's, stamped with the entry that they are as of."""
    table.stamp, ids, packed = msgpack.unpackb(part[_TOKEN_BYTES:])
    rows = table.add(ids)
    table.raw_rows[rows] = np.frombuffer(packed, table.raw_rows.dtype)


def _parts(table: ItemTable, rows: Ints, swept: int, entry: int) -> tuple[PartId, Iterator[bytes]]:
    token, starts = os.urandom(_TOKEN_BYTES), range(0, max(len(rows), 1), _PART_ROWS)

    def pack(some: Ints) -> bytes:
        ids = list(map(table.ids.__getitem__, some.tolist()))
        packed: bytes = msgpack.packb((entry, ids, table.raw_rows[some].tobytes()))
        return token + packed

    return PartId(swept, len(starts), token), (pack(rows[at : at + _PART_ROWS]) for at in starts)
