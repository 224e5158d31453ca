import numpy as np
from pydantic import Field

from policies.core.base import ForgettingPolicy, State, Strategy
from policies.core.moments import MomentsPolicy, means_of, moments_in
from policies.core.problem import Floats, Problem, Progress, Query
from policies.core.shares import normalized, top_shares
from policies.stochastic.index import untried_first


class EpsilonGreedy(MomentsPolicy, ForgettingPolicy):
    """Play the best mean, or any arm with probability epsilon.

    It assumes fixed arms, and pays for its exploration for ever, so regret grows linearly. Choose
    it when a floor under every arm, or a rule that anyone can check, matters more than regret.
    Otherwise choose `auto`.

    From Sutton and Barto, chapter 2.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(EpsilonGreedy(epsilon=0.2), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.9, 'b': 0.1}
    """

    name = "epsilon_greedy"
    choosing_parameters = frozenset({"epsilon"})

    epsilon: float = Field(
        0.1, ge=0, le=1, description="The share of traffic that is spread evenly", examples=[0.05]
    )

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        count, total, _ = moments_in(state)
        values, pulls = problem.value(means_of(count, total)), count + progress.pending

        def probabilities(query: Query) -> Floats:
            greedy = top_shares(values, query.eligible)
            mixed = (1 - self.epsilon) * greedy + self.epsilon * normalized(query.eligible)
            return untried_first(pulls, query, lambda *_: mixed)

        return Strategy(probabilities)
