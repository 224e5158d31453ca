"""Changes of definition: what passes to the new policy, and how earlier decisions were learned."""

from dataclasses import replace

import numpy as np

from policies.core.base import Migration, Policy, Previous, State
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Problem
from policies.core.totals import COUNT, SUM
from policies.learning.learner import Learner, with_arms

_FARTHEST = 1e5
"""In widths of the new range. From farther off, transformed sums would be mostly rounding."""
_TOO_FAR = "The old range is too far from the new. Each arm keeps only its mean, held to the range."
_FADING = "Evidence that `half_life` had faded counts in full again."
_MADE, _TIME, _PER_DECISION, _PER_SECOND, _ORIGIN, _NOTES = range(6)
_MOST_PAST_SETTINGS = 64


def migration_to(
    policy: Policy, problem: Problem, rows: Ints, old: Learner, weighted: State, totals: Floats
) -> Migration:
    """The last arguments are as in `Previous`, but the arrays still have the old arms' rows."""

    def for_new_arms(state: State) -> State:
        return {
            name: with_arms(state[name], rows) if table.summed and table.per_arm else state[name]
            for name, table in old.tables.items()
        }

    kept, too_far = None, _too_far(old.problem, problem, totals)
    if not too_far:
        states = for_new_arms(old.state), for_new_arms(weighted)
        totals = with_arms(totals[None], rows)[0]
        kept = policy.migrate(problem, Previous(old.policy, old.problem, rows, *states, totals))
    if kept is None:
        fades = bool(old.halvings_per_decision or old.halvings_per_second)
        kept = Migration({}, from_totals=True, lost=(_FADING,) * fades + (_TOO_FAR,) * too_far)
    gone = [
        sentence
        for name, sentence in old.policy.loss_warnings(old.problem).items()
        if name not in (*kept.state, *kept.absorbed) and np.any(old.state.get(name, 0))
    ]
    has_learned = any(table.any() for table in old.sums.values())
    return replace(kept, lost=tuple(dict.fromkeys([*gone, *kept.lost])) if has_learned else ())


def _too_far(old: Problem, new: Problem, totals: Floats) -> bool:
    if (old.worst, old.best) == (new.worst, new.best):
        return False
    seen = totals[totals[:, COUNT] > NO_WEIGHT]
    earlier = np.append(seen[:, SUM] / seen[:, COUNT], old.worst)
    return bool(np.abs(new.rescale(earlier)).max() > _FARTHEST)


class PastSettings:
    """The half-lives and origins under which earlier decisions were learned.

    Feedback may come after the definition has changed, and must subtract exactly what its decision
    added. So each change adds a row, which applies to the decisions made since the row before.
    """

    def __init__(self) -> None:
        self.rows = np.zeros((0, 6))

    def add(self, old: Learner, new: Learner, made: int, time: float, notes: float) -> None:
        """`notes` is `Migration.notes`, and applies to all decisions so far."""
        if _settings(old) != _settings(new) or notes != 1:
            row = [made, time, *_settings(old), 1.0]
            self.rows = np.vstack([self.rows, row])[-_MOST_PAST_SETTINGS:]
            self.rows[:, _NOTES] *= notes

    def apply_to_any(self, number: Ints) -> bool:
        return bool(len(self.rows) and number.min() < self.rows[-1, _MADE])

    def origins(self, learner: Learner, number: Ints) -> Floats:
        then = learner.problem.rescale(self.rows[:, _ORIGIN])
        return self._of(number, then, learner.problem.origin)

    def note_factors(self, number: Ints) -> Floats:
        return self._of(number, self.rows[:, _NOTES], 1.0)

    def extra_halvings(self, learner: Learner, number: Ints, time: Floats) -> Floats:
        """How much more these decisions have faded than the present `half_life` would imply."""
        ends = self.rows[:, [_MADE, _TIME]] - [1, 0]
        ages = np.maximum(ends - np.column_stack([number, time])[:, None], 0.0)
        present = learner.halvings_per_decision, learner.halvings_per_second
        rates = self.rows[:, [_PER_DECISION, _PER_SECOND]] - present
        extra: Floats = (np.diff(ages, axis=1, prepend=0.0) * rates).sum(axis=(1, 2))
        return extra

    def _of(self, number: Ints, then: Floats, now: float) -> Floats:
        return np.append(then, now)[self.rows[:, _MADE].searchsorted(number, side="right")]


def _settings(learner: Learner) -> tuple[float, float, float]:
    origin = 0.0 if learner.problem.origin else learner.problem.worst
    return learner.halvings_per_decision, learner.halvings_per_second, origin
