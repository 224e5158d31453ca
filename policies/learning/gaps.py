"""Statistics of gaps, for `stalls`. A gap is the decisions made between two answers."""

import math
from dataclasses import dataclass

_FREEZE_AFTER, _STALL_AFTER = 5.0, 16.0
"""Answers that were expected and did not come. By chance, one gap in e^n misses n."""
_TYPICAL_GAPS = 1.5
"""Where feedback comes in batches, a stall is also this many times as long as a typical gap."""
_MARGINS = (0.05, 0.2)
"""How far from a stall's middle its answers may lie on average, when they are many or few."""


@dataclass
class Gap:
    """The decisions since the last answer."""

    start: float = 0.0
    end: float = 0.0
    """The numbers of its first decision and of the next to be made."""
    length: float = 0.0
    """How many of its decisions count as a default reward."""
    first_time: float = 0.0
    last_time: float = 0.0


@dataclass
class PastGaps:
    """Sums over the gaps that have ended. Lengths are in decisions."""

    answers: float = 0.0
    decisions: float = 0.0
    squares: float = 0.0
    spans: float = 0.0
    """Over the gaps that froze the policy, the sum of length x duration in seconds."""

    def add(self, length: float, longest: float = math.inf) -> None:
        self.decisions += length
        self.squares += length * min(length, 2 * longest)

    @property
    def freeze_length(self) -> float:
        return self._length_for(_FREEZE_AFTER)

    @property
    def probe_length(self) -> float:
        return max(self._length_for(_STALL_AFTER), self._typical)

    @property
    def stall_length(self) -> float:
        return max(self._length_for(_STALL_AFTER), _TYPICAL_GAPS * self._typical)

    @property
    def _typical(self) -> float:
        """The length of the gap that a typical decision was made in."""
        return self.squares / max(self.decisions, 1.0)

    def _length_for(self, missing: float) -> float:
        """The rate has a gamma posterior, so that a few answers lead to no conclusion."""
        if not self.answers:
            return math.inf
        return max(self.decisions, self.answers) * math.expm1(missing / self.answers)


@dataclass
class LongGap:
    """A gap that may have been a stall, and the answers that have since come for its decisions."""

    start: float
    end: float
    """As in `Gap`. An answer to a later decision shows that feedback is up to date again."""
    length: float = 0.0
    answers: float = 0.0
    numbers: float = 0.0
    """The sum of the answered decisions' numbers, counted from `start`."""
    stalled: bool = False
    """An arm that had the traffic has been answered, so it had not failed."""

    @property
    def lateness(self) -> float:
        """From -1 to 1 if the answers are from all over the gap, and above 1 if from its end."""
        if not self.answers:
            return math.inf
        margin = min(max(1 / math.sqrt(self.answers), _MARGINS[0]), _MARGINS[1])
        return (self.numbers / self.answers / max(self.end - self.start, 1.0) - 0.5) / margin
