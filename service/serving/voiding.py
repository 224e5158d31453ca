"""Voids decisions that were stored although their callers got a fallback.

That happens when Redis answers a commit too late, or not at all. Left alone, such decisions would
count as failures of arms that nobody saw.
"""

from collections.abc import Awaitable, Callable, Sequence
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

from service.domain.outcomes import REPEATED, UNANSWERED, VOID
from service.serving.draft import Draft
from service.state.local_copy import LocalCopy
from service.store.format.records import Chunk

VOIDING_MS = 10_000
"""While Redis takes writes, a decision is voided well within this time, or never."""
_MARKED_AT_ONCE, _CHUNKS_AT_ONCE = 2_000, 256

Mark = Callable[[Draft, Chunk, int], None]
Decisions = Sequence[tuple[bytes, int]]
"""Each as its chunk's token and its number."""


def mark_void(draft: Draft, chunk: Chunk, number: int) -> None:
    if draft.outcome(number) == UNANSWERED:
        draft.change(chunk, number, UNANSWERED, VOID, draft.now)


def mark_repeated(draft: Draft, chunk: Chunk, number: int) -> None:
    """Its first caller may have got a fallback. Now that it has been served, it must count."""
    if (before := draft.outcome(number)) in (UNANSWERED, VOID):
        draft.change(chunk, number, before, REPEATED, draft.now)


class _UncertainCommit(NamedTuple):
    epoch: bytes
    chunks: set[bytes]
    """Their digests. A token is so short that another worker's chunk may have the same."""
    least_number: int
    deadline: int
    """After this time, Redis refuses it."""


class Voiding:
    """What one worker still has to void, or to protect from voiding, in one experiment."""

    def __init__(self, copy: LocalCopy) -> None:
        self.repeated: set[tuple[bytes, int]] = set()
        """Decisions that were served again while Redis took no writes, and are not marked yet."""
        self._copy = copy
        self._uncertain: list[_UncertainCommit] = []

    @property
    def pending(self) -> bool:
        return bool(self._uncertain or self.repeated)

    def add(self, draft: Draft, least_number: int, deadline: int) -> None:
        """The draft's callers got fallbacks, but it may have been stored."""
        if draft.chunks:
            digests = set(map(_digest, draft.chunks))
            self._uncertain.append(_UncertainCommit(draft.epoch, digests, least_number, deadline))

    async def settle(self, commit: Callable[[Decisions, Mark], Awaitable[None]]) -> None:
        """Commit the marks that can be made by now."""
        while self.repeated and self._copy.node.up:
            await commit(some := list(islice(self.repeated, _MARKED_AT_ONCE)), mark_repeated)
            self.repeated.difference_update(some)
        while self._uncertain and self._copy.node.up:
            if (stored := await self._find(self._uncertain[0])) is None:
                return
            if stored:
                await commit(stored, mark_void)
            del self._uncertain[0]

    async def _find(self, commit: _UncertainCommit) -> Decisions | None:
        """Its decisions, if they are in the log. None while it might still arrive."""
        store, keys, number, found = self._copy.store, self._copy.keys, commit.least_number, []
        while part := await store.read_log(keys, commit.epoch, number, _CHUNKS_AT_ONCE):
            if part.now <= commit.deadline:
                return None
            for chunk in part.chunks:
                if matches := _digest(chunk.packed) in commit.chunks:
                    found += [(chunk.token, each) for each in range(chunk.first, chunk.end)]
            # One commit's chunks are consecutive.
            if len(part.chunks) < _CHUNKS_AT_ONCE or (found and not matches):
                break
            number = chunk.end
        return found


def _digest(packed_chunk: bytes) -> bytes:
    return blake2b(packed_chunk, digest_size=16).digest()
