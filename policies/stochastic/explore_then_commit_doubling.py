"""Explore-then-commit with the doubling trick, for when the horizon is not known.

Phase i = 1, 2, ... lasts 2^i rounds and runs `etc` afresh, with that as its horizon. It assumes
fixed arms. Each phase throws away what the last one learned, so `ucb` and `auto`, which need no
horizon either, lose several times less.

Besson and Kaufmann, "What doubling tricks can and can't do for multi-armed bandits" (2018),
is about the trick in general: phases that double keep a bound of order sqrt(T), but not of ln T.
"""

from policies.core.problem import Problem
from policies.stochastic.explore_then_commit import CommittingPolicy, Gap, observations_for


class EtcDoubling(CommittingPolicy):
    """Explore-then-commit, restarted in phases that double in length.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(EtcDoubling(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 1.0, 'b': 0.0}
    """

    name = "etc_doubling"
    phases = 36
    """The last one begins after 68 billion decisions, and does not end."""

    gap: Gap = None

    def plan(self, problem: Problem, decisions: int) -> tuple[int, int]:
        number = min((decisions + 2).bit_length() - 1, self.phases)
        return number - 1, observations_for(2**number, problem.arms, self.gap)
