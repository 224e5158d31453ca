"""The stored form of a change to a decision's outcome.

A change repeats its decision's terms and record, so that a worker can learn from the journal
without reading the log.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Bools, Floats, Ints
from service.store.format import records
from service.store.format.cells import EMPTY_CELL, Outcomes
from service.store.format.contexts import StoredContext
from service.store.format.items import StoredItem
from service.store.format.records import HEAD_BYTES, RECORD, RECORD_BYTES, Chunk

_CHANGE = np.dtype(
    [
        ("time", "<i8"),
        *(("epoch", "V4"), ("token", "V4"), ("version", "<u4"), ("default", "<f8")),
        *(("sticky", "<i8"), ("window", "<i8"), ("buckets", "u1"), ("confirm", "?")),
        *RECORD.descr,
        *(("number", "<i8"), ("heard", "<i8")),
        *(("old_flags", "u1"), ("old_total", "<f8"), ("new_flags", "u1"), ("new_total", "<f8")),
    ]
)
CHANGE_BYTES = _CHANGE.itemsize
_NUMBER_AND_TIME = struct.Struct("<qq").pack


class ChangeDetails(NamedTuple):
    """What learning needs of some decisions beyond their records."""

    context: StoredContext | None = None
    eligible: bytes | None = None
    above: Sequence[int] = ()
    """The ids of the arms in the slots above."""
    margin: float = 1.0
    rewards: tuple[bytes, bytes] | None = None
    """See `pack_rewards`."""
    item: StoredItem | None = None


def pack_change(chunk: Chunk, number: int, heard: int, old_cell: bytes, new_cell: bytes) -> bytes:
    """`heard` is when the feedback arrived."""
    start = (number - chunk.first) * RECORD_BYTES
    record = chunk.records[start : start + RECORD_BYTES]
    return b"".join((chunk.head, record, _NUMBER_AND_TIME(number, heard), old_cell, new_cell))


def old_cells(changes: bytes) -> Iterator[tuple[int, bytes]]:
    """Each change's decision number, and the cell that it replaced."""
    for index, number in enumerate(np.frombuffer(changes, _CHANGE)["number"].tolist(), 1):
        end = index * CHANGE_BYTES - len(EMPTY_CELL)
        yield number, changes[end - len(EMPTY_CELL) : end]


def pack_rewards(arm_ids: Ints, rewards: Sequence[float]) -> tuple[bytes, bytes]:
    """Full feedback: a reward for each arm that was eligible."""
    return records.pack_ids(arm_ids), np.array(rewards, dtype="<f8").tobytes()


def unpack_rewards(arm_ids: bytes, rewards: bytes) -> tuple[Ints, Floats]:
    return records.unpack_ids(arm_ids), np.frombuffer(rewards)


class ChangeRows:
    """Many changes, read as arrays. Indexing by a field of `_CHANGE` gives its column."""

    def __init__(self, rows: NDArray[np.void]) -> None:
        self._rows = rows
        flags = rows["flags"]
        self.forced: Bools = flags & records.FORCED > 0
        self.held_out: Bools = flags & records.HELD_OUT > 0
        self.restricted: Bools = flags & records.RESTRICTED > 0
        self.with_control: Bools = flags & records.WITHOUT_CONTROL == 0
        self.before = Outcomes(rows["old_flags"], rows["old_total"])
        self.after = Outcomes(rows["new_flags"], rows["new_total"])

    @classmethod
    def of(cls, chunks: Sequence[Chunk], changes: Sequence[bytes]) -> "ChangeRows":
        """The new decisions, each as a change that leaves it unanswered, and then the changes."""
        counts = [chunk.end - chunk.first for chunk in chunks]
        new = np.zeros(sum(counts), _CHANGE)
        if chunks:
            raw = new.view(np.uint8).reshape(len(new), -1)
            heads = np.frombuffer(b"".join([chunk.head for chunk in chunks]), np.uint8)
            raw[:, :HEAD_BYTES] = heads.reshape(-1, HEAD_BYTES).repeat(counts, axis=0)
            packed = np.frombuffer(b"".join([chunk.records for chunk in chunks]), np.uint8)
            raw[:, HEAD_BYTES : HEAD_BYTES + RECORD_BYTES] = packed.reshape(-1, RECORD_BYTES)
            new["number"], new["heard"] = np.arange(chunks[0].first, chunks[-1].end), new["time"]
        return cls(np.frombuffer(b"".join([new.tobytes(), *changes]), _CHANGE))

    def __getitem__(self, field: str) -> NDArray[Any]:
        return self._rows[field]

    def take(self, indices: Ints) -> "ChangeRows":
        return ChangeRows(self._rows.take(indices))
