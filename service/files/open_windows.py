"""Finds the decisions in a log that were too recent to judge when it was written.

Successes are reported sooner than misses, which are often not reported at all. Among recent
decisions, counting the silent ones as misses therefore understates the rewards, and dropping only
those overstates them. So the whole stretch goes, from the first decision that is still pending.
Cutting there is a stopping time, which biases the rest by at most one decision's worth.
"""

from bisect import bisect_right
from collections.abc import Sequence

SUCCESS, MISS, CLOSED, PENDING, REPEAT = range(5)
"""A row was answered, with other than the default or with it; or got no answer, and its window has
closed or has not; or only repeats an earlier decision."""

_LEAST_CHANCE = 0.001


def open_rows(moments: Sequence[float], states: Sequence[int], since: float | None) -> list[bool]:
    """For each row, whether its window was open. Rows may be in any order.

    `since` is a moment from which windows are known to be open, even if no row is pending.
    """
    pending = [moment for moment, state in zip(moments, states, strict=True) if state == PENDING]
    pending += [] if since is None else [since]
    first = min(pending)
    # After a window has been shortened, later decisions close before earlier ones.
    marks = {
        moment: False
        for moment, state in zip(moments, states, strict=True)
        if state == CLOSED and moment > first
    } | dict.fromkeys(pending, True)
    starts = sorted(marks)
    found = [at >= first and marks[starts[bisect_right(starts, at) - 1]] for at in moments]
    if _began_open(moments, states, first):
        return [is_open or at < first for at, is_open in zip(moments, found, strict=True)]
    return found


def _began_open(moments: Sequence[float], states: Sequence[int], first: float) -> bool:
    """Whether all that precedes the first pending row is a run of successes that luck explains."""
    run = successes = later = 0
    for moment, state in zip(moments, states, strict=True):
        if state == REPEAT:
            continue
        if moment >= first:
            later, successes = later + 1, successes + (state == SUCCESS)
        elif state == SUCCESS:
            run += 1
        else:
            return False
    return successes < later and (successes / later) ** run > _LEAST_CHANCE
