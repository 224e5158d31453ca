"""Reads a catalogue's table of items from Redis, and after the first time only what has changed."""

import numpy as np

from policies.items.catalogue import Catalogue
from policies.items.table import ItemTable
from service.store.format.item_parts import PartId, read_part
from service.store.format.keys import Keys
from service.store.messages import Position
from service.store.store import Store

_UNSTORED = -1
"""The stamp of a row that this worker changed, until a stored part has replaced it."""


class ItemLoader:
    """Remembers one worker's table, and the last stored part that the table is known to include.

    Between loads the table belongs to a `State`, which changes it further.
    """

    def __init__(self, store: Store, keys: Keys) -> None:
        self._store, self._keys = store, keys
        self._table: ItemTable | None = None
        self._last: PartId | None = None
        self._position = Position()
        """The table's rows with later stamps than this entry are not from stored parts."""
        self._whole_from = 0
        """Parts were dropped before they could be read, so it is whole only from this `swept`."""

    def note(self, table: ItemTable | None, last: PartId | None, position: Position) -> None:
        """The table includes the snapshot at this position, whose last part is given."""
        self._table, self._last, self._position, self._whole_from = table, last, position, 0

    async def load(self, empty: Catalogue, last: PartId, position: Position) -> Catalogue | None:
        """A snapshot's catalogue with its items. None if a later snapshot is needed."""
        if self._table is not None and self._position.epoch == position.epoch:
            table = self._table
            table.changed[table.changed > self._position.entry] = _UNSTORED
            if await self._read(table, last, position):
                catalogue = empty.with_table(table)
                catalogue.drop_forgotten()
                # Any others were changed by commits that a failover has lost.
                if not np.any(table.changed == _UNSTORED):
                    return self._if_whole(catalogue, last)
        self.note(empty.table, None, position)
        if not await self._read(empty.table, last, position):
            self.note(None, None, position)
            return None
        empty.drop_forgotten()
        return self._if_whole(empty, last)

    def _if_whole(self, catalogue: Catalogue, last: PartId) -> Catalogue | None:
        return catalogue if last.swept >= self._whole_from else None

    async def _read(self, table: ItemTable, last: PartId, position: Position) -> bool:
        """Up to the last part. False if that, or the one to go on from, is gone."""
        self._position = position
        while self._last != last:
            found = await self._store.read_parts(self._keys, position.epoch, self._last, last)
            swept, parts = found or (0, [])
            if not parts:
                return False
            if self._last is None:
                self._whole_from = swept
            for self._last, part in parts:
                read_part(table, part)
        return True
