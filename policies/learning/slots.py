"""How much each slot of a slate multiplies rewards by, so that no arm is blamed for its slot.

A mean reward is (the arm's rate) x (the slot's exposure). Better arms tend to get better slots, and
so do arms that suit the visitor. So slots are compared only within one arm and one stratum.

A stratum is a group of like contexts. The first distinct contexts become the centres, and every
other joins the nearest. A context never changes stratum, so what it added can be subtracted again.
Stratum 0 is for observations without a context.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.core.moments import NO_WEIGHT
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem
from policies.core.reward_transform import RewardTransform
from policies.learning.learner import with_arms

_FIRST_SLOTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64])
"""Far down a slate, neighbouring slots form a group that shares one exposure."""
_MOST_STRATA, _ROWS = 32, 2048
"""Contexts get as many strata as make about so many rows, over all arms."""
_MOST_ROWS = 8 * _ROWS
_PRIOR_REWARDS = 3.0
"""A slot is taken to be like the one above until it has about this many rewards."""
_LEAST, _MOST = 0.02, 4.0
_MOST_STEPS, _TOLERANCE = 60, 1e-2
_ROUNDING = 1e-12
"""About this much may be left in a sum whose rewards were all subtracted again."""
_KNOWN_WITHIN = 0.15
"""An effect is known once two standard errors reach no further than this."""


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
        own = {"table": self.table, "centres": self.centres, "marks": marks}
        return {f"{name}.{key}": array for key, array in own.items()}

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


@dataclass(frozen=True)
class SlotEffects:
    """The fitted effect of each group of slots, relative to the top one."""

    fitted: Floats
    information: Floats | None = None
    """What the data alone say of the log exposures. None while there is nothing to fit."""

    @classmethod
    def of(cls, count: Floats, total: Floats, square: Floats) -> Self:
        """From (rows, groups) sums. A row's rewards split over the slots multinomially, whatever
        the arm's rate. Newton's method maximizes that likelihood, which is concave in the logs."""
        groups = count.shape[1]
        seen = count > NO_WEIGHT
        total = np.maximum(total, 0.0) * seen
        if groups < 2 or total.sum() < _ROUNDING:
            return cls(np.ones(groups))
        comparable = total.any(axis=1) & (seen.sum(axis=1) > 1)
        # In units of a typical reward, amounts are about as noisy as a count of clicks.
        typical = max(square.sum() / total.sum(), _ROUNDING)
        count, total = (count * seen)[comparable], total[comparable] / typical
        by_row = total.sum(axis=1, keepdims=True)
        prior = _laplacian(_PRIOR_REWARDS * (np.eye(groups, k=1) + np.eye(groups, k=-1)))
        logs = np.zeros(groups)
        for _ in range(_MOST_STEPS):
            shares = count * np.exp(logs)
            shares /= shares.sum(axis=1, keepdims=True)
            expected = by_row * shares
            information = _laplacian(expected.T @ shares)
            slope = (total - expected).sum(axis=0) - prior @ logs
            step = np.linalg.solve(_definite(information + prior), slope[1:])
            # A step that is shortened like this cannot overshoot, however far off it starts.
            reach = max(step.max(), 0.0) - min(step.min(), 0.0) + _ROUNDING
            logs[1:] += step * (np.log1p(reach) / reach)
            if reach < _TOLERANCE:
                break
        return cls(np.exp(logs), information)

    @property
    def exposures(self) -> Floats:
        """The best guess, clipped so that it is safe to divide by."""
        return self.fitted.clip(_LEAST, _MOST)

    def known(self, bias: Floats | float = 0.0) -> Floats:
        """The effects, with NaN where the data leave one open, as when each arm keeps to one slot.

        `bias` is how far off the logs may be, beyond chance.
        """
        if self.information is None:
            return self.fitted
        errors = np.sqrt(np.abs(np.linalg.inv(_definite(self.information)).diagonal()))
        known = 2 * np.append(0.0, errors) + bias <= np.log1p(_KNOWN_WITHIN / self.fitted)
        return np.where(known, self.fitted, np.nan)


def _laplacian(links: Floats) -> Floats:
    """The diagonal is summed from the other entries, since a subtraction would lose digits."""
    links = links - np.diag(links.diagonal())
    laplacian: Floats = np.diag(links.sum(axis=1)) - links
    return laplacian


def _definite(information: Floats) -> Floats:
    """Without the top slot, which is fixed, and safe to invert."""
    free = information[1:, 1:]
    return free + np.diag(_ROUNDING * (1 + free.diagonal()))
