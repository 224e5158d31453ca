"""The decisions that this worker made lately. Prompt feedback for them needs no read."""

from collections.abc import Sequence
from itertools import count, repeat
from typing import NamedTuple

from service.store.format.records import Chunk

_GENERATION_BYTES = 4 * 2**20
_CHUNK_BYTES, _DECISION_BYTES = 700, 220


class RecentChunk(NamedTuple):
    """A chunk, its experiment's key, and the `LocalCopy.load_id` under which it was stored."""

    key: bytes
    load_id: object
    chunk: Chunk


Recent = tuple[RecentChunk, int]
"""With the decision's number."""


class RecentDecisions:
    """A cache by decision id, in two generations: when the young one is full, the old one goes."""

    def __init__(self) -> None:
        self._young: dict[str, Recent] = {}
        self._old: dict[str, Recent] = {}
        self._bytes = 0

    def add(self, recent: RecentChunk, ids: Sequence[str], stored_bytes: int) -> None:
        self._bytes += _CHUNK_BYTES + _DECISION_BYTES * len(ids) + 3 * stored_bytes
        if self._bytes > _GENERATION_BYTES:
            self._old, self._young, self._bytes = self._young, {}, 0
        self._young.update(zip(ids, zip(repeat(recent), count(recent.chunk.first)), strict=False))

    def get(self, id_: str) -> Recent | None:
        return self._young.get(id_) or self._old.get(id_)
