"""The columns of a regression on features. Each item or visitor sets only a few of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from policies.core.problem import MISSING, Contexts, Floats, Ints
from policies.items.table import FeatureKinds

CONSTANT, IMPLIED, FIRST_NUMBER = range(3)
POWERS = 3
"""A number has columns for the powers 0, 1 and 2 of its asinh. All are 0 if it is missing."""
MOST_VALUES = 256
"""The columns that the values of all categories share, in order of arrival."""
_HELD_TO_FREE = 3
"""A category stops at this many times the free columns, which leaves some for the others."""
_CODE_BITS = 32


class Design(NamedTuple):
    """The columns that n rows set, and their values. Each array is (n, features or so)."""

    columns: Ints
    values: Floats


@dataclass(frozen=True)
class Columns:
    """Which column each feature sets. A value that has been given a column keeps it."""

    kinds: FeatureKinds
    keys: Ints
    """For each column of a category's value, the category's index and the value's code."""
    origins: Floats
    """The first asinh seen of each number, or NaN. Powers of the distance from it stay precise."""

    @classmethod
    def none_seen(cls, kinds: FeatureKinds) -> Self:
        return cls(kinds, np.zeros(0, np.int64), np.full(kinds.numbers, np.nan))

    @property
    def first_value(self) -> int:
        return FIRST_NUMBER + POWERS * self.kinds.numbers

    @property
    def width(self) -> int:
        return self.first_value + len(self.keys)

    @property
    def feature(self) -> Ints:
        """The feature of each column from FIRST_NUMBER on. Numbers come before categories."""
        numbers = self.kinds.numbers
        return np.append(np.arange(numbers).repeat(POWERS), numbers + (self.keys >> _CODE_BITS))

    def with_seen(self, features: Contexts) -> Self:
        """These columns, and one for each new value while there is room."""
        origins = self.origins
        if np.isnan(origins).any() and len(features.numbers):
            first = features.numbers[np.isnan(features.numbers).argmin(axis=0), range(len(origins))]
            origins = np.where(np.isnan(origins), np.arcsinh(first), origins)
        keys = self.keys.tolist()
        held = np.bincount(self.keys >> _CODE_BITS, minlength=len(self.kinds.categories))
        new = (self._find(features.categories) < 0) & (features.categories != MISSING)
        new &= held < _HELD_TO_FREE * (MOST_VALUES - len(keys))
        for key in dict.fromkeys(_keys(features.categories)[new].tolist()):
            if held[key >> _CODE_BITS] < _HELD_TO_FREE * (MOST_VALUES - len(keys)):
                held[key >> _CODE_BITS] += 1
                keys.append(key)
        return replace(self, keys=np.array(keys, np.int64), origins=origins)

    def design(self, features: Contexts, implied: Floats | float = 0.0) -> Design:
        """A value without a column counts as missing: it sets CONSTANT to a further 0."""
        first = self.first_value
        shape = len(features.categories), first + len(self.kinds.categories)
        columns, values = np.empty(shape, np.int64), np.ones(shape)
        columns[:, :first], values[:, IMPLIED] = np.arange(first), implied
        if self.kinds.numbers:
            distance = np.arcsinh(features.numbers) - self.origins
            known = distance == distance
            distance = np.where(known, distance, 0.0)
            for power, value in enumerate((known, distance, distance**2)):
                values[:, FIRST_NUMBER + power : first : POWERS] = value
        if self.kinds.categories:
            place = self._find(features.categories)
            values[:, first:] = found = place >= 0
            columns[:, first:] = (first + place) * found
        return Design(columns, values)

    def _find(self, codes: Ints) -> Ints:
        """The place of each code in `keys`, or -1."""
        if not len(self.keys):
            return np.full(codes.shape, -1)
        keys, order = _keys(codes), self.keys.argsort()
        place = order.take(self.keys.searchsorted(keys, sorter=order), mode="clip")
        return np.where(self.keys[place] == keys, place, -1)


def _keys(codes: Ints) -> Ints:
    """MISSING stays negative, so it matches no key."""
    return codes | np.arange(codes.shape[1]) << _CODE_BITS
