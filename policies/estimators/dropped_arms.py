"""Pools the sums of dropped arms into a few columns, so that memory stays bounded."""

from collections.abc import Sequence

import numpy as np

from policies.core.problem import Floats, Ints
from policies.estimators.intervals import ratio

_KEPT_APART = 8
_POOL_EDGES = 2.0 ** np.arange(-8.5, 8)
"""The edges between pools, in multiples of an arm's even share."""


def columns_after(rows: Ints, served: Floats, listed: Floats, controls: Sequence[int]) -> Ints:
    """For each old column, its new one; -1 if it is empty. `served` and `listed` are (P, C).

    Past controls and the most served arms stay apart. The others are pooled by how much the policy
    favoured them, since pooling arms that it favoured alike leaves the lift as it was.
    """
    column = np.full(served.shape[1], -1)
    column[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    even = (listed * ratio(served.sum(axis=1), listed.sum(axis=1))[:, None]).sum(axis=0)
    decisions, is_control = served.sum(axis=0), np.isin(np.arange(len(column)), controls)
    dropped = np.flatnonzero((column < 0) & (listed.any(axis=0) | served.any(axis=0) | is_control))
    dropped = dropped[np.lexsort((-decisions[dropped], ~is_control[dropped]))]
    apart, pooled = np.split(dropped, [_KEPT_APART + is_control[dropped].sum()])
    column[apart] = len(rows) + np.arange(len(apart))
    pool = _POOL_EDGES.searchsorted(ratio(decisions, even)[pooled])
    column[pooled] = len(rows) + len(apart) + np.unique(pool, return_inverse=True)[1]
    return column
