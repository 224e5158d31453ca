"""The stored form of decisions and their outcomes. See docs/internals/storage.md.

Decisions that were made together form a chunk: their terms once, a fixed record each, and then
the details that only some have. A decision's outcome is a cell, in a page of cells.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from policies.core.problem import Ints

FORMAT = 2
"""Also in lua/prelude.lua."""

CHUNK_DECISIONS = 64
CHUNK_DETAIL_BYTES = 16_384
"""Feedback fetches its decision's whole chunk, so a chunk ends at either. A slate is never cut."""

TERMS = struct.Struct("<4s4sIdqqB?")
"""Epoch, token, definition version, default (NaN for none), sticky and window in ms, the number
of buckets, and whether a decision must be confirmed."""
TIME = struct.Struct("<q")
HEAD_BYTES = TIME.size + TERMS.size

RECORD = np.dtype(
    [
        ("arm", "<u4"),
        ("probability", "<f8"),
        ("note", "<f4"),
        ("least", "<f2"),
        ("exposure", "<f2"),
        ("flags", "u1"),
        ("position", "u1"),
    ]
)
RECORD_BYTES = RECORD.itemsize
HELD_OUT, FORCED, RESTRICTED, WITHOUT_CONTROL = 1, 2, 4, 8
"""A record's flags. The last says that the request ruled the control out."""
_ARM_AND_PROBABILITY = struct.Struct("<Id")

CELL = struct.Struct("<Bd")
"""Flags, and the reward. Under `sum` it is the total before it is held in range."""
SHOWN, ANSWERED, UNNAMED_EVENT, VOID, REPEATED = 1, 2, 4, 8, 16
FINAL = REPEATED
"""With ANSWERED: its one event's id was not kept, so no later rule may add a retry to it."""
RANGE_SHIFT, RANGES = 5, 7
"""The top flags say which of the design's ranges the total was held in, counted from 1."""
EMPTY_CELL = bytes(CELL.size)
PAGE_CELLS = 56
"""As many as fit an allocation of 512 bytes."""

UNIT_DIGEST_BYTES = 12


class Details(NamedTuple):
    """Of one decision. Only a slate's top slot holds the first three."""

    unit: str | None = None
    context: Sequence[Any] | None = None
    """The numbers as packed doubles, then each category's text or None."""
    eligible: bytes | None = None
    """See `pack_ids`."""
    margin: Sequence[float] | None = None
    """The price and the unit cost."""


NO_DETAILS = Details()


class Chunk:
    __slots__ = (
        *("_details", "_packed_details", "confirm", "deadline", "default", "end", "epoch"),
        *("expires", "first", "head", "records", "time", "token", "version"),
    )

    def __init__(self, end: int, stored: bytes) -> None:
        """`end` is the number after its last decision's. `stored` starts with its time."""
        count = count_in(stored)
        if len(stored) < HEAD_BYTES + count * RECORD_BYTES + 2:
            raise ValueError("a chunk of the log is damaged")
        self.first, self.end = end - count, end
        self.head = stored[:HEAD_BYTES]
        self.time: int = TIME.unpack_from(stored)[0]
        terms: tuple[bytes, bytes, int, float, int, int, int, bool]
        terms = TERMS.unpack_from(stored, TIME.size)
        self.epoch, self.token, self.version, self.default, sticky, window, _, self.confirm = terms
        self.expires = self.time + sticky
        self.deadline = self.expires + window
        self.records = stored[HEAD_BYTES : HEAD_BYTES + count * RECORD_BYTES]
        self._packed_details = stored[HEAD_BYTES + count * RECORD_BYTES : -2]
        self._details: list[Any] | None = None

    @property
    def stored(self) -> bytes:
        count = (self.end - self.first).to_bytes(2, "little")
        return self.head + self.records + self._packed_details + count

    @property
    def packed(self) -> bytes:
        """As `pack_chunk` made it."""
        return self.stored[TIME.size :]

    @property
    def has_details(self) -> bool:
        return bool(self._packed_details)

    def record(self, number: int) -> bytes:
        start = (number - self.first) * RECORD_BYTES
        return self.records[start : start + RECORD_BYTES]

    def arm_and_probability(self, number: int) -> tuple[int, float]:
        return _ARM_AND_PROBABILITY.unpack_from(self.records, (number - self.first) * RECORD_BYTES)

    def flags(self, number: int) -> int:
        return self.records[(number - self.first + 1) * RECORD_BYTES - 2]

    def position(self, number: int) -> int:
        return self.records[(number - self.first + 1) * RECORD_BYTES - 1]

    def slate(self, number: int) -> range:
        """The numbers of all the slots of the slate that a decision is in."""
        top = end = number - self.position(number)
        while (end := end + 1) < self.end and self.position(end):
            pass
        return range(top, end)

    def details(self, number: int) -> Details:
        """A decision's own details, with those of its slate."""
        if not self._packed_details:
            return NO_DETAILS
        if self._details is None:
            self._details = msgpack.unpackb(self._packed_details)
        own = self._details[number - self.first] or NO_DETAILS
        if position := self.position(number):
            top = self._details[number - self.first - position] or NO_DETAILS
            return Details(top[0], top[1], top[2], own[3])
        return Details._make(own)


def pack_chunk(terms: bytes, records: Sequence[bytes], details: Sequence[Details | None]) -> bytes:
    """A chunk without its time, which Redis puts first."""
    packed: bytes = msgpack.packb(details) if any(details) else b""
    return b"".join((terms, *records, packed, len(records).to_bytes(2, "little")))


def count_in(chunk: bytes) -> int:
    return chunk[-2] | chunk[-1] << 8


def cell_in(page: bytes, number: int) -> bytes:
    start = number % PAGE_CELLS * CELL.size
    return page[start : start + CELL.size]


def pack_ids(ids: Ints) -> bytes:
    """A set of arm ids, in order: a bitmap after its first id, or a list if that is shorter."""
    span = int(ids[-1] - ids[0]) + 1
    if span > 32 * len(ids):
        return b"L" + ids.astype("<u4").tobytes()
    bits = np.zeros(span, dtype=np.bool_)
    bits[ids - ids[0]] = True
    return b"B" + int(ids[0]).to_bytes(4, "little") + np.packbits(bits).tobytes()


def unpack_ids(packed: bytes) -> Ints:
    if packed[:1] == b"L":
        return np.frombuffer(packed, "<u4", offset=1).astype(np.int64)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8, offset=5))
    return bits.nonzero()[0] + int.from_bytes(packed[1:5], "little")


def unit_member(digest: bytes, time: int, number: int) -> bytes:
    return digest + time.to_bytes(6) + number.to_bytes(6)


def number_in(member: bytes) -> int:
    return int.from_bytes(member[-6:])
