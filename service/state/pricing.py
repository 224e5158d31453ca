"""What a catalogue has learned, beside the counts by arm that every experiment keeps."""

from collections.abc import Sequence

import numpy as np

from policies.core.problem import Floats
from policies.core.totals import COUNT, SQUARES, SUM
from policies.estimators.items.lift import ItemLift
from policies.items.catalogue import Catalogue
from policies.items.demand import DemandFit
from policies.items.prices import log_ratios
from policies.items.table import UNKNOWN, FeatureKinds
from policies.items.visits import PastSales, Sales
from policies.learning.events import Events
from service.state.experiment import Experiment
from service.store.format.changes import ChangeDetails
from service.store.format.items import (
    CheckedItem,
    ItemCodec,
    Terms,
    ids_and_notes,
    past_prices,
    terms_in,
)
from service.store.format.journal import ImportedRows
from service.store.format.snapshots import Snapshot


class PricingState:
    """A catalogue's items, its model of demand, and the sums for its lift."""

    def __init__(self, codec: ItemCodec, context: FeatureKinds, saved: Snapshot | None) -> None:
        """The items of a snapshot are stored apart, so its table starts empty."""
        self._codec = codec
        self.catalogue = Catalogue(
            codec.features.kinds, context, saved.catalogue if saved else None
        )
        self.lift = ItemLift(saved.item_lift if saved else None)
        self.last_part = saved.last_part if saved else None
        """Of the snapshot that this was made from."""
        self._fit: DemandFit | None = None

    def fit(self) -> DemandFit:
        self._fit = self._fit or self.catalogue.fit()
        return self._fit

    def use(self, catalogue: Catalogue) -> None:
        """Go on with the same catalogue, but with another table of items."""
        self.catalogue, self._fit = catalogue, None

    def adopt(self, experiment: Experiment, made: int) -> None:
        """Decisions from this number on are made under that definition."""
        mixing = experiment.mixing
        self.lift.begin(made, int(experiment.ids[mixing.control]), mixing.holdout)

    def terms_of(self, item: CheckedItem) -> Terms:
        """With the cost last sent, if it has none."""
        listed, cost, lowest, highest = terms_in(item)
        return listed, self.catalogue.unit_cost(item.id, cost), lowest, highest

    def record(self, events: Events, details: Sequence[ChangeDetails], entry: int) -> Floats:
        """Learn from events up to this journal entry. Returns their (n, 3) changes to regret."""
        catalogue, items = self.catalogue, [each.item or () for each in details]
        catalogue.table.stamp, self._fit = entry, None
        if len(made := np.flatnonzero(events.created)):
            described = self._codec.arrays([items[index] for index in made.tolist()])
            catalogue.describe(described, events.time[made], events.number[made])
        ids, notes = ids_and_notes(items)
        rows = catalogue.count(ids, events.number, events.counted)
        before, after = events.counted_rewards()
        known = rows != UNKNOWN
        contexts = events.contexts and events.contexts.take(known)
        sales = Sales(rows[known], notes["demand"][known], contexts, before[known], after[known])
        catalogue.model.learn(sales)
        self.lift.add(events, notes["lift"])
        regret: Floats = notes["regret"] * events.counted[:, None]
        return regret

    def add_import(
        self, experiment: Experiment, rows: ImportedRows, now: float, made: int, entry: int
    ) -> None:
        catalogue, items = self.catalogue, self._codec.arrays(rows.items)
        catalogue.table.stamp, self._fit = entry, None
        time, number = np.full(len(items.ids), now), np.full(len(items.ids), made)
        # A change of list price is a change of price too, so all are measured from the last.
        last = dict(zip(items.ids, items.terms.list_price.tolist(), strict=True))
        listed = np.array([last[id_] for id_ in items.ids])
        item_rows = catalogue.describe(items, time, number, past=True)
        past = PastSales(
            rows=item_rows,
            contexts=experiment.context_arrays(rows.contexts),
            log_ratio=log_ratios(past_prices(rows.items), listed),
            visits=rows.totals[:, COUNT],
            units=rows.totals[:, SUM],
            squares=rows.totals[:, SQUARES],
            moved=catalogue.moved(item_rows, listed),
        )
        catalogue.model.add_history(past)
