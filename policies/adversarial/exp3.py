import math

import numpy as np
from pydantic import Field

from policies.adversarial.costs import CostPolicy, Horizon, LearningRate
from policies.core.base import State, Strategy
from policies.core.problem import Floats, Observations, Problem, Progress, Query
from policies.core.shares import normalized, softmin


class Exp3(CostPolicy):
    """Exponential weights for adversarial worlds, mixed with even exploration.

    It assumes nothing about the rewards. With `horizon` T, its expected regret against the best
    single arm is at most 2 sqrt(T K ln K). Single runs vary widely, which `exp3_ix` cures. Where
    the world may be benign, `tsallis_inf` has the same guarantee and learns much faster.

    From Lattimore and Szepesvari (2020), chapter 11. The even share adds gamma T to their bound.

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

        def probabilities(query: Query) -> Floats:
            return (1 - gamma) * softmin(costs, query.eligible) + gamma * normalized(query.eligible)

        return Strategy(probabilities)


class Exp3Ix(CostPolicy):
    """Exponential weights with steady results against an opponent who adapts.

    It assumes nothing about the rewards, and its regret is of order sqrt(T K ln K) with high
    probability, even against an opponent who reacts to our choices. Where the world may be benign,
    `tsallis_inf` learns faster.

    From Neu (2015), tuned as in Lattimore and Szepesvari (2020), chapter 12.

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
