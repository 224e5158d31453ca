"""The decisions that this worker made lately. Prompt feedback for them needs no read."""

from collections.abc import Sequence
from itertools import count, repeat

from service.store.format.records import Chunk

Recent = tuple[bytes, bytes, Chunk, int]
"""Its experiment's key, the `Mirror.history` that it is part of, its chunk, and its number."""

_GENERATION_BYTES = 4 * 2**20
_CHUNK_BYTES, _DECISION_BYTES = 700, 220


class RecentDecisions:
    """Two generations: when the young one is full, the old one goes."""

    def __init__(self) -> None:
        self._young: dict[str, Recent] = {}
        self._old: dict[str, Recent] = {}
        self._bytes = 0

    def add(self, key: bytes, history: bytes, chunk: Chunk, ids: Sequence[str], size: int) -> None:
        self._bytes += _CHUNK_BYTES + _DECISION_BYTES * len(ids) + 3 * size
        if self._bytes > _GENERATION_BYTES:
            self._old, self._young, self._bytes = self._young, {}, 0
        places = zip(repeat(key), repeat(history), repeat(chunk), count(chunk.first))
        self._young.update(zip(ids, places, strict=False))

    def get(self, id_: str) -> Recent | None:
        return self._young.get(id_) or self._old.get(id_)
