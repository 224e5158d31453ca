import math

import numpy as np

from policies.adversarial.costs import CostPolicy
from policies.core.base import State, Strategy
from policies.core.problem import Bools, Floats, Problem, Progress
from policies.core.shares import normalized

_NEWTON_STEPS = 50
_TOLERANCE = 1e-10


class TsallisInf(CostPolicy):
    """Near optimal whether the world is fixed or adversarial.

    It assumes nothing about the rewards. Its expected regret is at most 4 sqrt(K T) + 1, and grows
    only logarithmically when the arms are in fact fixed. Where they surely are, `auto` learns
    faster.

    From Zimmert and Seldin (2021), with importance-weighted costs.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(TsallisInf(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.84, 'b': 0.16}
    """

    name = "tsallis_inf"

    def regret_bound(self, arms: int, rounds: int) -> float | None:
        return 4 * math.sqrt(arms * rounds) + 1

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        costs, rounds = self.costs_and_rounds(problem, state, progress)
        # With eta = 2 / sqrt(t), a weight 4 / (eta (L - x))^2 is 1 / ((L - x) / sqrt(t))^2.
        scaled = costs / np.sqrt(rounds)
        return Strategy(lambda query: _inverse_squares(scaled, query.eligible))


def _inverse_squares(costs: Floats, eligible: Bools) -> Floats:
    """Weights 1 / (cost - x)^2, with the x that makes them sum to one."""
    costs = np.where(eligible, costs, np.inf)
    distance = costs - costs.min(axis=1, keepdims=True) + 1
    for _ in range(_NEWTON_STEPS):
        weights = 1 / (distance * distance)
        total = weights.sum(axis=1, keepdims=True)
        if total.max() < 1 + _TOLERANCE:
            break
        # Newton's method on 1 / sqrt(total), which is concave and almost linear in x.
        distance += total * (np.sqrt(total) - 1) / (weights / distance).sum(axis=1, keepdims=True)
    return normalized(weights)
