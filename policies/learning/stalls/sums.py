"""The sums that say how long a gap may be, and what became of a stall's feedback."""

import math
from dataclasses import dataclass

_HOLD_AFTER, _STALL_AFTER = 5.0, 16.0
"""Answers that should have come. One gap in e to this power is so long by chance."""
_TYPICAL_GAPS = 1.5
"""Where feedback comes in batches, a stall is also this many times as long as a typical gap."""
_MARGINS = (0.05, 0.2)
"""How far from a stall's middle its answers may lie on average, if they are many or few."""


@dataclass
class Usual:
    """Over the gaps that have ended. Lengths are in decisions."""

    answers: float = 0.0
    decisions: float = 0.0
    squares: float = 0.0
    spans: float = 0.0
    """Of the gaps that were held, each one's length times the seconds that it was spread over."""

    def add(self, length: float, longest: float = math.inf) -> None:
        self.decisions += length
        self.squares += length * min(length, 2 * longest)

    @property
    def grace(self) -> float:
        """The length at which a hold begins."""
        return self._length_for(_HOLD_AFTER)

    @property
    def overdue(self) -> float:
        """The length at which probes begin."""
        return max(self._length_for(_STALL_AFTER), self._typical)

    @property
    def longest(self) -> float:
        """The length beyond which a gap may be a stall."""
        return max(self._length_for(_STALL_AFTER), _TYPICAL_GAPS * self._typical)

    @property
    def _typical(self) -> float:
        """The length of the gap that a typical decision was made in."""
        return self.squares / max(self.decisions, 1.0)

    def _length_for(self, missing: float) -> float:
        """With a gamma posterior for the rate, so that a few answers lead to no conclusion."""
        if not self.answers:
            return math.inf
        return max(self.decisions, self.answers) * math.expm1(missing / self.answers)


@dataclass
class Backlog:
    """The answers to the decisions of a gap that was too long."""

    start: float
    end: float
    """Decision numbers. An answer to a later one shows that feedback is up to date again."""
    length: float = 0.0
    answers: float = 0.0
    numbers: float = 0.0
    """The sum of the answered decisions' numbers, counted from `start`."""
    stalled: bool = False
    """An arm that had the traffic has been answered, so it had not failed."""

    @property
    def lateness(self) -> float:
        """Within 1 of 0 if the answers are from all over the gap; above that, from its end."""
        if not self.answers:
            return math.inf
        margin = min(max(1 / math.sqrt(self.answers), _MARGINS[0]), _MARGINS[1])
        return (self.numbers / self.answers / max(self.end - self.start, 1.0) - 0.5) / margin
