"""Copies an experiment as it was at one moment, while its traffic goes on.

The state is read first. The log is then read a stretch at a time, and whatever the journal shows
to have changed since is undone in the copy.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import numpy as np

from service.domain.errors import ServiceError
from service.state.local_copy import Mirror
from service.state.state import View
from service.store.format.archive import Archive, Write
from service.store.format.journal import CHANGE, Kind, unpack_entry
from service.store.format.keys import Keys, key_of
from service.store.format.records import CELL, EMPTY_CELL, PAGE_CELLS
from service.store.messages import Lookups, Position
from service.store.store import Store

_CHUNKS_AT_ONCE = 256
_SCANNED_AT_ONCE = 5_000
_HOLD_MS = 30_000
_ATTEMPTS = 5


class _Interrupted(ServiceError):
    """What has been read of the experiment no longer fits together."""


class _Since:
    """What has changed since a view, from the journal."""

    def __init__(self, mirror: Mirror, view: View) -> None:
        self._cells: dict[int, dict[int, bytes]] = {}
        """By page and decision, each outcome as it was."""
        self.events: set[bytes] = set()
        self._mirror, self._made, self._position = mirror, view.made, view.position
        self.holds = False
        """The journal is held only once others are seen to write. A write to a Redis whose disk is
        full may end it."""

    async def follow(self) -> None:
        store, keys, (epoch, entry, token) = self._mirror.store, self._mirror.keys, self._position
        reading = await store.read(keys, self._position, Lookups(), bulk=True)
        if reading.snapshot or reading.behind or not reading.epoch:
            raise _Interrupted
        for stored in reading.entries:
            token, _, _, kind, content = unpack_entry(stored)
            entry += 1
            if kind == Kind.IMPORT:
                self.events.update(content[3:])
            elif kind == Kind.TRAFFIC:
                self.events.update(digest for digest, n in content.events if n < self._made)
                self._note(np.frombuffer(content.changes, CHANGE))
        self._position = Position(epoch, entry, token)
        if reading.entries:
            self.holds = True
            await store.hold_journal(keys, entry, _HOLD_MS)

    def page_as_it_was(self, page: int, now: bytes) -> bytes:
        existed = self._made - page * PAGE_CELLS
        if page not in self._cells and existed >= PAGE_CELLS:
            return now
        cells = [now[start : start + CELL.size] for start in range(0, len(now), CELL.size)]
        for number, cell in self._cells.get(page, {}).items():
            cells[number % PAGE_CELLS] = cell
        return b"".join(cells[:existed]) + EMPTY_CELL * (PAGE_CELLS - existed)

    def _note(self, changes: Any) -> None:
        earlier = changes[changes["number"] < self._made]
        for number, flags, total in earlier[["number", "was", "before"]].tolist():
            page = self._cells.setdefault(number // PAGE_CELLS, {})
            page.setdefault(number, CELL.pack(flags, total))


async def save(
    store: Store, name: str, archive: Archive, progress: Callable[[float], None]
) -> int | None:
    """How many decisions its log has; None if there is no such experiment, or no longer."""
    for attempt in range(_ATTEMPTS):
        if attempt:
            await store.hold_journal(Keys(key_of(name)), 0, _HOLD_MS)
        with suppress(_Interrupted), archive.part() as write:
            return await _copy(store, name, write, progress)
    raise ServiceError(
        f"{name!r} was reset, restored, backed up by another or failed over each of the "
        f"{_ATTEMPTS} times that it was read. Run the backup again."
    )


async def _copy(
    store: Store, name: str, write: Write, progress: Callable[[float], None]
) -> int | None:
    mirror = Mirror(store, key_of(name))
    await mirror.read(Lookups())
    if (view := mirror.view) is None or mirror.signer is None:
        return None
    since, number, logged = _Since(mirror, view), 0, 0
    write("experiment", [name, mirror.signer.secret, view.snapshot()])
    while number < view.made:
        stretch = await store.read_log(mirror.keys, view.position.epoch, number, _CHUNKS_AT_ONCE)
        await since.follow()
        if stretch is None:
            raise _Interrupted
        if stretch.first_kept > number and stretch.kept_since:
            write("kept_since", stretch.kept_since)
        if not (chunks := [chunk for chunk in stretch.chunks if chunk.first < view.made]):
            break
        pages = [
            (page, since.page_as_it_was(page, cells))
            for page, cells in stretch.pages.items()
            if page * PAGE_CELLS < view.made
        ]
        write("log", [[(chunk.end, chunk.stored) for chunk in chunks], pages])
        number, logged = chunks[-1].end, logged + chunks[-1].end - chunks[0].first
        progress(number / view.made)
    async for pairs in _scan(mirror, "ZSCAN", mirror.keys.events):
        await since.follow()
        scored = ((digest, float(score)) for digest, score in pairs if digest not in since.events)
        write("events", [pair for pair in scored if not view.made <= pair[1] < np.inf])
    async for pairs in _scan(mirror, "HSCAN", mirror.keys.arms):
        issued = view.experiment.design.next_id
        write("arms", [(int(id_), arm) for id_, arm in pairs if int(id_) < issued])
    await since.follow()
    if since.holds:
        await store.hold_journal(mirror.keys, 0, 0)
    return logged


async def _scan(
    mirror: Mirror, command: str, key: bytes
) -> AsyncIterator[list[tuple[bytes, bytes]]]:
    cursor = None
    while cursor != b"0":
        scan = (command, key, cursor or 0, "COUNT", _SCANNED_AT_ONCE)
        cursor, flat = await mirror.store.call(mirror.keys.slot, scan)
        yield list(zip(flat[::2], flat[1::2], strict=True))
