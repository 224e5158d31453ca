"""Groups of like contexts: the first distinct ones seen, each joined by those nearest to it.

A context never changes stratum, so what it added there can be taken back. Stratum 0 is for
observations without a context.
"""

import numpy as np

from policies.core.problem import Contexts, Floats, Ints


def with_centres(centres: Floats, contexts: Contexts, room: int) -> Floats:
    """The (S, features) centres, and after them the new contexts that there is room for."""
    if len(centres) >= room:
        return centres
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
