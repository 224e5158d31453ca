"""Backs up an experiment while its traffic goes on, and restores one in a single step."""

from collections.abc import Callable
from contextlib import suppress
from typing import IO

from service.domain.errors import ServiceError
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.backups import Interrupted, LogCopier, hold_journal, put_back
from service.store.format import archive
from service.store.format.item_parts import whole_table
from service.store.format.keys import key_of
from service.store.messages import Lookups, Position
from service.store.store import Store

_ATTEMPTS = 5


async def save(
    store: Store, name: str, file: IO[bytes], progress: Callable[[float], None]
) -> int | None:
    """Returns how many decisions its log has, or None if there is no such experiment."""
    for attempt in range(_ATTEMPTS):
        copy = LocalCopy(store, key_of(name))
        if attempt:
            await hold_journal(store, copy.keys, 0)
        with suppress(Interrupted), archive.part(file) as write:
            await copy.read(Lookups())
            if (state := copy.state) is None:
                return None
            state.fold()
            last, parts = (
                whole_table(state.pricing.catalogue.table) if state.pricing else (None, ())
            )
            write(archive.EXPERIMENT, (name, copy.signer.secret, state.snapshot(last)))
            log = LogCopier(store, copy.keys, state.position, state.made)
            decisions = await log.copy(state.experiment.stored.next_id, write, progress)
            for part in parts:
                write(archive.ITEMS, part)
            return decisions
    raise ServiceError(
        f"{name!r} was reset, restored, backed up by another or failed over each of the "
        f"{_ATTEMPTS} times that it was read. Run the backup again."
    )


async def restore(store: Store, saved: archive.SavedExperiment) -> int:
    """Returns how many decisions its log has."""
    state = State.from_snapshot(saved.snapshot, Position())
    await store.register(saved.name)
    decisions = await put_back(store, saved, state.experiment.version, state.made, state.time)
    await store.announce(saved.name)
    return decisions
