"""Copies an experiment's log and indexes to a backup while traffic goes on, and back again."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from service.domain.errors import ServiceError
from service.store.connections.channel import Command
from service.store.format import archive
from service.store.format.cells import EMPTY_PAGE, PAGE_CELLS, rewound
from service.store.format.changes import old_cells
from service.store.format.ids import merged_secrets
from service.store.format.indexes import unit_entries
from service.store.format.journal import ImportedRows, Traffic, unpack_entry
from service.store.format.keys import Keys, key_of
from service.store.format.records import Chunk
from service.store.messages import Lookups, Position
from service.store.sending import Script, Unwritable
from service.store.store import MOST_ARGUMENTS, Store

_CHUNKS_AT_ONCE, _SCANNED_AT_ONCE = 256, 5_000
_HOLD, _HOLD_MS = Script("hold"), 30_000
_EXPIRY_MS = 3_600_000
"""If a restore dies, its keys expire this long after its last write."""


class Interrupted(ServiceError):
    """What has been read of the experiment no longer fits together."""


async def hold_journal(store: Store, keys: Keys, entry: int, ms: int = _HOLD_MS) -> None:
    # While Redis takes no writes, nothing trims the journal either.
    with suppress(Unwritable):
        await store.run(_HOLD, keys, (entry, ms), bulk=True)


class LogCopier:
    """Reads the log and indexes as they were at `position`, when `made` decisions had been made.

    It reads a part at a time, and undoes in the copy whatever the journal shows to have changed.
    """

    def __init__(self, store: Store, keys: Keys, position: Position, made: int) -> None:
        self._store, self._keys, self._position, self._made = store, keys, position, made
        self._old_cells: dict[int, bytes] = {}
        self._later_events: set[bytes] = set()

    async def copy(
        self, next_arm_id: int, write: archive.Write, progress: Callable[[float], None]
    ) -> int:
        """Returns how many decisions the log has."""
        keys, start, made, number, logged = self._keys, self._position, self._made, 0, 0
        while number < made:
            part = await self._store.read_log(keys, start.epoch, number, _CHUNKS_AT_ONCE)
            await self._follow_journal()
            if part is None:
                raise Interrupted
            if part.first_kept > number and part.kept_since:
                write(archive.KEPT_SINCE, part.kept_since)
            if not (chunks := [chunk for chunk in part.chunks if chunk.first < made]):
                break
            stored = [(chunk.end, chunk.stored) for chunk in chunks]
            write(archive.LOG, (stored, rewound(part.pages, made, self._old_cells)))
            number, logged = chunks[-1].end, logged + chunks[-1].end - chunks[0].first
            progress(number / made)
        async for pairs in self._scan("ZSCAN", keys.events):
            await self._follow_journal()
            events = [(digest, float(n)) for digest, n in pairs if digest not in self._later_events]
            write(archive.EVENTS, [(digest, n) for digest, n in events if not made <= n < math.inf])
        async for pairs in self._scan("HSCAN", keys.arms):
            write(archive.ARMS, [(int(id_), arm) for id_, arm in pairs if int(id_) < next_arm_id])
        await self._follow_journal()
        if self._position != start:
            await hold_journal(self._store, keys, 0, 0)
        return logged

    async def _follow_journal(self) -> None:
        read = await self._store.read(self._keys, self._position, Lookups(), bulk=True)
        if read.snapshot or read.behind or not read.epoch:
            raise Interrupted
        for token, _, _, content in map(unpack_entry, read.entries):
            self._position = self._position._replace(entry=self._position.entry + 1, token=token)
            if isinstance(content, ImportedRows):
                self._later_events.update(content.events)
            elif isinstance(content, Traffic):
                self._later_events.update(digest for digest, n in content.events if n < self._made)
                for number, cell in old_cells(content.changes):
                    if number < self._made:
                        self._old_cells.setdefault(number, cell)
        # Only once others are seen to write, as a write may stop a Redis whose disk is full.
        if read.entries:
            await hold_journal(self._store, self._keys, self._position.entry)

    async def _scan(self, command: str, key: bytes) -> AsyncIterator[Iterable[tuple[bytes, bytes]]]:
        cursor = None
        while cursor != b"0":
            scan = (command, key, cursor or 0, "COUNT", _SCANNED_AT_ONCE)
            cursor, flat = await self._store.call(self._keys.slot, scan)
            yield zip(flat[::2], flat[1::2], strict=True)


async def put_back(
    store: Store, saved: archive.SavedExperiment, version: int, made: int, time: int
) -> int:
    """Fills temporary keys, and then goes live in one step. Returns the log's decisions."""
    start, live = Position.of_new_epoch(), Keys(key_of(saved.name))
    keys = Keys(live.key, b"restoring:%s:" % start.token.hex().encode())
    first_kept, kept_since, chunk_count, decisions = made, 0, 0, 0

    async def run(*commands: Command) -> None:
        commands += tuple(("PEXPIRE", key, _EXPIRY_MS) for key in keys.history)
        await asyncio.gather(*[store.call(keys.slot, each) for each in commands])

    try:
        if made % PAGE_CELLS:
            # New decisions go on filling this page, even if the log was trimmed past it.
            await run(("HSET", keys.cells, made // PAGE_CELLS, EMPTY_PAGE))
        for kind, content in saved.records:
            if kind == archive.LOG:
                stored, pages = content
                chunks = [Chunk(*each) for each in stored]
                first_kept = min(first_kept, chunks[0].first)
                chunk_count += len(chunks)
                decisions += chunks[-1].end - chunks[0].first
                units = [(0, entry) for chunk in chunks for entry in unit_entries(chunk)]
                await run(
                    *[("XADD", keys.log, f"{end}-0", "c", chunk) for end, chunk in stored],
                    *_adding("HSET", keys.cells, pages),
                    *_adding("ZADD", keys.units, units),
                )
            elif kind == archive.ITEMS:
                key, part = content
                await run(("XADD", keys.items, key, "p", part))
            elif kind == archive.KEPT_SINCE:
                kept_since = content
            elif kind == archive.EVENTS:
                await run(*_adding("ZADD", keys.events, [(n, digest) for digest, n in content]))
            else:
                await run(*_adding("HSET", keys.arms, content))
        command = ("HMGET", live.meta, "epoch", "version", "secret")
        epoch, old_version, old_secret = await store.call(live.slot, command)
        # With both secrets, the ids of either experiment are known to be stale, and not made up.
        secret = merged_secrets(saved.secret, old_secret or b"")
        expected = epoch or b"", int(old_version or 0)
        log = keys.history, (made, first_kept, time, kept_since, chunk_count)
        if not await store.replace(live, expected, secret, start, version, saved.snapshot, {}, log):
            raise ServiceError(
                f"{saved.name!r} changed while it was being restored. Run the restore again."
            )
    finally:
        await store.call(keys.slot, ("UNLINK", *keys.history))
    return decisions


def _adding(command: str, key: bytes, pairs: Sequence[Sequence[Any]]) -> list[Command]:
    step = MOST_ARGUMENTS // 2
    parts = (pairs[start : start + step] for start in range(0, len(pairs), step))
    return [(command, key, *chain.from_iterable(part)) for part in parts]
