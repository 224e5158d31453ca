"""Rewards by arm, stratum and slot: the sums that `slot_effects` is fitted to.

A stratum is a group of like contexts. The first distinct contexts become the centres, and every
other joins the nearest. A context never changes stratum, so what it added can be subtracted again.
Stratum 0 is for observations without a context.
"""

import math
from collections.abc import Mapping

import numpy as np

from policies.core.problem import Contexts, Floats, Ints, Observations, Problem
from policies.core.reward_transform import RewardTransform
from policies.learning.learner import with_arms

_FIRST_SLOTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64])
"""Far down a slate, neighbouring slots form a group that shares one exposure."""
_MOST_STRATA, _ROWS = 32, 2048
"""Contexts get as many strata as make about so many rows, over all arms."""
_MOST_ROWS = 8 * _ROWS


def groups_of(position: Ints) -> Ints:
    return _FIRST_SLOTS.searchsorted(position, side="right") - 1


def by_slot(by_group: Floats, slots: int) -> Floats:
    """The values of the first `slots` slots. A slot below every group is like the last group."""
    return by_group[np.minimum(groups_of(np.arange(slots)), len(by_group) - 1)]


class SlotSums:
    """The sums of one source: served slates, or imports."""

    def __init__(self, arms: int, since: float = math.inf) -> None:
        self.table = np.zeros((3, arms, 1, 1))
        """The count, sum and sum of squares of |reward - origin|, by arm, stratum and group."""
        self.centres = np.zeros((0, 0))
        self.room = min(_ROWS // arms, _MOST_STRATA)
        """The most centres. It is fixed while there are any, or contexts could change stratum."""
        self.since = since
        """The first decision that counts here. Traffic without slates pays nothing for them."""
        self.strata_since = 0.0
        """The first decision that is put in a stratum by its context."""
        self.longest = 0
        """The number of slots in the longest slate."""

    @property
    def counts(self) -> Floats:
        """(K, groups)"""
        counts: Floats = self.table[0].sum(axis=1)
        return counts

    @property
    def has_room(self) -> bool:
        return len(self.centres) < self.room

    @property
    def without_mixed_strata(self) -> Floats:
        """The table, summed over its strata unless each distinct context has one of its own."""
        return self.table if self.has_room else self.table.sum(axis=2, keepdims=True)

    def observe(self, contexts: Contexts) -> None:
        self.centres = with_centres(self.centres, contexts, self.room)

    def add(
        self,
        seen: Observations,
        position: Ints,
        origin: Floats | float,
        number: Ints | float = math.inf,
    ) -> None:
        """`number` holds the number of each row's decision. Imported rows have none."""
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


def with_centres(centres: Floats, contexts: Contexts, room: int) -> Floats:
    """The (strata, features) centres, and after them the new contexts that there is room for."""
    rows = _rows(contexts)
    rows = np.vstack([centres.reshape(-1, rows.shape[1]), rows])
    first = np.unique(rows, axis=0, return_index=True)[1]
    return rows[np.sort(first)[:room]]


def strata_of(centres: Floats, contexts: Contexts) -> Ints:
    """Numbers are compared by rank among the centres, so their scale does not matter."""
    from scipy.spatial.distance import cdist

    rows, numbers = _rows(contexts), contexts.numbers.shape[1]
    distance = (rows[:, None, numbers:] != centres[:, numbers:]).sum(axis=2) * float(len(centres))
    if numbers:
        ranks = [(x[:, None, :numbers] >= centres[:, :numbers]).sum(1) for x in (rows, centres)]
        distance += cdist(ranks[0], ranks[1], "cityblock")
    nearest: Ints = distance.argmin(axis=1) + 1
    return nearest


def _rows(contexts: Contexts) -> Floats:
    return np.hstack([np.nan_to_num(contexts.numbers, nan=-np.inf), contexts.categories])
