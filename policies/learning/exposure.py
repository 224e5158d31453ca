"""How much an experiment's observations count for, given the slots that they were made in.

The estimate of a slot's exposure keeps changing, and is 1 at first. So neither imports nor served
slates may keep the one that they arrived with.
"""

from collections.abc import Mapping

import numpy as np

from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Observations, Problem
from policies.core.totals import EXPOSURE
from policies.learning.events import Events
from policies.learning.slot_effects import SlotEffects
from policies.learning.slots import SlotSums, effects_of
from policies.learning.windows import with_arms


class Exposure:
    def __init__(self, arms: int) -> None:
        self.served, self.imported = SlotSums(arms), SlotSums(arms, since=0)
        self.imported_totals = np.zeros((arms, 4))
        """As they are in the experiment's totals: as if all were from the top slot."""
        self._effects: SlotEffects | None = None

    @property
    def has_slates(self) -> bool:
        return self.served.since < np.inf

    @property
    def effects(self) -> SlotEffects:
        if self._effects is None:
            self._effects = effects_of(self.served, self.imported)
        return self._effects

    def notice(self, events: Events) -> None:
        served = self.served
        if not self.has_slates:
            if not events.position.any():
                return
            served.since = float((events.number - events.position)[events.position > 0].min())
        if events.contexts is not None and len(served.centres) < served.room:
            served.notice(events.contexts.take(events.created & (events.number >= served.since)))

    def add_served(self, seen: Observations, position: Ints, origin: Floats, number: Ints) -> None:
        self.served.add(seen, position, origin, number)
        self._effects = None

    def add_imported(
        self, seen: Observations, totals: Floats, position: Ints, origin: float
    ) -> None:
        if seen.contexts is not None:
            self.imported.notice(seen.contexts)
        self.imported.add(seen, position, origin)
        np.add.at(self.imported_totals, seen.arm, totals)
        self._effects = None

    def with_imports_exposed(self, totals: Floats) -> Floats:
        """(K, 4) totals that hold all imports, less the exposure that those lacked."""
        if self.imported.longest > 1:
            totals = totals.copy()
            totals[:, EXPOSURE] -= self.imported.exposure_lacked(self.effects.exposures)
        return totals

    def correction(self, totals: Floats) -> Floats:
        """(K,) factors that bring each arm's exposure in these (R, K, 4) totals up to date.

        A served decision is weighted by what its slot's exposure was thought to be at the time.
        Which decisions were off is not known, so all of an arm's share the correction.
        """
        count, _, _, weighed = self.with_imports_exposed(summed := totals.sum(axis=0)).T
        missing = count - self.served.exposure_lacked(self.effects.exposures) - summed[:, EXPOSURE]
        factors: Floats = 1 + missing / np.where(weighed > NO_WEIGHT, weighed, np.inf)
        return factors

    def redefine(self, old: Problem, new: Problem, rows: Ints, made: int) -> None:
        self.imported_totals = with_arms(self.imported_totals[None], rows)[0]
        for slots in (self.served, self.imported):
            slots.redefine(old, new, rows, made)
        self._effects = None

    def arrays(self) -> dict[str, Floats]:
        sums = self.served.arrays("slots") | self.imported.arrays("imported_slots")
        return sums | {"imported": self.imported_totals}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.served.restore(arrays, "slots")
        self.imported.restore(arrays, "imported_slots")
        self.imported_totals, self._effects = arrays["imported"], None

    def restore_format_1(self, slots: Floats, origin: float, made: int) -> None:
        """It has one (3, K, groups) table, measured from the worst reward, and no imports apart."""
        count, total, square = slots
        sizes = np.abs(total - origin * count), square - 2 * origin * total + origin**2 * count
        self.served.table, self._effects = np.array([count, *sizes])[:, :, None], None
        if count.shape[1] > 1:
            self.served.since, self.served.strata_since = 0, made
