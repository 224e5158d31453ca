"""Loads an experiment beside the live one, and then puts it in its place in one step."""

from collections.abc import Iterable

from service.domain.errors import ServiceError
from service.state.state import State
from service.store.format.archive import Record, SavedExperiment
from service.store.format.keys import Keys, key_of
from service.store.messages import Position
from service.store.staging import Staging
from service.store.store import Store


async def restore(store: Store, saved: SavedExperiment, records: Iterable[Record]) -> int:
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
