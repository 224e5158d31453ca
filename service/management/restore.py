"""Loads an experiment beside the live one, and then puts it in its place in one step."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from service.domain.errors import ServiceError
from service.state.state import View
from service.store.connections.channel import Command
from service.store.format.archive import Record
from service.store.format.digests import unit_members
from service.store.format.ids import SECRET_BYTES
from service.store.format.keys import Keys, key_of
from service.store.format.records import EMPTY_CELL, PAGE_CELLS, Chunk
from service.store.messages import Position, Staged
from service.store.store import ARGUMENTS, Store

_STAGED_MS = 3_600_000
"""What a restore that died has staged goes by itself, this long after its last write."""
_MOST_SECRETS = 4


def by_experiment(records: Iterable[Record]) -> Iterator[tuple[Any, Iterator[Record]]]:
    """Each experiment's own record, with those that follow it."""
    started = 0

    def experiment(record: Record) -> int:
        nonlocal started
        started += record[0] == "experiment"
        return started

    for _, group in groupby(records, experiment):
        yield next(group)[1], group  # noqa: B031


async def exists(store: Store, name: str) -> bool:
    keys = Keys(key_of(name))
    return bool(await store.call(keys.slot, ("HEXISTS", keys.meta, "epoch")))


async def restore(store: Store, head: Sequence[Any], records: Iterable[Record]) -> int:
    """How many decisions its log has."""
    name, secret, snapshot = head
    start = Position(os.urandom(4), 1, os.urandom(8))
    view = View.from_snapshot(snapshot, start)
    keys, stage = (
        Keys(key_of(name)),
        Keys(key_of(name), b"restoring:%s:" % start.token.hex().encode()),
    )
    await store.register(name)
    try:
        staged, logged = await _stage(store, stage, view, records)
        epoch, version, old_secret = await store.call(
            keys.slot, ("HMGET", keys.meta, "epoch", "version", "secret")
        )
        expected = epoch or b"", int(version or 0)
        secrets, new_version = _secrets(secret + (old_secret or b"")), view.experiment.version
        if not await store.replace(
            keys, expected, secrets, start, new_version, (), snapshot, staged
        ):
            raise ServiceError(
                f"{name!r} changed while it was being restored. Run the restore again."
            )
    finally:
        await store.call(keys.slot, ("UNLINK", *stage.history))
    await store.announce(name)
    return logged


async def _stage(
    store: Store, keys: Keys, view: View, records: Iterable[Record]
) -> tuple[Staged, int]:
    async def run(commands: Iterable[Command]) -> None:
        lasting = [("PEXPIRE", key, _STAGED_MS) for key in keys.history]
        await asyncio.gather(*[store.call(keys.slot, each) for each in (*commands, *lasting)])

    first_kept, kept_since, count, logged = view.made, 0, 0, 0
    if view.made % PAGE_CELLS:
        # The next decisions go on filling this page, though the log may have been trimmed past it.
        await run([("HSET", keys.cells, view.made // PAGE_CELLS, EMPTY_CELL * PAGE_CELLS)])
    for kind, content in records:
        if kind == "log":
            chunks = [Chunk(*chunk) for chunk in content[0]]
            first_kept, count = min(first_kept, chunks[0].first), count + len(chunks)
            logged += chunks[-1].end - chunks[0].first
            members = [member for chunk in chunks for member in unit_members(chunk)]
            await run(
                [("XADD", keys.log, f"{end}-0", "c", stored) for end, stored in content[0]]
                + _adding("HSET", keys.cells, content[1])
                + _adding("ZADD", keys.units, [(0, member) for member in members])
            )
        elif kind == "kept_since":
            kept_since = content
        elif kind == "events":
            await run(_adding("ZADD", keys.events, [(score, digest) for digest, score in content]))
        else:
            await run(_adding("HSET", keys.arms, content))
    return Staged(keys, view.made, first_kept, view.time, kept_since, count), logged


def _adding(command: str, key: bytes, pairs: Sequence[Sequence[Any]]) -> list[Command]:
    step = ARGUMENTS // 2
    parts = (pairs[start : start + step] for start in range(0, len(pairs), step))
    return [(command, key, *chain.from_iterable(part)) for part in parts]


def _secrets(joined: bytes) -> bytes:
    """Those of the backup and of what it replaces, so that the ids of either are known as stale."""
    each = (joined[start : start + SECRET_BYTES] for start in range(0, len(joined), SECRET_BYTES))
    return b"".join(list(dict.fromkeys(each))[:_MOST_SECRETS])
