"""Copies an experiment as it was at one moment, while its traffic goes on.

The state is read first. The log is then read a stretch at a time, and whatever the journal shows
to have changed since is undone in the copy.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np

from service.backup.archive import Write
from service.engine.mirror import Mirror
from service.engine.view import View
from service.errors import ServiceError
from service.store.journal import CHANGE, Kind, unpack_entry
from service.store.keys import key_of
from service.store.messages import Lookups, Position
from service.store.records import CELL, EMPTY_CELL, PAGE_CELLS
from service.store.store import Store

_CHUNKS_AT_ONCE = 256
_SCANNED_AT_ONCE = 5_000
_HOLD_MS = 30_000


class _Since:
    """What has changed since a view, from the journal."""

    def __init__(self, mirror: Mirror, view: View) -> None:
        self._cells: dict[int, dict[int, bytes]] = {}
        """By page and decision, each outcome as it was."""
        self.events: set[bytes] = set()
        self._mirror, self._made, self._position = mirror, view.made, view.position

    async def follow(self) -> None:
        store, keys, (epoch, entry, token) = self._mirror.store, self._mirror.keys, self._position
        reading = await store.read(keys, self._position, Lookups())
        if reading.snapshot or not reading.epoch:
            raise self.interrupted()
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
            await store.hold_journal(keys, entry, _HOLD_MS)

    def page_as_it_was(self, page: int, now: bytes) -> bytes:
        existed = self._made - page * PAGE_CELLS
        if page not in self._cells and existed >= PAGE_CELLS:
            return now
        cells = [now[start : start + CELL.size] for start in range(0, len(now), CELL.size)]
        for number, cell in self._cells.get(page, {}).items():
            cells[number % PAGE_CELLS] = cell
        return b"".join(cells[:existed]) + EMPTY_CELL * (PAGE_CELLS - existed)

    def interrupted(self) -> ServiceError:
        return ServiceError(
            f"{self._mirror.name!r} was reset, deleted, backed up by another or failed over while "
            "it was being read. Run the backup again."
        )

    def _note(self, changes: Any) -> None:
        earlier = changes[changes["number"] < self._made]
        for number, flags, total in earlier[["number", "was", "before"]].tolist():
            page = self._cells.setdefault(number // PAGE_CELLS, {})
            page.setdefault(number, CELL.pack(flags, total))


async def save(
    store: Store, name: str, write: Write, progress: Callable[[float], None]
) -> int | None:
    """How many decisions its log has; None if there is no such experiment."""
    mirror = Mirror(store, key_of(name))
    await store.hold_journal(mirror.keys, 0, _HOLD_MS)
    await mirror.read(Lookups())
    if (view := mirror.view) is None or mirror.signer is None:
        return None
    since, number, logged = _Since(mirror, view), 0, 0
    write("experiment", [name, mirror.signer.secret, view.snapshot()])
    while number < view.made:
        stretch = await store.read_log(mirror.keys, view.position.epoch, number, _CHUNKS_AT_ONCE)
        await since.follow()
        if stretch is None:
            raise since.interrupted()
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
