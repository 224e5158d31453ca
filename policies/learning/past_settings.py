"""The terms under which earlier decisions were learned, so that they can be taken back exactly.

Feedback for a decision may come after the definition has changed. Each change of terms adds a row,
which holds for the decisions made since the row before.
"""

import numpy as np

from policies.core.problem import Floats, Ints
from policies.learning.learner import Learner

_MADE, _TIME, _PER_DECISION, _PER_SECOND, _ORIGIN, _NOTES = range(6)
_MOST_ROWS = 64


class EarlierTerms:
    def __init__(self) -> None:
        self.rows = np.zeros((0, 6))

    def end(self, old: Learner, new: Learner, made: int, time: float, notes: float) -> None:
        """`notes` is the factor that puts the notes of all decisions so far in the new terms."""
        if _terms(old) != _terms(new) or notes != 1:
            self.rows = np.vstack([self.rows, [made, time, *_terms(old), 1.0]])[-_MOST_ROWS:]
            self.rows[:, _NOTES] *= notes

    def hold_for_any(self, number: Ints) -> bool:
        return bool(len(self.rows) and number.min() < self.rows[-1, _MADE])

    def origins(self, learner: Learner, number: Ints) -> Floats:
        """See `Problem.origin`."""
        then = learner.problem.rescale(self.rows[:, _ORIGIN])
        return self._of(number, then, learner.problem.origin)

    def note_factors(self, number: Ints) -> Floats:
        return self._of(number, self.rows[:, _NOTES], 1.0)

    def extra_halvings(self, learner: Learner, number: Ints, time: Floats) -> Floats:
        """How much more these decisions have faded than the present `half_life` would have it."""
        ends = self.rows[:, [_MADE, _TIME]] - [1, 0]
        lived = np.maximum(ends - np.column_stack([number, time])[:, None], 0.0)
        rates = self.rows[:, [_PER_DECISION, _PER_SECOND]] - learner.halvings
        extra: Floats = (np.diff(lived, axis=1, prepend=0.0) * rates).sum(axis=(1, 2))
        return extra

    def _of(self, number: Ints, then: Floats, now: float) -> Floats:
        return np.append(then, now)[self.rows[:, _MADE].searchsorted(number, side="right")]


def _terms(learner: Learner) -> tuple[float, ...]:
    problem = learner.problem
    return (*learner.halvings, 0.0 if problem.origin else problem.worst)
