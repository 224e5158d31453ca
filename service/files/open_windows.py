"""Finds the decisions in a log that were too recent to judge when it was written.

Successes are reported sooner than misses, which are often not reported at all. Among recent
decisions, counting the unanswered ones as misses therefore understates the rewards, and dropping
only those overstates them. So we drop every decision from the first that is still pending. That
cut is a stopping time, which biases the rest by at most one decision's worth.
"""

from bisect import bisect_right
from collections.abc import Sequence

SUCCESS, MISS, CLOSED, PENDING, REPEAT = range(5)
"""The kinds of row. SUCCESS: answered, with a reward other than the default. MISS: answered with
the default. CLOSED and PENDING: unanswered, with a closed or an open window. REPEAT: sticky."""

_LEAST_CHANCE = 0.001


def open_rows(times: Sequence[float], kinds: Sequence[int], since: float | None) -> list[bool]:
    """For each row, whether its window was open. Rows may be in any order.

    `since` is a time from which windows are known to be open, even if no row is pending.
    """
    pending = [time for time, kind in zip(times, kinds, strict=True) if kind == PENDING]
    pending += [] if since is None else [since]
    first = min(pending)
    # After a window has been shortened, later decisions close before earlier ones.
    is_open_from = {
        time: False
        for time, kind in zip(times, kinds, strict=True)
        if kind == CLOSED and time > first
    } | dict.fromkeys(pending, True)
    starts = sorted(is_open_from)
    found = [at >= first and is_open_from[starts[bisect_right(starts, at) - 1]] for at in times]
    if _began_open(times, kinds, first):
        return [is_open or at < first for at, is_open in zip(times, found, strict=True)]
    return found


def _began_open(times: Sequence[float], kinds: Sequence[int], first: float) -> bool:
    """Whether the rows before the first pending one are all successes, and could be so by chance.

    If so, their windows were probably open too, and they only happened to be answered early.
    """
    early = successes = later = 0
    for time, kind in zip(times, kinds, strict=True):
        if kind == REPEAT:
            continue
        if time >= first:
            later, successes = later + 1, successes + (kind == SUCCESS)
        elif kind == SUCCESS:
            early += 1
        else:
            return False
    return successes < later and (successes / later) ** early > _LEAST_CHANCE
