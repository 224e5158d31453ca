"""Rewards by arm, context and slot: the sums that `slot_effects` is fitted to."""

import math
from collections.abc import Mapping

import numpy as np

from policies.core.problem import Contexts, Floats, Ints, Observations, Problem
from policies.core.reward_transform import RewardTransform
from policies.learning.slot_effects import SlotEffects
from policies.learning.strata import strata_of, with_centres
from policies.learning.windows import with_arms

_FIRST_SLOTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64])
"""Far down a slate, neighbouring slots form a group that shares one exposure."""
_MOST_STRATA, _ROWS = 32, 2048
"""Contexts get as many strata as make about so many rows, over all arms."""
_MOST_ROWS = 8 * _ROWS


def groups_of(position: Ints) -> Ints:
    return _FIRST_SLOTS.searchsorted(position, side="right") - 1


def by_slot(by_group: Floats, slots: int) -> Floats:
    """Of the first `slots` slots. One below all that were seen is like the last."""
    return by_group[np.minimum(groups_of(np.arange(slots)), len(by_group) - 1)]


class SlotSums:
    def __init__(self, arms: int, since: float = math.inf) -> None:
        self.table = np.zeros((3, arms, 1, 1))
        """The count, sum and sum of squares of the sizes of rewards, by arm, stratum and group."""
        self.centres = np.zeros((0, 0))
        self.room = min(_ROWS // arms, _MOST_STRATA)
        """For centres. It is fixed while there are any, or a context could change stratum."""
        self.since = since
        """The first decision that counts here. Traffic without slates pays nothing for them."""
        self.strata_since = 0.0
        """The first that is told apart by its context."""
        self.longest = 0
        """The lowest slot, from 1."""

    @property
    def counts(self) -> Floats:
        """(K, groups)"""
        counts: Floats = self.table[0].sum(axis=1)
        return counts

    def notice(self, contexts: Contexts) -> None:
        self.centres = with_centres(self.centres, contexts, self.room)

    def add(
        self,
        seen: Observations,
        position: Ints,
        origin: Floats | float,
        number: Ints | float = math.inf,
    ) -> None:
        """`number` is of each row's decision."""
        self.longest = max(self.longest, int(position.max()) + 1)
        stratum, group = np.zeros_like(position), groups_of(position)
        if seen.contexts is not None and len(self.centres):
            stratum = strata_of(self.centres, seen.contexts) * (number >= self.strata_since)
        _, _, strata, groups = self.table.shape
        more = max(len(self.centres) + 1 - strata, 0), max(int(group.max()) + 1 - groups, 0)
        if any(more):
            self.table = np.pad(self.table, ((0, 0), (0, 0), (0, more[0]), (0, more[1])))
        cells = (seen.arm * self.table.shape[2] + stratum) * self.table.shape[3] + group
        weight, size = seen.weight * (number >= self.since), np.abs(seen.reward - origin)
        sums = weight, weight * size, weight * (seen.square - seen.reward**2 + size**2)
        for table, amounts in zip(self.table, sums, strict=True):
            np.add.at(table.reshape(-1), cells, amounts)

    def exposure_lacked(self, exposures: Floats) -> Floats:
        """(K,): by how much each arm's count exceeds its exposure, given that of each group."""
        return self.counts @ (1 - exposures[: self.table.shape[3]])

    def redefine(self, old: Problem, new: Problem, rows: Ints, made: int) -> None:
        """Strata start again if contexts come or go, or if they would take too much room."""
        if old.has_context != new.has_context or len(rows) * self.room > _MOST_ROWS:
            self.table = self.table.sum(axis=2, keepdims=True)
            self.centres, self.strata_since = np.zeros((0, 0)), made
            self.room = min(_ROWS // len(rows), _MOST_STRATA)
        self.table = with_arms(self.table, rows)
        self.table *= RewardTransform.between(old, new).scale ** np.arange(3)[:, None, None, None]

    def arrays(self, name: str) -> dict[str, Floats]:
        marks = np.array([self.room, self.longest, self.since, self.strata_since], np.float64)
        return {
            f"{name}.table": self.table,
            f"{name}.centres": self.centres,
            f"{name}.marks": marks,
        }

    def restore(self, arrays: Mapping[str, Floats], name: str) -> None:
        self.table, self.centres = arrays[f"{name}.table"], arrays[f"{name}.centres"]
        room, longest, self.since, self.strata_since = arrays[f"{name}.marks"].tolist()
        self.room, self.longest = int(room), int(longest)


def effects_of(*sources: SlotSums) -> SlotEffects:
    """Each source has its own rates, since an arm need not earn today what it did in an import."""
    return _fitted([each.table for each in sources])


def known_effects(slots: int, *sources: SlotSums) -> Floats:
    """Of the first `slots` slots, with NaN where the data leave it open."""
    effects = effects_of(*sources)
    if effects.information is None:
        return np.ones(slots)
    # Strata that hold several contexts may leave as much bias as they took away.
    coarse = _fitted(
        [
            each.table.sum(axis=2, keepdims=True) if len(each.centres) >= each.room else each.table
            for each in sources
        ]
    )
    known = effects.known(np.abs(np.log(coarse.fitted / effects.fitted)))
    return by_slot(np.append(known, np.nan), slots)


def _fitted(tables: list[Floats]) -> SlotEffects:
    tables = [table.reshape(3, -1, table.shape[3]) for table in tables if table.shape[3] > 1]
    groups = max((table.shape[2] for table in tables), default=1)
    rows, start = np.zeros((3, sum(table.shape[1] for table in tables), groups)), 0
    for table in tables:
        rows[:, start : start + table.shape[1], : table.shape[2]] = table
        start += table.shape[1]
    return SlotEffects.of(*rows)
