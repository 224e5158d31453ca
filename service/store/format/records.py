"""The stored form of decisions. See docs/internals/storage.md.

Decisions that were made together form a chunk: the terms that they share, a record of fixed size
for each, and then the details that only some have.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from policies.core.problem import Bools, Floats, Ints
from policies.core.sampler import Draws

FORMAT = 2
"""Also in lua/prelude.lua."""

CHUNK_DECISIONS = 64
CHUNK_DETAIL_BYTES = 16_384
"""Feedback fetches its decision's whole chunk, so a chunk ends at either of these limits."""

TIME = struct.Struct("<q")
_TERMS = struct.Struct("<IdqqB?")
_HEAD = struct.Struct("<q4s4sIdqqB?")
"""The time, the epoch, the chunk's token and the terms."""
HEAD_BYTES = _HEAD.size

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
"""A record's flags. The last two say that some arms, or the control, were not eligible."""
_ARM, _PROBABILITY, _DRAW = map(struct.Struct, ("<I", "<4xd", "<Id4xe3xB"))


class Details(NamedTuple):
    """What only some decisions have. Of a slate, only the top slot stores the first three."""

    unit: str | None = None
    context: Sequence[Any] | None = None
    """See `contexts`."""
    eligible: bytes | None = None
    """See `pack_ids`."""
    price_and_cost: Sequence[float] | None = None
    item: Sequence[Any] | None = None
    """See `items.StoredItem`."""


_NO_DETAILS = Details()


class Chunk:
    """Reads a stored chunk. Its methods take a decision's number, from `first` up to `end`."""

    __slots__ = (
        *("_details", "confirm", "deadline", "default", "end", "epoch", "expires", "first"),
        *("has_details", "head", "records", "stored", "time", "token", "version"),
    )

    def __init__(self, end: int, stored: bytes) -> None:
        count = count_in(stored)
        if len(stored) < (details_start := HEAD_BYTES + count * RECORD_BYTES) + 2:
            raise ValueError("a chunk of the log is damaged")
        self.first, self.end, self.stored = end - count, end, stored
        self.head = stored[:HEAD_BYTES]
        head: tuple[int, bytes, bytes, int, float, int, int, int, bool] = _HEAD.unpack(self.head)
        self.time, self.epoch, self.token, self.version, self.default, *rest, self.confirm = head
        sticky, window, _ = rest
        self.expires = self.time + sticky
        self.deadline = self.expires + window
        self.records = stored[HEAD_BYTES:details_start]
        self.has_details = len(stored) > details_start + 2
        self._details: list[Any] | None = None

    @property
    def packed(self) -> bytes:
        """As `pack_chunk` made it."""
        return self.stored[TIME.size :]

    def draws(self) -> Iterator[tuple[int, float, float, int]]:
        """Each decision's arm id, probability, least probability of any arm, and position."""
        return _DRAW.iter_unpack(self.records)

    def arm(self, number: int) -> int:
        """Its id."""
        return int(_ARM.unpack_from(self.records, (number - self.first) * RECORD_BYTES)[0])

    def probability(self, number: int) -> float:
        start = (number - self.first) * RECORD_BYTES
        return float(_PROBABILITY.unpack_from(self.records, start)[0])

    def forced(self, number: int) -> bool:
        return self.records[(number - self.first + 1) * RECORD_BYTES - 2] & FORCED > 0

    def reason(self, number: int) -> str:
        flags = self.records[(number - self.first + 1) * RECORD_BYTES - 2]
        return "forced" if flags & FORCED else "holdout" if flags & HELD_OUT else "policy"

    def position(self, number: int) -> int:
        """Its slot in its slate, from 0."""
        return self.records[(number - self.first + 1) * RECORD_BYTES - 1]

    def slate(self, number: int) -> range:
        """The numbers of all the decisions in its slate, which is never split between chunks."""
        top = end = number - self.position(number)
        while (end := end + 1) < self.end and self.position(end):
            pass
        return range(top, end)

    def details(self, number: int) -> Details:
        """Its own details, with those of its slate."""
        if not self.has_details:
            return _NO_DETAILS
        if self._details is None:
            self._details = msgpack.unpackb(self.stored[HEAD_BYTES + len(self.records) : -2])
        own = self._details[number - self.first] or _NO_DETAILS
        if position := self.position(number):
            top = self._details[number - self.first - position] or _NO_DETAILS
            unit, context, eligible, *_ = top
            return Details(unit, context, eligible, Details(*own).price_and_cost)
        return Details(*own)


def pack_terms(
    version: int, default: float | None, sticky_ms: int, window_ms: int, buckets: int, confirm: bool
) -> bytes:
    """The parts of a definition that a decision keeps, whatever is changed after it is made."""
    stored_default = math.nan if default is None else default
    return _TERMS.pack(version, stored_default, sticky_ms, window_ms, buckets, confirm)


def pack_records(
    ids: Ints,
    drawn: Draws,
    position: Ints | int = 0,
    exposure: Floats | float = 1.0,
    restricted: Bools | bool = False,
    without_control: Bools | bool = False,
) -> list[bytes]:
    """A record for each arm drawn. `ids` has each row's arm id."""
    records = np.empty(drawn.arm.shape, RECORD)
    records["arm"], records["probability"] = ids[drawn.arm], drawn.probability
    records["note"], records["least"], records["exposure"] = drawn.note, drawn.least, exposure
    flags = restricted * RESTRICTED + without_control * WITHOUT_CONTROL
    records["flags"], records["position"] = drawn.held_out * HELD_OUT + flags, position
    packed: list[bytes] = records.reshape(-1).view(f"V{RECORD_BYTES}").tolist()
    return packed


def forced_record(arm_id: int) -> bytes:
    return np.array([(arm_id, 1, 0, 0, 1, FORCED, 0)], RECORD).tobytes()


def pack_chunk(
    epoch: bytes,
    token: bytes,
    terms: bytes,
    records: Sequence[bytes],
    details: Sequence[Details | None],
) -> bytes:
    """A chunk without its time, which Redis puts first."""
    packed: bytes = msgpack.packb(details) if any(details) else b""
    return b"".join((epoch, token, terms, *records, packed, len(records).to_bytes(2, "little")))


def count_in(chunk: bytes) -> int:
    return chunk[-2] | chunk[-1] << 8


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
