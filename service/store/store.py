"""The operations on Redis, each a typed method."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgpack
from redis import exceptions

from service.domain import limits
from service.domain.errors import LimitExceeded, Unavailable, UnsupportedStore
from service.store import sending
from service.store.connections.channel import Command
from service.store.connections.node import Node
from service.store.connections.topology import Topology
from service.store.format.ids import new_token
from service.store.format.indexes import AnsweredRequest, unit_entries
from service.store.format.item_parts import (
    FIRST_SWEEP,
    USUAL_PART_BYTES,
    NewParts,
    PartId,
    StoredParts,
)
from service.store.format.journal import Content, Entry, Traffic, pack_content
from service.store.format.keys import REGISTRY, REGISTRY_SLOT, Keys, key_of
from service.store.format.records import FORMAT, Chunk, count_in
from service.store.messages import (
    Committed,
    Found,
    LogPart,
    Lookups,
    Position,
    ReadResult,
    Writes,
)
from service.store.sending import Replicated, Script, confirm, send

LARGE_STATE = 256 * 2**10
SMALL_READ, PAGE_READ, WHOLE_READ = 2**16, 2**20, 2**40
"""How many bytes of the journal to read at once. The first is `SMALL` in lua/read.lua."""
_PARTS_AT_ONCE = 4
MOST_ARGUMENTS = 2_000
"""For one command. Some hosts refuse 4,000."""

# Redis's MessagePack library is older than the bin type.
_pack = msgpack.Packer(use_bin_type=False).pack

_COMMIT, _READ, _SNAPSHOT, _REPLACE, _DELETE, _TRIM, _LOG = map(
    Script, ("commit", "read", "snapshot", "replace", "delete", "trim", "log")
)
_ITEMS = Script("items")
_REGISTER = Script("register", prelude=False)

Clock = Callable[[], float]
"""Seconds since 1970."""


class Store:
    """Everything that the service asks of Redis. `call` and `run` are for this package only."""

    def __init__(self, topology: Topology, clock: Clock | None = None) -> None:
        """A test's `clock` replaces both Redis's time and the worker's. Timeouts stay real."""
        self.topology, self._clock = topology, clock
        self.monotonic = clock or time.monotonic

    def clock_offset(self, redis_now: int) -> float:
        """Redis's clock minus `monotonic`, in ms. `redis_now` is the time in a fresh reply."""
        now = self.monotonic() * 1000
        # A test's clock may have jumped while the reply was on its way.
        return (round(now) if self._clock else redis_now) - now

    def is_up(self, slot: int) -> bool:
        return self.topology.node_for(slot).up

    async def primary_of(self, keys: Keys) -> Node:
        """If the one last known has been demoted, its successor is looked for briefly."""
        if self.topology.node_for(keys.slot).demoted:
            with suppress(TimeoutError, Unavailable):
                async with asyncio.timeout(sending.REDIRECT_SECONDS):
                    await self.topology.refresh()
                    await self.topology.node_for(keys.slot).inspect()
        return self.topology.node_for(keys.slot)

    async def read(
        self,
        keys: Keys,
        position: Position,
        wanted: Lookups,
        room: int = WHOLE_READ,
        bulk: bool = False,
    ) -> ReadResult:
        units, events, requests = list(wanted.units), list(wanted.events), list(wanted.requests)
        arguments = (*position, room, sorted(wanted.numbers), units, events)
        (now, meta, *rest), _ = await self.run(_READ, keys, arguments, requests, bulk=bulk)
        stored_format, secret, epoch, _, entry, token, first_kept, _, size, _, parts = meta
        if stored_format and int(stored_format) > FORMAT:
            raise UnsupportedStore(
                f"This experiment is stored in format {int(stored_format)}, and this version of "
                f"manyarms reads up to {FORMAT}. Upgrade manyarms."
            )
        if not epoch:
            return ReadResult(now, secret or b"", b"")
        snapshot, entries, *looked_up = rest
        position, behind = Position(epoch, int(entry), token), not looked_up
        size = int(size) + parts * USUAL_PART_BYTES
        result = ReadResult(now, secret, epoch, snapshot, position, size, entries, behind)
        if behind:
            return result
        stored, pages, latest, counted, answers = looked_up
        result.found = Found(
            sorted((Chunk(*chunk) for chunk in stored), key=lambda chunk: chunk.end),
            dict(pages),
            {unit: found for unit, found in zip(units, latest, strict=True) if found},
            {event for event, known in zip(events, counted, strict=True) if known},
            {
                key: AnsweredRequest.unpack(answer)
                for key, answer in zip(requests, answers, strict=True)
                if answer
            },
            int(first_kept),
        )
        return result

    async def read_snapshot(self, keys: Keys, size: int) -> tuple[bytes, Position] | None:
        """None if it was replaced just then. A script would hold Redis up while it copied it."""
        node = self.topology.node_for(keys.slot)
        place = ("HMGET", keys.meta, "epoch", "snapshot_position", "snapshot_token")
        channel = node.snapshots if size > LARGE_STATE else node.bulk
        try:
            before, snapshot, after = await asyncio.gather(
                channel.send(place), channel.send(("GET", keys.snapshot), size), channel.send(place)
            )
        except sending.REDIRECTED:
            return None
        except exceptions.ResponseError as error:
            raise sending.refusal(node, error) from None
        if before != after or snapshot is None:
            return None
        epoch, entry, token = before
        return snapshot, Position(epoch, int(entry), token)

    async def commit(
        self,
        keys: Keys,
        position: Position,
        version: int,
        times: tuple[int, int],
        content: Content | None,
        writes: Writes,
        durable: bool,
        strict: bool,
    ) -> Committed | None:
        """Writes nothing, and gives None, unless the experiment has this version, Redis's clock is
        between the `times`, and the journal has `position` (as its last entry, if `strict`)."""
        token, chunks = new_token(8), content.chunks if isinstance(content, Traffic) else ()
        arguments = (
            *(*position, strict, version, *times, token, pack_content(content) if content else b""),
            [(count_in(chunk), chunk) for chunk in chunks],
            *(writes.cells, writes.units, writes.events),
            [request.for_commit() for request in writes.requests.values()],
            writes.new_arms is not None and _packed_arms(writes.new_arms),
        )
        reply, replicated = await self.run(
            _COMMIT, keys, arguments, list(writes.requests), durable=durable
        )
        if reply is None:
            return None
        now, first, snapshot_due, missed, entry_time = reply
        entry = Entry(token, entry_time, first, content) if content else None
        return Committed(now, missed, entry, snapshot_due, replicated)

    async def save_snapshot(
        self, keys: Keys, position: Position, snapshot: bytes, parts: NewParts | None = None
    ) -> bool:
        """False if the journal, or another snapshot, has made it useless."""
        stored, _ = await self.run(_SNAPSHOT, keys, (*position, *(parts or ())), blob=snapshot)
        return bool(stored)

    async def stored_parts(self, keys: Keys) -> StoredParts:
        fields = "snapshot_position", "snapshot_token", "swept"
        entry, token, swept = await self.call(keys.slot, ("HMGET", keys.meta, *fields))
        return StoredParts(int(entry or 0), token or b"", int(swept or FIRST_SWEEP))

    async def read_parts(
        self, keys: Keys, epoch: bytes, after: PartId | None, until: PartId
    ) -> tuple[int, list[tuple[PartId, bytes]]] | None:
        """The latest `PartId.swept`, and a few parts. None if the epoch, or `after`, is gone."""
        last = (after.key, after.token) if after else ("", "")
        arguments = epoch, *last, until.key, _PARTS_AT_ONCE
        reply, _ = await self.run(_ITEMS, keys, arguments, bulk=True)
        if reply is None:
            return None
        swept, parts = reply
        return swept, [(PartId.of(key, part), part) for key, part in parts]

    async def replace(
        self,
        keys: Keys,
        expected: tuple[bytes, int],
        secret: bytes,
        start: Position,
        version: int,
        snapshot: bytes,
        arms: Mapping[int, str],
        staged: tuple[Sequence[bytes], Sequence[int]] | None = None,
    ) -> bool:
        """Begin a new epoch, if the experiment has the epoch and version expected.

        For a restore, `staged` has the keys that hold its log, and the figures that describe it.
        """
        more_keys, log = staged or ((), False)
        arguments = (*expected, secret, start.epoch, version, start.token, _packed_arms(arms), log)
        done, replicated = await self.run(
            _REPLACE, keys, arguments, more_keys, snapshot, durable=True
        )
        await confirm(replicated)
        return bool(done)

    async def delete(self, keys: Keys, remembered_ms: int) -> None:
        _, replicated = await self.run(_DELETE, keys, (remembered_ms,), durable=True)
        await confirm(replicated)

    async def read_log(self, keys: Keys, epoch: bytes, number: int, chunks: int) -> LogPart | None:
        """From the chunk that holds this decision, or the first after. None in another epoch."""
        reply, _ = await self.run(_LOG, keys, (epoch, number, chunks), bulk=True)
        if reply is None:
            return None
        now, chunks, pages, *kept = reply
        return LogPart(now, [Chunk(*chunk) for chunk in chunks], dict(pages), *kept)

    async def trim_log(self, keys: Keys, epoch: bytes, oldest: Sequence[Chunk]) -> None:
        """Drop these chunks, with their outcomes and their entries in the indexes."""
        units, last = [entry for chunk in oldest for entry in unit_entries(chunk)], oldest[-1]
        await self.run(_TRIM, keys, (epoch, last.end, last.time + 1, units), bulk=True)

    async def exists(self, name: str) -> bool:
        keys = Keys(key_of(name))
        return bool(await self.call(keys.slot, ("HEXISTS", keys.meta, "epoch")))

    async def arm_names(self, keys: Keys, ids: Sequence[int]) -> dict[int, str]:
        found: list[Any] = []
        for start in range(0, len(ids), MOST_ARGUMENTS):
            command: Command = ("HMGET", keys.arms, *ids[start : start + MOST_ARGUMENTS])
            found += await self.call(keys.slot, command)
        return {i: name and msgpack.unpackb(name) for i, name in zip(ids, found, strict=True)}

    async def register(self, name: str) -> None:
        command = ("EVALSHA", _REGISTER.digest, 1, REGISTRY, name, limits.EXPERIMENTS)
        listed, replicated = await send(
            self.topology, REGISTRY_SLOT, command, _REGISTER, durable=True
        )
        if not listed:
            raise LimitExceeded(f"There are {limits.EXPERIMENTS} experiments already; delete one.")
        await confirm(replicated)

    async def announce(self, name: str) -> None:
        """Tells other workers of a change sooner. They find it anyway, so this may fail."""
        if self.is_up(REGISTRY_SLOT):
            with suppress(Unavailable):
                await self.register(name)

    async def unregister(self, name: str) -> None:
        await self.call(REGISTRY_SLOT, ("ZREM", REGISTRY, name))

    async def registered(self, since: float = 0.0) -> dict[str, float]:
        """The experiments that were defined after a stamp, each with its stamp."""
        command = ("ZRANGEBYSCORE", REGISTRY, f"({since:.0f}", "+inf", "WITHSCORES")
        flat = await self.call(REGISTRY_SLOT, command)
        return {name.decode(): float(at) for name, at in zip(flat[::2], flat[1::2], strict=True)}

    async def call(self, slot: int, command: Command) -> Any:
        return (await send(self.topology, slot, command, bulk=True))[0]

    async def run(
        self,
        script: Script,
        keys: Keys,
        arguments: Sequence[Any],
        more_keys: Sequence[bytes] = (),
        blob: bytes = b"",
        bulk: bool = False,
        durable: bool = False,
    ) -> tuple[Any, Replicated | None]:
        count = len(keys.all) + len(more_keys)
        packed: bytes = _pack(arguments)
        command: Command = ("EVALSHA", script.digest, count, *keys.all, *more_keys, packed, blob)
        if self._clock:
            command = (*command, round(1000 * self._clock()))
        # A small snapshot shares a round with the commits, and so costs no fsync of its own.
        large = (script is _SNAPSHOT and len(packed) > LARGE_STATE) or len(blob) > LARGE_STATE
        return await send(self.topology, keys.slot, command, script, bulk, durable, large)


def _packed_arms(names: Mapping[int, str]) -> list[tuple[int, bytes]]:
    return [(id_, msgpack.packb(name)) for id_, name in names.items()]
