"""Backs up an experiment while its traffic goes on, and restores one in a single step.

A backup reads the state first, and then the log a part at a time. Whatever the journal shows to
have changed since the state was read is undone in the copy.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

from service.domain.errors import ServiceError
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format import archive
from service.store.format.cells import rewound
from service.store.format.changes import old_cells
from service.store.format.journal import ImportedRows, Traffic, unpack_entry
from service.store.format.keys import Keys, key_of
from service.store.messages import Lookups, Position
from service.store.staging import Staging
from service.store.store import Store

_CHUNKS_AT_ONCE = 256
_HOLD_MS = 30_000
_ATTEMPTS = 5


class _Interrupted(ServiceError):
    """What has been read of the experiment no longer fits together."""


class _LaterChanges:
    """Follows the journal, and notes what has changed since a state."""

    def __init__(self, store: Store, keys: Keys, state: State) -> None:
        self.cells: dict[int, bytes] = {}
        """By decision, each changed outcome as it was."""
        self.events: set[bytes] = set()
        self.holds_journal = False
        """Only once others are seen to write, as a write may stop a Redis whose disk is full."""
        self._store, self._keys, self._made = store, keys, state.made
        self._position = state.position

    async def catch_up(self) -> None:
        read = await self._store.read(self._keys, self._position, Lookups(), bulk=True)
        if read.snapshot or read.behind or not read.epoch:
            raise _Interrupted
        for token, _, _, content in map(unpack_entry, read.entries):
            self._position = self._position._replace(entry=self._position.entry + 1, token=token)
            if isinstance(content, ImportedRows):
                self.events.update(content.events)
            elif isinstance(content, Traffic):
                self.events.update(digest for digest, n in content.events if n < self._made)
                for number, cell in old_cells(content.changes):
                    if number < self._made:
                        self.cells.setdefault(number, cell)
        if read.entries:
            self.holds_journal = True
            await self._store.hold_journal(self._keys, self._position.entry, _HOLD_MS)


async def save(
    store: Store, name: str, file: archive.Archive, progress: Callable[[float], None]
) -> int | None:
    """Returns how many decisions its log has, or None if there is no such experiment."""
    for attempt in range(_ATTEMPTS):
        if attempt:
            await store.hold_journal(Keys(key_of(name)), 0, _HOLD_MS)
        with suppress(_Interrupted), file.part() as write:
            return await _copy(store, name, write, progress)
    raise ServiceError(
        f"{name!r} was reset, restored, backed up by another or failed over each of the "
        f"{_ATTEMPTS} times that it was read. Run the backup again."
    )


async def _copy(
    store: Store, name: str, write: archive.Write, progress: Callable[[float], None]
) -> int | None:
    copy = LocalCopy(store, key_of(name))
    await copy.read(Lookups())
    if (state := copy.state) is None:
        return None
    keys, made, number, logged = copy.keys, state.made, 0, 0
    later = _LaterChanges(store, keys, state)
    write(archive.EXPERIMENT, archive.SavedExperiment(name, copy.signer.secret, state.snapshot()))
    while number < made:
        part = await store.read_log(keys, state.position.epoch, number, _CHUNKS_AT_ONCE)
        await later.catch_up()
        if part is None:
            raise _Interrupted
        if part.first_kept > number and part.kept_since:
            write(archive.KEPT_SINCE, part.kept_since)
        if not (chunks := [chunk for chunk in part.chunks if chunk.first < made]):
            break
        write(archive.LOG, archive.log_record(chunks, rewound(part.pages, made, later.cells)))
        number, logged = chunks[-1].end, logged + chunks[-1].end - chunks[0].first
        progress(number / made)
    async for events in store.scan_events(keys):
        await later.catch_up()
        earlier = [(digest, n) for digest, n in events if not made <= n < math.inf]
        write(archive.EVENTS, [(digest, n) for digest, n in earlier if digest not in later.events])
    next_id = state.experiment.stored.next_id
    async for arms in store.scan_arms(keys):
        write(archive.ARMS, [(id_, arm) for id_, arm in arms if id_ < next_id])
    await later.catch_up()
    if later.holds_journal:
        await store.hold_journal(keys, 0, 0)
    return logged


async def restore(
    store: Store, saved: archive.SavedExperiment, records: Iterable[archive.Record]
) -> int:
    """Returns how many decisions its log has."""
    start = Position.of_new_epoch()
    state = State.from_snapshot(saved.snapshot, start)
    staging = Staging(store, Keys(key_of(saved.name)), start, state.made)
    await store.register(saved.name)
    try:
        await staging.load(records)
        if not await staging.go_live(saved, state.experiment.version, state.time):
            raise ServiceError(
                f"{saved.name!r} changed while it was being restored. Run the restore again."
            )
    finally:
        await staging.discard()
    await store.announce(saved.name)
    return staging.decisions
