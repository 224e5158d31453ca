"""What the scripts that read and commit take and give."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from service.store.format.keys import Keys
from service.store.format.records import Chunk


class Position(NamedTuple):
    """A place in an experiment's history. The token tells it from one that a failover lost."""

    epoch: bytes = b""
    entry: int = 0
    token: bytes = b""


class Commit(NamedTuple):
    """In the order of commit.lua's arguments."""

    epoch: bytes
    version: int
    entry: int
    token: bytes
    strict: bool
    """Fail if another worker has committed since that entry."""
    earliest: int
    latest: int
    """Fail unless Redis's clock is between these."""
    new_token: bytes
    body: bytes
    """The journal entry. If it is empty, the checks run and nothing is written."""
    chunks: Sequence[tuple[int, bytes]] = ()
    """Each with its count of decisions."""
    cells: bytes = b""
    units: Sequence[tuple[bytes, int, bytes | bool]] = ()
    """A digest, its decision's place among the new ones, and the latest member expected, if any."""
    events: Sequence[tuple[bytes, float]] = ()
    """Digests that must be new, each with the number of the decision that it is kept as long as."""
    requests: Sequence[tuple[bytes, int, bool]] = ()
    """For each request key: its value, a decision's number, and whether it is among the new."""
    arms: Sequence[tuple[int, bytes]] | bool = False
    """With a new definition, the ids that it issues."""


class Committed(NamedTuple):
    now: int
    first: int
    snapshot_due: int
    missed: list[bytes]
    time: int = 0
    """Of the entry, if one was written."""


@dataclass
class Lookups:
    numbers: set[int] = field(default_factory=set)
    units: set[tuple[bytes, bytes]] = field(default_factory=set)
    """A unit's digest, and what its latest member must sort before."""
    events: set[bytes] = field(default_factory=set)
    requests: set[bytes] = field(default_factory=set)


@dataclass
class Facts:
    """The answers to `Lookups`. What is absent is assumed not to exist, which a commit checks."""

    chunks: list[Chunk] = field(default_factory=list)
    """In order."""
    pages: dict[int, bytes] = field(default_factory=dict)
    units: dict[tuple[bytes, bytes], bytes] = field(default_factory=dict)
    events: set[bytes] = field(default_factory=set)
    requests: dict[bytes, bytes] = field(default_factory=dict)
    first_kept: int = 0
    """The log has been trimmed up to this decision."""

    def chunk_of(self, number: int) -> Chunk | None:
        index = bisect_right(self.chunks, number, key=lambda chunk: chunk.end)
        found = self.chunks[index : index + 1]
        return found[0] if found and found[0].first <= number else None


@dataclass
class Reading:
    now: int
    secret: bytes
    """Empty if Redis knows nothing of the experiment, not even that it was deleted."""
    epoch: bytes
    """Empty if the experiment does not exist."""
    snapshot: bytes = b""
    snapshot_position: Position = field(default_factory=Position)
    entries: Sequence[bytes] = ()
    facts: Facts = field(default_factory=Facts)
    behind: bool = False
    """Whether there is more to read than this. If so, nothing was looked up."""
    needs_snapshot: bool = False
    """Whether that is a large snapshot, which `Store.read_snapshot` fetches."""
    snapshot_bytes: int = 0


class Stretch(NamedTuple):
    now: int
    chunks: list[Chunk]
    pages: dict[int, Any]
    first_kept: int
    kept_since: int
    """The decisions before the first are gone, and all were made before the second. That is 0 if
    none is gone, or if format 1 dropped them."""


class Staged(NamedTuple):
    """A restored log, under keys of its own until all of it is there."""

    keys: Keys
    made: int
    first_kept: int
    time: int
    kept_since: int
    chunks: int
