"""How an experiment's traffic is cut into periods: by decision count, coarser as it grows."""

import numpy as np

from policies.core.problem import Ints

_SHORTEST = 32
_MOST = 30
_STAGES = 3, 24
"""The fewest and the most that are kept apart. Each adds a period."""
_CELLS = 12_000
"""Periods times arms, which bounds memory."""


def period_starts(decisions: int, arms: int) -> tuple[Ints, int]:
    """The first decision of each period, and the count up to which these periods serve.

    Periods are equally long, except that the first is halved a few times over, because that is
    where a policy changes fastest. Lengths are powers of two, so later cuts only merge periods.
    """
    most = _most_periods(arms)
    halvings = most // 5
    length = _SHORTEST
    while length * (most - halvings) < decisions:
        length *= 2
    early = length >> np.arange(1, halvings + 1)
    even = np.arange(0, max(decisions, 1), length)
    return np.union1d(even, early[early >= _SHORTEST]), len(even) * length


def most_stages(arms: int) -> int:
    return min(max(_most_periods(arms), _STAGES[0]), _STAGES[1])


def _most_periods(arms: int) -> int:
    return max(1, min(_MOST, _CELLS // max(arms, 1)))
