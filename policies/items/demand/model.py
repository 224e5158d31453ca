"""The state: each item's evidence in its row, and the sums that all items share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Contexts, Floats, Ints
from policies.items.demand import evidence, history
from policies.items.demand.evidence import PRECISION
from policies.items.demand.fit import DemandFit
from policies.items.demand.shared import SharedSums, centered
from policies.items.table import FeatureKinds, ItemTable, Rows
from policies.items.visits import PastSales, Sales


class DemandModel:
    """Learns every item's demand curve from its own sales, its groups' and the shop's.

    What an item tells its groups follows from its row alone. When a row changes, the old message
    is taken out of the shared sums and the new one put in, so no step reads every item.
    """

    def __init__(
        self,
        table: ItemTable,
        context: FeatureKinds,
        shared: Mapping[str, NDArray[Any]] | None = None,
    ) -> None:
        self._table = table
        self._shared = SharedSums(table.kinds, context, shared)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """A copy of the shared sums. Their shapes change as new categories appear."""
        return self._shared.arrays()

    def fit(self) -> DemandFit:
        return DemandFit(self._table, self._shared)

    def set_features(self, rows: Ints, features: Contexts) -> None:
        """For distinct rows, in the order of their arrival. Their evidence moves with them."""
        self._tell_groups(rows, -1)
        self._table.set_features(rows, features)
        self._shared.see_items(self._table.features(rows))
        self._tell_groups(rows, 1)

    def learn(self, sales: Sales) -> None:
        rows, notes, contexts, before, after = sales
        self._note_implied(rows, notes)
        counted = np.isnan(before).astype(np.float64) - np.isnan(after)
        sold = np.fmax(after, 0) - np.fmax(before, 0)
        self._add_levels(rows, sold, counted * notes["relative"])
        ordered = (after > 0).astype(np.float64) - (before > 0)
        self._shared.margins += ordered @ notes["log_margin"].astype(np.float64), ordered.sum()
        # Where sales are rare, a visit that buys nothing says nothing about the curve.
        telling = np.flatnonzero((sold != 0) | (notes["expected"] > 0))
        if not len(telling):
            return
        notes = notes[telling]
        change = evidence.of_sales(notes, after[telling])
        change -= evidence.of_sales(notes, before[telling])
        self._add_evidence(rows[telling], notes, change)
        if contexts is not None:
            self._shared.add_visits(contexts.take(telling), change, notes["context"], sold[telling])

    def add_history(self, past: PastSales) -> None:
        """An item's prices are compared only within one call."""
        notes, found = history.evidence_of(past)
        sold = np.maximum(past.units, 0)
        self._add_levels(past.rows, sold, past.visits * notes["relative"])
        self._add_evidence(past.rows, notes, found)
        if past.contexts is not None:
            self._shared.add_visits(past.contexts, found, notes["context"], sold)

    def _note_implied(self, rows: Ints, notes: Rows) -> None:
        implied = self._table.rows["implied"]
        if len(unset := np.flatnonzero(implied[rows] == 0)):
            rows, first = np.unique(rows[unset], return_index=True)
            self._tell_groups(rows, -1)
            implied[rows] = notes["implied"][unset[first]]
            self._tell_groups(rows, 1)

    def _add_levels(self, rows: Ints, units: Floats, exposure: Floats) -> None:
        np.add.at(self._table.rows["units"], rows, units)
        np.add.at(self._table.rows["exposure"], rows, exposure)
        self._shared.level += units.sum(), exposure.sum()

    def _add_evidence(self, rows: Ints, notes: Rows, change: Floats) -> None:
        rows, item = np.unique(rows, return_inverse=True)
        old = self._table.rows["evidence"][rows]
        new = old + history.summed(item, evidence.from_zero(change, notes["curve"]), len(rows))
        self._table.rows["evidence"][rows] = new
        self._replace(rows, old, new)

    def _tell_groups(self, rows: Ints, sign: int) -> None:
        """Add the messages of these rows to the shared sums, or with -1 take them out."""
        own = self._table.rows["evidence"][rows]
        if (informed := own[:, PRECISION] != 0).any():
            rows, own = rows[informed], own[informed]
            self._replace(rows, *(np.zeros(own.shape), own)[::sign])

    def _replace(self, rows: Ints, old: Floats, new: Floats) -> None:
        implied = centered(self._table.rows["implied"][rows])
        self._shared.replace_items(self._table.features(rows), implied, old, new)
