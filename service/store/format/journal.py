"""The stored form of a journal entry, which is what one commit did."""

import struct
from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

import msgpack
import numpy as np

from policies.core.problem import Floats, Ints
from service.store.format.changes import ChangeDetails
from service.store.format.contexts import StoredContext
from service.store.format.items import StoredItem
from service.store.format.records import TIME, Chunk, count_in

_pack = msgpack.Packer().pack
_HEADER = struct.Struct("<8sqqc")
_TRAFFIC, _DEFINITION, _IMPORT = b"\0", b"\1", b"\2"


class Traffic(NamedTuple):
    """New decisions, and changes to the outcomes of earlier ones."""

    chunks: Sequence[bytes]
    changes: bytes
    """Each as `changes.pack_change` made it."""
    details: Sequence[ChangeDetails]
    """One for each change, or none at all."""
    events: Sequence[tuple[bytes, int]]
    """Each counted event's digest and decision number."""
    tallies: dict[str, int]


class NewDefinition(NamedTuple):
    """The next version of the experiment."""

    json: str
    """A `StoredDefinition`."""


class ImportedRows(NamedTuple):
    """Past counts. Each array has a row for each row of the import."""

    arm_ids: Ints
    totals: Floats
    """See `policies.core.totals`."""
    positions: Ints
    contexts: Sequence[StoredContext | None]
    events: Sequence[bytes]
    """The digests by which a repeat of this import is known."""
    items: Sequence[StoredItem] = ()
    """In a catalogue, where the rows have these in place of arms. See `items.past_item`."""


Content = Traffic | NewDefinition | ImportedRows


class Entry(NamedTuple):
    """One commit, as the journal has it."""

    token: bytes
    time: int
    first: int
    """The number of its first new decision, or of the next one if it has none."""
    content: Content

    def chunks(self) -> list[Chunk]:
        end, chunks = self.first, []
        for packed in self.content.chunks if isinstance(self.content, Traffic) else ():
            end += count_in(packed)
            chunks.append(Chunk(end, TIME.pack(self.time) + packed))
        return chunks


def pack_content(content: Content) -> bytes:
    """An entry without its token, time and first number, which commit.lua puts before it."""
    fields: Sequence[Any] = content
    kind = _TRAFFIC if isinstance(content, Traffic) else _DEFINITION
    if isinstance(content, ImportedRows):
        rows = content.totals.astype("<f8").tobytes(), content.positions.astype("u1").tobytes()
        ids = content.arm_ids.astype("<i8").tobytes()
        kind, fields = _IMPORT, (ids, (*rows, *content.items), content.contexts, *content.events)
    packed: bytes = _pack(fields)
    return kind + packed


def unpack_entry(stored: bytes) -> Entry:
    token, time, first, kind = _HEADER.unpack_from(stored)
    fields = msgpack.unpackb(stored[_HEADER.size :])
    if kind == _TRAFFIC:
        chunks, changes, details, events, tallies = fields
        details = list(starmap(ChangeDetails, details))
        return Entry(token, time, first, Traffic(chunks, changes, details, events, tallies))
    content = NewDefinition(*fields) if kind == _DEFINITION else _imported_rows(*fields)
    return Entry(token, time, first, content)


def _imported_rows(ids: bytes, rows: Any, contexts: Any, *events: bytes) -> ImportedRows:
    # Format 1 has no positions.
    totals, positions, *items = (rows, bytes(len(contexts))) if isinstance(rows, bytes) else rows
    return ImportedRows(
        np.frombuffer(ids, "<i8"),
        np.frombuffer(totals).reshape(-1, 4),
        np.frombuffer(positions, np.uint8).astype(np.int64),
        contexts,
        events,
        items,
    )
