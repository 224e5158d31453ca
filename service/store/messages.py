"""What the store's operations take and give."""

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from service.store.format.cells import Pages
from service.store.format.indexes import AnsweredRequest, UnitLookup
from service.store.format.journal import Entry
from service.store.format.records import Chunk
from service.store.sending import Replicated


class Position(NamedTuple):
    """A place in an experiment's journal."""

    epoch: bytes = b""
    entry: int = 0
    token: bytes = b""
    """The entry's. After a failover has lost an entry, another may take its number."""

    @classmethod
    def of_new_epoch(cls) -> "Position":
        return cls(os.urandom(4), 1, os.urandom(8))


class Writes(NamedTuple):
    """What a commit stores, and checks, besides its journal entry."""

    cells: bytes = b""
    """See `cells.pack_checks`."""
    units: Sequence[tuple[bytes, int, bytes | bool]] = ()
    """A digest, its decision's place among the new ones, and its latest entry if that matters."""
    events: Sequence[tuple[bytes, float]] = ()
    """Digests that must be new. Each is kept for as long as the decision with that number."""
    requests: Mapping[bytes, AnsweredRequest] = {}
    """By key, which must be new."""
    new_arms: Mapping[int, str] | None = None
    """With a new definition, the ids that it issues."""


class Committed(NamedTuple):
    """The result of a commit whose checks passed."""

    now: int
    missed: list[bytes]
    """Other workers' entries that came before it."""
    entry: Entry | None
    snapshot_due: bool
    replicated: Replicated | None


@dataclass
class Lookups:
    """What to read before a commit."""

    numbers: set[int] = field(default_factory=set)
    units: set[UnitLookup] = field(default_factory=set)
    events: set[bytes] = field(default_factory=set)
    requests: set[bytes] = field(default_factory=set)


@dataclass
class Found:
    """The results of `Lookups`. What is absent is taken not to exist, and the commit checks it."""

    chunks: list[Chunk] = field(default_factory=list)
    """In order."""
    pages: Pages = field(default_factory=dict)
    units: dict[UnitLookup, bytes] = field(default_factory=dict)
    events: set[bytes] = field(default_factory=set)
    requests: dict[bytes, AnsweredRequest] = field(default_factory=dict)
    first_kept: int = 0
    """The log has been trimmed up to this decision."""

    def chunk_of(self, number: int) -> Chunk | None:
        index = bisect_right(self.chunks, number, key=lambda chunk: chunk.end)
        found = self.chunks[index : index + 1]
        return found[0] if found and found[0].first <= number else None


@dataclass
class ReadResult:
    """What brings a worker up to date, and what it asked to have looked up."""

    now: int
    secret: bytes
    """Empty if Redis knows nothing of the experiment, not even that it was deleted."""
    epoch: bytes
    """Empty if the experiment does not exist."""
    snapshot: bytes | None = b""
    """Empty if none is needed. None if it is large, and `Store.read_snapshot` must fetch it."""
    snapshot_position: Position = field(default_factory=Position)
    snapshot_bytes: int = 0
    entries: Sequence[bytes] = ()
    behind: bool = False
    """Whether there is more to read than this. If so, nothing was looked up."""
    found: Found = field(default_factory=Found)


class LogPart(NamedTuple):
    """Consecutive chunks of the log, with their outcomes at one moment."""

    now: int
    chunks: list[Chunk]
    pages: Pages
    first_kept: int
    """The decisions before this one have been dropped."""
    kept_since: int
    """All of those were made before this time. 0 if there are none, or format 1 dropped them."""
