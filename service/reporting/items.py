"""A catalogue's items with their recommended prices, a page at a time."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from sortedcontainers import SortedList

from policies.items.table import ItemTable
from service.domain.errors import InvalidRequest, UnknownItem
from service.reporting import schemas
from service.serving.pace import Pace
from service.state.state import State, pricing_of

Order = Literal["id", "decisions"]

_IDS_AT_ONCE, _PRICED_AT_ONCE = 2_000, 100
_SORTED: WeakKeyDictionary[ItemTable, SortedList[str]] = WeakKeyDictionary()
"""Serving needs no order, so ids are sorted only once someone lists them."""


class ItemList:
    """One request's view of the items. Long work goes in steps, so traffic may change them."""

    def __init__(self, state: State, pace: Pace) -> None:
        self._rules, pricing = pricing_of(state)
        state.fold()
        self._experiment, self._catalogue, self._pace = state.experiment, pricing.catalogue, pace
        self._table, self._fit = pricing.catalogue.table, pricing.fit()

    def one(self, id_: str) -> schemas.ItemStats:
        if not (found := self._describe([id_])):
            raise UnknownItem(f"There is no item {id_!r}: it was never sent, or has been idle.")
        return found[0]

    async def page(self, order: Order, search: str, cursor: str, limit: int) -> schemas.ItemPage:
        if order == "id":
            ids = await self._after(cursor, search.casefold(), limit + 1)
        elif cursor:
            raise InvalidRequest("cursor: order=decisions has only one page; use order=id.")
        else:
            ids = await self._most_visited(search.casefold(), limit)
        shown, items = ids[:limit], []
        for start in range(0, len(shown), _PRICED_AT_ONCE):
            async with self._pace.step():
                items += self._describe(shown[start : start + _PRICED_AT_ONCE])
        following = shown[-1] if len(ids) > limit else None
        return {"items": items, "next": following, "total": len(self._table)}

    async def _after(self, cursor: str, search: str, count: int) -> list[str]:
        ordered = await self._sorted_ids()
        found: list[str] = []
        while len(found) < count:
            async with self._pace.step():
                some = list(islice(ordered.irange(cursor, inclusive=(False, True)), _IDS_AT_ONCE))
                found += [id_ for id_ in some if search in id_.casefold()]
            if not some:
                break
            cursor = some[-1]
        return found[:count]

    async def _sorted_ids(self) -> SortedList[str]:
        table = self._table
        if table.new_ids is None or table not in _SORTED:
            table.new_ids, _SORTED[table] = list(table.row_of), SortedList()
        unsorted, ordered = table.new_ids, _SORTED[table]
        while unsorted:
            async with self._pace.step():
                ordered.update(unsorted[-_IDS_AT_ONCE:])
                del unsorted[-_IDS_AT_ONCE:]
        return ordered

    async def _most_visited(self, search: str, count: int) -> list[str]:
        table = self._table
        top: list[tuple[int, str]] = []
        for start in range(0, len(table.ids), _IDS_AT_ONCE):
            async with self._pace.step():
                ids = table.ids[start : start + _IDS_AT_ONCE]
                negated = -table.rows["decisions"][start : start + len(ids)]
                rows = np.flatnonzero(negated <= (top[-1][0] if len(top) == count else 0))
                pairs = zip(
                    negated[rows].tolist(), map(ids.__getitem__, rows.tolist()), strict=True
                )
                top += [(n, id_) for n, id_ in pairs if id_ and search in id_.casefold()]
                top = sorted(top)[:count]
        return [id_ for _, id_ in top]

    def _describe(self, ids: Sequence[str]) -> list[schemas.ItemStats]:
        """Leaves out those that are not in the table."""
        experiment, rules, table = self._experiment, self._rules, self._table
        if not (ids := [id_ for id_ in ids if id_ in table.row_of]):
            return []
        items = self._catalogue.known(ids)
        # The list price can always be kept, even while its arm is paused.
        eligible = experiment.available[rules.rows] | (rules.steps.multipliers == 1)
        visits, prices = self._catalogue.visits(items, None, rules.steps, eligible[None])
        arm, gain, interval = self._fit.recommend(visits)
        listed = items.terms.list_price
        best = np.where(arm < 0, listed, prices[np.arange(len(ids)), arm])
        names = [experiment.arms[row].name for row in rules.rows.tolist()]
        columns = table.rows["decisions"][visits.rows], listed, items.terms.unit_cost, best
        rows = zip(ids, *(each.tolist() for each in (*columns, arm, gain, interval)), strict=True)
        return [
            {
                "id": id_,
                "decisions": decisions,
                "price": price,
                "unit_cost": cost,
                "recommended_price": recommended,
                "recommended_arm": None if recommended == price else names[column],
                "gain": more,
                "interval": bounds,
            }
            for id_, decisions, price, cost, recommended, column, more, bounds in rows
        ]
