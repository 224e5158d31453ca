"""Writes a backup's log under temporary keys, so that a restore can go live in one step."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from service.store.connections.channel import Command
from service.store.format import archive
from service.store.format.cells import EMPTY_PAGE, PAGE_CELLS
from service.store.format.ids import merged_secrets
from service.store.format.indexes import unit_entries
from service.store.format.keys import Keys
from service.store.format.records import Chunk
from service.store.messages import Position
from service.store.store import MOST_ARGUMENTS, Store

_EXPIRY_MS = 3_600_000
"""If a restore dies, its keys expire this long after its last write."""


class Staging:
    """One experiment on its way from a backup into Redis."""

    def __init__(self, store: Store, keys: Keys, start: Position, made: int) -> None:
        """`made` is the number of the experiment's next decision."""
        self.decisions = 0
        self._store, self._live, self._start, self._made = store, keys, start, made
        self._keys = Keys(keys.key, b"restoring:%s:" % start.token.hex().encode())
        self._first_kept, self._kept_since, self._chunks = made, 0, 0

    async def load(self, records: Iterable[archive.Record]) -> None:
        keys = self._keys
        if self._made % PAGE_CELLS:
            # New decisions go on filling this page, even if the log was trimmed past it.
            await self._run([("HSET", keys.cells, self._made // PAGE_CELLS, EMPTY_PAGE)])
        for kind, content in records:
            if kind == archive.LOG:
                await self._load_log(*content)
            elif kind == archive.KEPT_SINCE:
                self._kept_since = content
            elif kind == archive.EVENTS:
                await self._run(_adding("ZADD", keys.events, [pair[::-1] for pair in content]))
            else:
                await self._run(_adding("HSET", keys.arms, content))

    async def go_live(self, saved: archive.SavedExperiment, version: int, time: int) -> bool:
        """False if the live experiment changed just then."""
        command = ("HMGET", self._live.meta, "epoch", "version", "secret")
        epoch, old_version, old_secret = await self._store.call(self._live.slot, command)
        # With both secrets, the ids of either experiment are known to be stale, and not made up.
        secret = merged_secrets(saved.secret, old_secret or b"")
        expected = epoch or b"", int(old_version or 0)
        log = self._made, self._first_kept, time, self._kept_since, self._chunks
        return await self._store.replace(
            self._live,
            expected,
            secret,
            self._start,
            version,
            saved.snapshot,
            {},
            (self._keys, log),
        )

    async def discard(self) -> None:
        await self._store.call(self._keys.slot, ("UNLINK", *self._keys.history))

    async def _load_log(self, stored: Sequence[tuple[int, bytes]], pages: Sequence[Any]) -> None:
        keys, chunks = self._keys, [Chunk(*each) for each in stored]
        self._first_kept = min(self._first_kept, chunks[0].first)
        self._chunks += len(chunks)
        self.decisions += chunks[-1].end - chunks[0].first
        units = [(0, entry) for chunk in chunks for entry in unit_entries(chunk)]
        await self._run(
            [("XADD", keys.log, f"{end}-0", "c", chunk) for end, chunk in stored]
            + _adding("HSET", keys.cells, pages)
            + _adding("ZADD", keys.units, units)
        )

    async def _run(self, commands: Iterable[Command]) -> None:
        commands = (*commands, *[("PEXPIRE", key, _EXPIRY_MS) for key in self._keys.history])
        await asyncio.gather(*[self._store.call(self._keys.slot, each) for each in commands])


def _adding(command: str, key: bytes, pairs: Sequence[Sequence[Any]]) -> list[Command]:
    step = MOST_ARGUMENTS // 2
    parts = (pairs[start : start + step] for start in range(0, len(pairs), step))
    return [(command, key, *chain.from_iterable(part)) for part in parts]
