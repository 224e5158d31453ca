"""Keeps a worker's copy of one experiment's state in step with Redis."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from service.domain.errors import Unavailable
from service.domain.stored_definition import StoredDefinition
from service.state.experiment import Experiment
from service.state.item_loader import ItemLoader
from service.state.state import State
from service.store.connections.channel import unreachable
from service.store.connections.node import Node
from service.store.format.ids import SECRET_BYTES, Signer
from service.store.format.item_parts import next_parts
from service.store.format.journal import unpack_entry
from service.store.format.keys import Keys
from service.store.messages import Found, Lookups, Position, ReadResult
from service.store.store import LARGE_STATE, PAGE_READ, SMALL_READ, WHOLE_READ, Store

log = logging.getLogger(__name__)

_STALE_SECONDS = 0.25
_MOST_LOADS, _PAGES_A_LOAD = 10, 64


class LocalCopy:
    """An experiment's `State`, and the reads that bring it up to date. One task at a time reads.

    A copy that is far behind loads on connections of its own, so that it delays no commits. Loads
    take turns: those that are `awaited` by requests go first. `while_loading` surrounds each.
    """

    def __init__(
        self,
        store: Store,
        key: bytes,
        awaited: Callable[[], bool] = lambda: False,
        while_loading: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.store, self.keys = store, Keys(key)
        self.name = ""
        self.state: State | None = None
        """None if the experiment does not exist, or has not been read yet."""
        self.lost: State | None = None
        """The last state, if the experiment has vanished from Redis without being deleted."""
        self.signer = Signer(key, b"")
        self.load_id = object()
        """Replaced when the state is loaded afresh: what was known of the log may then be wrong."""
        self.clock_offset = 0.0
        """Add this to the monotonic clock, in ms, to get Redis's time."""
        self.synced = -math.inf
        """When it was last up to date, on the monotonic clock."""
        self.loading = False
        self._items = ItemLoader(store, self.keys)
        self._awaited, self._while_loading = awaited, while_loading

    @property
    def node(self) -> Node:
        return self.store.topology.node_for(self.keys.slot)

    @property
    def stale(self) -> bool:
        """Whether it was last up to date long enough ago to have missed much traffic."""
        return self.store.monotonic() - self.synced > _STALE_SECONDS

    @property
    def now(self) -> int:
        """Redis's clock, in ms. The worker's own wall clock is never used."""
        return int(self.store.monotonic() * 1000 + self.clock_offset)

    async def read(self, wanted: Lookups) -> Found:
        room = SMALL_READ if self.stale or self.state is None else WHOLE_READ
        for _ in range(_MOST_LOADS):
            result = await self._read(wanted, room)
            if not result.behind:
                return result.found
            room = WHOLE_READ if await self._load(result.snapshot_bytes) else SMALL_READ
        raise Unavailable("The experiment changes faster than it can be read; try again.")

    def catch_up(self, redis_now: int, entries: Sequence[bytes]) -> None:
        """Take in the time and the journal entries that a reply has brought."""
        self.synced = self.store.monotonic()
        self.clock_offset = self.store.clock_offset(redis_now)
        for stored in entries:
            assert self.state is not None
            self.state.append(unpack_entry(stored))

    async def begin_epoch(self, replaced: State | None, new: Experiment) -> bool:
        """Create or reset the experiment. False if it is no longer `replaced`, and so unchanged."""
        store, start = self.store, Position.of_new_epoch()
        expected = replaced.epoch_and_version if replaced else (b"", 0)
        secret = self.signer.secret or os.urandom(SECRET_BYTES)
        snapshot, arms = State(new, start).snapshot(), new.stored.names_from(0)
        # It is listed before, so that none exists unlisted, and after, so that others read it.
        if replaced is None:
            await store.register(new.name)
        begun = await store.replace(self.keys, expected, secret, start, new.version, snapshot, arms)
        await store.announce(new.name)
        return begun

    async def save_snapshot(self) -> None:
        """Unlike the reads, this may run beside another task."""
        if (state := self.state) is None:
            return
        if state.pricing is None:
            await self.store.save_snapshot(self.keys, state.position, state.snapshot())
            return
        stored = await self.store.stored_parts(self.keys)
        state.fold()
        table, position = state.pricing.catalogue.table, state.position
        if position.entry <= stored.entry:
            return
        parts, last = next_parts(table, stored, position.entry)
        saved = await self.store.save_snapshot(self.keys, position, state.snapshot(last), parts)
        if saved and state is self.state and table is state.pricing.catalogue.table:
            self._items.note(table, last, position)

    async def recreate(self, lost: Experiment) -> None:
        """Redis has lost the experiment, as by a flush. Callers need answers, so it restarts."""
        new = Experiment(StoredDefinition.first(lost.name, lost.definition))
        if await self.begin_epoch(None, new):
            log.error(
                "Redis lost an experiment without its being deleted. It starts again with nothing "
                "learned; restore a backup to get that back.",
                extra={"experiment": lost.name},
            )

    async def _read(self, wanted: Lookups, room: int, bulk: bool = False) -> ReadResult:
        position = self.state.position if self.state else Position()
        result = await self.store.read(self.keys, position, wanted, room, bulk=bulk)
        if result.secret and result.secret != self.signer.secret:
            self.signer = Signer(self.keys.key, result.secret)
        self.lost = None if result.secret else self.state or self.lost
        if not result.epoch:
            self.state = None
        elif result.snapshot:
            self._start_from(State.from_snapshot(result.snapshot, result.snapshot_position))
        self.catch_up(result.now, result.entries)
        if result.behind:
            self.synced = -math.inf
        return result

    async def _load(self, size: int) -> bool:
        """False if it is still behind, and must wait for another turn."""
        lock = self.node.large_load_lock if size > LARGE_STATE else self.node.load_lock
        self.loading = True
        try:
            with self._while_loading():
                async with lock.hold(lambda: (not self._awaited(), size)):
                    # Otherwise each load in the line would wait for its own timeout.
                    if failure := self.node.urgent.failure:
                        raise unreachable(failure)
                    return await self._read_pages()
        finally:
            self.loading = False

    async def _read_pages(self) -> bool:
        fetched = False
        for _ in range(_PAGES_A_LOAD):
            result = await self._read(Lookups(), PAGE_READ, bulk=True)
            if not result.behind or (fetched and result.snapshot is None):
                break
            if result.snapshot is None:
                fetched = True
                if found := await self.store.read_snapshot(self.keys, result.snapshot_bytes):
                    await self._start_with_items(State.from_snapshot(*found))
        return not result.behind

    async def _start_with_items(self, new: State) -> None:
        if new.pricing and (last := new.pricing.last_part):
            if self.state:
                self.state.give_up_items()
            catalogue = await self._items.load(new.pricing.catalogue, last, new.position)
            if catalogue is None:
                return
            new.pricing.use(catalogue)
        self._start_from(new)

    def _start_from(self, state: State) -> None:
        self.state, self.name, self.load_id = state, state.experiment.name, object()
        if not (state.pricing and state.pricing.last_part):
            self._items.note(None, None, state.position)
