"""Exp3: exponential weights on costs that are estimated from the one arm played.

It assumes nothing about the rewards. With `horizon` T, its expected regret against the best
single arm is at most 2 sqrt(T K ln K). Single runs vary widely, which `exp3_ix` cures. Where the
world may be benign, `tsallis_inf` has the same guarantee and learns much faster.

Lattimore and Szepesvari, "Bandit Algorithms" (2020), chapter 11, which estimates costs and has no
even share. Its ln K / eta + eta T K / 2, and at most gamma T for that share, give the bound.
"""

import math

import numpy as np
from pydantic import Field

from policies.adversarial.costs import CostPolicy, Horizon, LearningRate
from policies.core.base import State, Strategy
from policies.core.problem import Problem, Progress
from policies.core.shares import normalized, softmin


class Exp3(CostPolicy):
    """Exponential weights for adversarial worlds, mixed with even exploration.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Exp3(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.66, 'b': 0.34}
    """

    name = "exp3"
    choosing_parameters = frozenset({"gamma", "eta", "horizon"})

    gamma: float | None = Field(
        None, ge=0, le=1, description="The share of traffic that is spread evenly", examples=[0.05]
    )
    eta: LearningRate = None
    horizon: Horizon = None

    def regret_bound(self, arms: int, rounds: int) -> float | None:
        if self.gamma is None and self.eta is None and self.horizon and rounds <= self.horizon:
            return 2 * math.sqrt(self.horizon * arms * math.log(arms))
        return None

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        costs, rounds = self.costs_and_rounds(problem, state, progress)
        tuned = np.sqrt(math.log(problem.arms) / ((self.horizon or rounds) * problem.arms))
        gamma = tuned if self.gamma is None else self.gamma
        costs = costs * (self.eta or tuned)
        return Strategy(
            lambda query: (
                (1 - gamma) * softmin(costs, query.eligible) + gamma * normalized(query.eligible)
            )
        )
