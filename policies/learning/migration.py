"""What passes from one definition's policy to the next one's, and what is lost on the way."""

from dataclasses import replace

import numpy as np

from policies.core.base import ForgettingPolicy, Migration, Policy, Previous, State
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Problem
from policies.core.reward_transform import RewardTransform
from policies.core.totals import COUNT, SUM
from policies.learning.learner import Learner
from policies.learning.windows import with_arms

_FARTHEST = 1e5
"""In widths of the new range. From farther off, restated sums would be mostly rounding."""
_TOO_FAR = "The old range is too far from the new. Each arm keeps only its mean, held to the range."
_FADING = "Evidence that `half_life` had faded counts in full again."


def plan_migration(
    policy: Policy, problem: Problem, rows: Ints, old: Learner, view: State, totals: Floats
) -> Migration:
    """`rows`, `view` and `totals` are as in `Previous`, but still for the old arms.

    It changes nothing, so it also serves a dry run.
    """

    def for_new_arms(state: State) -> State:
        return {
            name: with_arms(state[name], rows) if table.summed and table.per_arm else state[name]
            for name, table in old.tables.items()
        }

    passed, too_far = None, _too_far(old.problem, problem, totals)
    if not too_far:
        states = for_new_arms(old.state), for_new_arms(view)
        totals = with_arms(totals[None], rows)[0]
        passed = policy.migrate(problem, Previous(old.policy, old.problem, rows, *states, totals))
    fades = isinstance(old.policy, ForgettingPolicy) and old.policy.half_life is not None
    if passed is None:
        passed = Migration({}, from_totals=True, lost=(_FADING,) * fades + (_TOO_FAR,) * too_far)
    gone = [
        sentence
        for name, sentence in old.policy.loss_warnings(old.problem).items()
        if name not in (*passed.state, *passed.absorbed) and np.any(old.state.get(name, 0))
    ]
    learned = any(table.any() for table in old.sums.values())
    return replace(passed, lost=tuple(dict.fromkeys([*gone, *passed.lost])) if learned else ())


def _too_far(old: Problem, new: Problem, totals: Floats) -> bool:
    if RewardTransform.between(old, new) == RewardTransform():
        return False
    seen = totals[totals[:, COUNT] > NO_WEIGHT]
    earlier = np.append(seen[:, SUM] / seen[:, COUNT], old.worst)
    return bool(np.abs(new.rescale(earlier)).max() > _FARTHEST)
