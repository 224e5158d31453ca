import numpy as np

from policies.core.base import Policy, State, Strategy, Table
from policies.core.problem import Observations, Problem, Progress
from policies.core.shares import normalized


class Uniform(Policy):
    """A plain A/B test.

    It assumes nothing, and gives the tightest estimate of every arm. Choose it to measure; choose
    any other policy to earn while measuring.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Uniform(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.5, 'b': 0.5}
    """

    name = "uniform"

    def tables(self, problem: Problem) -> dict[str, Table]:
        return {}

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        pass

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        return Strategy(lambda query: normalized(query.eligible))
