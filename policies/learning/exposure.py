"""How much an observation counts for, given the slot of a slate that it was made in.

A slot's exposure is the factor by which it multiplies rewards. The estimate starts at 1 and keeps
changing, so earlier observations, served or imported, are weighted again by the latest one.
"""

from collections.abc import Mapping

import numpy as np

from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Observations, Problem
from policies.core.totals import EXPOSURE
from policies.learning.events import Events
from policies.learning.learner import with_arms
from policies.learning.slots import SlotEffects, SlotSums, by_slot


class Exposure:
    """An experiment's slot effects, fitted when needed to its served slates and its imports."""

    def __init__(self, arms: int) -> None:
        # They are kept apart, since an arm need not earn today what it did in an import.
        self.served, self.imported = SlotSums(arms), SlotSums(arms, since=0)
        self._imported_totals = np.zeros((arms, 4))
        """As they are in the experiment's totals: as if all were from the top slot."""
        self._by_group: Floats | None = None

    @property
    def has_slates(self) -> bool:
        return self.served.since < np.inf

    @property
    def by_group(self) -> Floats:
        """The best guess at the exposure of each group of slots."""
        if self._by_group is None:
            self._by_group = _fitted([self.served.table, self.imported.table]).exposures
        return self._by_group

    def by_slot(self, slots: int) -> Floats:
        return by_slot(self.by_group, slots)

    def known_effects(self, slots: int) -> list[float | None] | None:
        """`by_slot` for a report, with imported slots too. None where the data leave it open."""
        if (slots := max(slots, self.imported.longest)) < 2:
            return None
        effects = _fitted([self.served.table, self.imported.table])
        if effects.information is None:
            return [1.0] * slots
        # A stratum that holds several contexts may leave as much bias as the strata took away.
        sources = self.served, self.imported
        coarse = _fitted([x.table if x.has_room else x.table.sum(2)[:, :, None] for x in sources])
        known = effects.known(bias=np.abs(np.log(coarse.fitted / effects.fitted)))
        listed = by_slot(np.append(known, np.nan), slots).tolist()
        return [None if np.isnan(each) else each for each in listed]

    def observe(self, events: Events) -> None:
        """Look for the first slate, and from then on for the centres of strata."""
        served = self.served
        if not self.has_slates:
            if not events.position.any():
                return
            served.since = float((events.number - events.position)[events.position > 0].min())
        if events.contexts is not None and served.has_room:
            served.observe(events.contexts.take(events.created & (events.number >= served.since)))

    def add_served(self, seen: Observations, position: Ints, origin: Floats, number: Ints) -> None:
        self.served.add(seen, position, origin, number)
        self._by_group = None

    def add_imported(
        self, seen: Observations, totals: Floats, position: Ints, origin: float
    ) -> None:
        if seen.contexts is not None and self.imported.has_room:
            self.imported.observe(seen.contexts)
        self.imported.add(seen, position, origin)
        np.add.at(self._imported_totals, seen.arm, totals)
        self._by_group = None

    @property
    def imported_totals(self) -> Floats:
        """(K, 4): the part of the totals that was imported, with its latest exposure."""
        return self.with_imports_discounted(self._imported_totals)

    def with_imports_discounted(self, totals: Floats) -> Floats:
        """These (K, 4) totals, which hold all imports, less the exposure that those lacked."""
        if self.imported.longest > 1:
            totals = totals.copy()
            totals[:, EXPOSURE] -= self.imported.exposure_lacked(self.by_group)
        return totals

    def correction(self, totals: Floats) -> Floats:
        """(K,) factors that bring each arm's exposure in these (L, K, 4) totals up to date.

        A served decision is weighted by what its slot's exposure was thought to be at the time.
        Which decisions were off is not known, so all of an arm's decisions share the correction.
        """
        summed = totals.sum(axis=0)
        count, _, _, stored = self.with_imports_discounted(summed).T
        missing = count - self.served.exposure_lacked(self.by_group) - summed[:, EXPOSURE]
        factors: Floats = 1 + missing / np.where(stored > NO_WEIGHT, stored, np.inf)
        return factors

    def redefine(self, old: Problem, new: Problem, rows: Ints, made: int) -> None:
        self._imported_totals, self._by_group = (
            with_arms(self._imported_totals[None], rows)[0],
            None,
        )
        for sums in (self.served, self.imported):
            sums.redefine(old, new, rows, made)

    def arrays(self) -> dict[str, Floats]:
        sums = self.served.arrays("slots") | self.imported.arrays("imported_slots")
        return sums | {"imported": self._imported_totals}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.served.restore(arrays, "slots")
        self.imported.restore(arrays, "imported_slots")
        self._imported_totals, self._by_group = arrays["imported"], None

    def restore_format_1(self, slots: Floats, origin: float, made: int) -> None:
        """Format 1 has one (3, K, groups) table, measured from the worst reward."""
        count, total, square = slots
        sizes = np.abs(total - origin * count), square - 2 * origin * total + origin**2 * count
        self.served.table, self._by_group = np.array([count, *sizes])[:, :, None], None
        if count.shape[1] > 1:
            self.served.since, self.served.strata_since = 0, made


def _fitted(tables: list[Floats]) -> SlotEffects:
    """Each arm and stratum of each `SlotSums.table` is a row of the fit."""
    tables = [table.reshape(3, -1, table.shape[3]) for table in tables if table.shape[3] > 1]
    groups = max((table.shape[2] for table in tables), default=1)
    rows, start = np.zeros((3, sum(table.shape[1] for table in tables), groups)), 0
    for table in tables:
        rows[:, start : start + table.shape[1], : table.shape[2]] = table
        start += table.shape[1]
    return SlotEffects.of(*rows)
