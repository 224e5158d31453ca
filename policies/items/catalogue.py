"""A shop's items with their latest terms, and the model of their demand."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import MISSING, Bools, Contexts, Floats, Ints
from policies.items.demand import ROW, DemandFit, DemandModel
from policies.items.prices import ItemTerms, PriceSteps, log_ratios
from policies.items.table import UNKNOWN, FeatureKinds, ItemTable
from policies.items.visits import Visits

_COLUMNS = np.dtype(
    [
        ("first", "<i8"),
        ("decisions", "<i8"),
        *((name, "<f8") for name in ItemTerms._fields),
        ("first_price", "<f8"),
        *ROW.descr,
        ("offered", "?"),
    ]
)
"""`first` is the number of the first decision that the row can know of. `offered` is false while
only imports have named the item. `first_price` is its first list price above 0."""
_DAY = 86_400
_FORGOTTEN_AT_ONCE = 10_000


class Items(NamedTuple):
    """n items as requests describe them. If an id repeats, the last is the latest."""

    ids: Sequence[str]
    terms: ItemTerms
    features: Contexts


class Catalogue:
    """Keeps the table of items up to date, and forgets those that are idle."""

    def __init__(
        self,
        kinds: FeatureKinds,
        context: FeatureKinds,
        arrays: Mapping[str, NDArray[Any]] | None = None,
        table: ItemTable | None = None,
    ) -> None:
        """`arrays` and `table` together are all that an earlier catalogue knew."""
        self.table = ItemTable(kinds, _COLUMNS) if table is None else table
        self._context, shared = context, dict(arrays or {})
        self.forgotten = float(shared.pop("forgotten", [0.0])[0])
        """Items that were last seen before this time are no longer in the table."""
        self.model = DemandModel(self.table, context, shared or None)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return self.model.arrays() | {"forgotten": np.array([self.forgotten])}

    def with_table(self, table: ItemTable | None) -> "Catalogue":
        return Catalogue(self.table.kinds, self._context, self.arrays(), table)

    def visits(
        self, items: Items, contexts: Contexts | None, steps: PriceSteps, eligible: Bools
    ) -> tuple[Visits, Floats]:
        """What to ask the model about these items, and each arm's price for them, (n, K).

        Features and costs that are missing are those last described.
        """
        rows, costs = self.table.find(items.ids), items.terms.unit_cost
        costs = np.where(np.isnan(costs), self.table.rows["unit_cost"][rows], costs)
        terms = items.terms._replace(unit_cost=costs)
        prices = steps.prices(terms)
        return Visits(
            rows=rows,
            features=self.table.features(rows, items.features),
            contexts=contexts,
            log_ratios=log_ratios(prices, terms.list_price[:, None]),
            margins=prices - terms.unit_cost[:, None],
            list_margin=terms.list_price - terms.unit_cost,
            eligible=steps.distinct(prices, eligible),
            moved=self.moved(rows, terms.list_price),
        ), prices

    def moved(self, rows: Ints, list_prices: Floats) -> Floats:
        """The log of each list price over its item's first, or 0 if either is missing or 0."""
        first = self.table.rows["first_price"][rows]
        return log_ratios(np.where(list_prices > 0, list_prices, first), first)

    def unit_cost(self, id_: str, sent: float) -> float:
        """The cost that was sent or, if that is NaN, the one last described."""
        if not math.isnan(sent):
            return sent
        return float(self.table.rows["unit_cost"][self.table.row_of.get(id_, UNKNOWN)])

    def known(self, ids: Sequence[str]) -> Items:
        """These items of the table, as they were last described."""
        rows = self.table.find(ids)
        terms = ItemTerms(*(self.table.rows[name][rows] for name in ItemTerms._fields))
        return Items(ids, terms, self.table.features(rows))

    def describe(self, items: Items, time: Floats, number: Ints, past: bool = False) -> Ints:
        """Note the items of decisions with these times and numbers. Returns their rows.

        A description from the `past` does not replace one that a decision has given.
        """
        table, new = self.table, self.table.find(items.ids) == UNKNOWN
        rows = table.add(items.ids)
        # Where a row repeats, the last assignment stands.
        table.rows["first"][rows[new][::-1]] = number[new][::-1]
        prices = items.terms.list_price
        unset = np.flatnonzero((table.rows["first_price"][rows] == 0) & (prices > 0))
        unset = unset if past else unset[::-1]  # An import is measured from its last list price.
        table.rows["first_price"][rows[unset]] = prices[unset]
        table.rows["seen"][rows] = time
        table.rows["offered"][rows] |= not past
        latest = ~table.rows["offered"][rows] | (not past)
        for name, column in items.terms._asdict().items():
            given = latest & ~np.isnan(column) if name == "unit_cost" else latest
            table.rows[name][rows[given]] = column[given]
        self._update_features(rows[latest], items.features.take(latest), new[latest])
        return rows

    def count(self, ids: Sequence[str], number: Ints, counted: Floats) -> Ints:
        """Count decisions for their items. Returns the rows, UNKNOWN for a forgotten decision."""
        rows = self.table.find(ids)
        rows[number < self.table.rows["first"][rows]] = UNKNOWN
        known = rows != UNKNOWN
        np.add.at(self.table.rows["decisions"], rows[known], counted[known].astype(np.int64))
        self.table.touch(rows[known])
        return rows

    def fit(self) -> DemandFit:
        return self.model.fit()

    def may_forget(self, now: float, idle: float, most: int) -> bool:
        return _start_of_day(now) - idle > self.forgotten or len(self.table) > most

    def forget(self, now: float, idle: float, most: int) -> None:
        """Once a day, drop items that have been `idle` so many seconds. Past `most`, the oldest.

        It drops a limited number of idle items, so that it is quick. The next call goes on.
        """
        if not self.may_forget(now, idle, most):
            return
        before = _start_of_day(now) - idle
        seen = self.table.rows["seen"][self.table.used]
        if len(seen) > most:
            before = max(before, _just_after(seen, len(seen) - most + most // 100))
        elif len(seen) > _FORGOTTEN_AT_ONCE:
            before = min(before, _just_after(seen, _FORGOTTEN_AT_ONCE))
        self.forgotten = max(self.forgotten, min(before, now))
        self.drop_forgotten()

    def drop_forgotten(self) -> None:
        used = self.table.used
        if len(idle := used[self.table.rows["seen"][used] < self.forgotten]):
            self.table.remove(idle)

    def _update_features(self, rows: Ints, sent: Contexts, new: Bools) -> None:
        """Each feature takes the last value that was sent for it."""
        distinct, first, place = np.unique(rows, return_index=True, return_inverse=True)
        old, merged = self.table.features(distinct), self.table.features(distinct)
        numbers = self.table.features(rows, sent).numbers
        row, column = np.nonzero(~np.isnan(sent.numbers))
        merged.numbers[place[row], column] = numbers[row, column]
        row, column = np.nonzero(sent.categories != MISSING)
        merged.categories[place[row], column] = sent.categories[row, column]
        changed = ((merged.numbers != old.numbers) & ~np.isnan(merged.numbers)).any(axis=1)
        changed |= (merged.categories != old.categories).any(axis=1)
        changed[place[new]] = True
        # In order of arrival, which unlike that of the rows is the same for all workers.
        if len(moved := place[np.sort(first[changed])]):
            self.model.set_features(distinct[moved], merged.take(moved))


def _start_of_day(time: float) -> float:
    return time // _DAY * _DAY


def _just_after(times: Floats, oldest: int) -> float:
    """The earliest time that is later than so many of the oldest."""
    return math.nextafter(float(np.partition(times, oldest - 1)[oldest - 1]), math.inf)
