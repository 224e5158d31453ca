"""Keeps a worker's view of one experiment in step with Redis."""

import math
import os
from collections.abc import Sequence

from service.domain.errors import Unavailable
from service.state.state import View
from service.store.connections.channel import unreachable
from service.store.format.ids import Signer, new_token
from service.store.format.journal import unpack_entry
from service.store.format.keys import Keys
from service.store.messages import Committed, Facts, Lookups, Position, Reading
from service.store.store import LARGE_STATE, PAGE_READ, SMALL_READ, WHOLE_READ, Store

Head = tuple[bytes, int, int, bytes, bool, int, int, bytes]
"""The fields of a `Commit` before its body."""

_CLOCK_SLACK_MS = 1000
_STALE_SECONDS = 0.25
_MOST_LOADS, _PAGES_A_TURN = 10, 64


class Mirror:
    def __init__(self, store: Store, key: bytes) -> None:
        self.store, self.keys = store, Keys(key)
        self.name = ""
        self.view: View | None = None
        """None if the experiment does not exist, or has not been read yet."""
        self.lost: View | None = None
        """The last view, if the experiment has vanished from Redis without being deleted."""
        self.signer: Signer | None = None
        self.history = b""
        """Changes whenever the view is replaced, as what was known of the log may then be wrong."""
        self.clock_offset = 0.0
        self.synced = -math.inf
        """When it was last up to date, on the monotonic clock."""
        self.loading = False
        """Whether it is too far behind to catch up among the commits, and does so apart."""

    @property
    def stale(self) -> bool:
        """If not, it can have missed only a moment's traffic."""
        return self.store.monotonic() - self.synced > _STALE_SECONDS

    @property
    def awaited(self) -> bool:
        """Whether requests wait for it, so that it is loaded before others."""
        return False

    @property
    def now(self) -> int:
        """Redis's clock, in ms. The worker's own wall clock is never used."""
        return int(self.store.monotonic() * 1000 + self.clock_offset)

    async def read(self, wanted: Lookups) -> Facts:
        room = SMALL_READ if self.stale or self.view is None else WHOLE_READ
        for _ in range(_MOST_LOADS):
            reading = await self.store.read(self.keys, self._position, wanted, room)
            self._take_in(reading)
            if not reading.behind:
                return reading.facts
            room = WHOLE_READ if await self._load(reading.snapshot_bytes) else SMALL_READ
        raise Unavailable("The experiment changes faster than it can be read; try again.")

    @property
    def _position(self) -> Position:
        return self.view.position if self.view else Position()

    async def _load(self, size: int) -> bool:
        """Catch up on the bulk channel. False if that needs another turn."""
        node, self.loading = self.store.topology.node_for(self.keys.slot), True
        try:
            lock = node.large_load_lock if size > LARGE_STATE else node.load_lock
            async with lock.hold(lambda: (not self.awaited, size)):
                # Else each that waits would time out in turn.
                if failure := self.store.topology.node_for(self.keys.slot).urgent.failure:
                    raise unreachable(failure)
                return await self._read_pages()
        finally:
            self.loading = False

    async def _read_pages(self) -> bool:
        store, keys, fetched = self.store, self.keys, False
        for _ in range(_PAGES_A_TURN):
            reading = await store.read(keys, self._position, Lookups(), PAGE_READ, bulk=True)
            self._take_in(reading)
            if not reading.behind or (fetched and reading.needs_snapshot):
                break
            if reading.needs_snapshot:
                found, fetched = await store.read_snapshot(keys, reading.snapshot_bytes), True
                if found:
                    self._start_from(*found)
        return not reading.behind

    def _take_in(self, reading: Reading) -> None:
        if reading.secret and (self.signer is None or self.signer.secret != reading.secret):
            self.signer = Signer(self.keys.key, reading.secret)
        self.lost = None if reading.secret else self.view or self.lost
        self._set_clock(reading.now)
        if reading.behind:
            self.synced = -math.inf
        if not reading.epoch:
            self.view = None
        elif reading.snapshot:
            self._start_from(reading.snapshot, reading.snapshot_position)
        self._append(reading.entries)

    def _start_from(self, snapshot: bytes, position: Position) -> None:
        self.view = View.from_snapshot(snapshot, position)
        self.name, self.history = self.view.experiment.name, os.urandom(8)

    def head_of(self, view: View, within_ms: int, strict: bool = False) -> Head:
        """For a commit that follows from this view, and may land only in the next moments."""
        epoch, entry, token = view.position
        now, version = self.now, view.experiment.version
        return (
            epoch,
            version,
            entry,
            token,
            strict,
            now - _CLOCK_SLACK_MS,
            now + within_ms,
            new_token(8),
        )

    def caught_up(self, committed: Committed) -> None:
        self._set_clock(committed.now)
        if committed.missed:
            self._append(committed.missed)

    def _append(self, entries: Sequence[bytes]) -> None:
        for stored in entries:
            assert self.view is not None
            self.view.append(unpack_entry(stored))

    def _set_clock(self, now: int) -> None:
        self.synced = self.store.monotonic()
        self.clock_offset = now - self.synced * 1000
