"""Exp3-IX: Exp3 that explores implicitly, by dividing a cost by a little more than its probability.

It assumes nothing about the rewards, and its regret is of order sqrt(T K ln K) with high
probability, even against an opponent who reacts to our choices. Where the world may be benign,
`tsallis_inf` learns faster.

Neu, "Explore no more: improved high-probability regret bounds for non-stochastic bandits" (2015).
The default eta and gamma are from Lattimore and Szepesvari, "Bandit Algorithms" (2020), chapter 12.
"""

import math

import numpy as np
from pydantic import Field

from policies.adversarial.costs import CostPolicy, Horizon, LearningRate
from policies.core.base import State, Strategy
from policies.core.problem import Floats, Observations, Problem, Progress
from policies.core.shares import softmin


class Exp3Ix(CostPolicy):
    """Exponential weights with steady results against an opponent who adapts.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Exp3Ix(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.81, 'b': 0.19}
    """

    name = "exp3_ix"
    choosing_parameters = frozenset({"eta", "horizon"})

    gamma: float | None = Field(
        None, ge=0, le=1, description="A cost is divided by probability + gamma", examples=[0.05]
    )
    eta: LearningRate = None
    horizon: Horizon = None

    def divisor(self, seen: Observations) -> Floats:
        return seen.probability + (seen.note if self.gamma is None else self.gamma)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        costs, rounds = self.costs_and_rounds(problem, state, progress)
        arms = problem.arms
        tuned = np.sqrt(2 * math.log(arms + 1) / ((self.horizon or rounds) * arms))
        costs = costs * (self.eta or tuned)
        return Strategy(
            lambda query: softmin(costs, query.eligible),
            # The tuned gamma shrinks with t, so each decision keeps its own.
            notes=lambda query, drawn: np.zeros(drawn.shape) + tuned / 2,
        )
