"""The stored form of a commit: what every worker folds into its copy of the state."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import msgpack
import numpy as np

from service.store.format.records import RECORD, Chunk

_pack = msgpack.Packer().pack
_HEADER = struct.Struct("<8sqqB")


class Kind(IntEnum):
    TRAFFIC = 0
    DEFINITION = 1
    IMPORT = 2


class Entry(NamedTuple):
    token: bytes
    time: int
    first: int
    """The number of its first new decision, or of the next one if it has none."""
    kind: int
    content: Any
    """Its kind's list. That of traffic is a `Traffic`."""


class Traffic(NamedTuple):
    chunks: Sequence[bytes]
    changes: bytes
    """Rows of `CHANGE`."""
    lessons: Sequence[Any]
    """Empty, or for each change what a policy needs beyond its row. See `engine.folding`."""
    events: Sequence[Any]
    """Each counted event's digest and decision number."""
    tallies: dict[str, int]


CHANGE = np.dtype(
    [
        ("time", "<i8"),
        *(("epoch", "V4"), ("token", "V4"), ("version", "<u4"), ("default", "<f8")),
        *(("sticky", "<i8"), ("window", "<i8"), ("buckets", "u1"), ("confirm", "?")),
        *RECORD.descr,
        *(("number", "<i8"), ("heard", "<i8")),
        *(("was", "u1"), ("before", "<f8"), ("now", "u1"), ("after", "<f8")),
    ]
)
"""A decision's chunk head and record, then its cell before and after. It stands on its own, so
that a worker can learn from it without reading the log."""

_NUMBER_AND_TIME = struct.Struct("<qq").pack


def change_row(chunk: Chunk, number: int, heard: int, cells: bytes) -> bytes:
    return chunk.head + chunk.record(number) + _NUMBER_AND_TIME(number, heard) + cells


def pack_body(kind: Kind, content: Sequence[Any]) -> bytes:
    packed: bytes = _pack(content)
    return kind.to_bytes() + packed


def unpack_entry(stored: bytes) -> Entry:
    token, time, first, kind = _HEADER.unpack_from(stored)
    content = msgpack.unpackb(stored[_HEADER.size :])
    return Entry(token, time, first, kind, Traffic(*content) if kind == Kind.TRAFFIC else content)
