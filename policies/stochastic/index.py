"""Policies that play the arm with the highest index, answering for many turns at once.

Until feedback comes, each turn lowers only the index of the arm that it pulls. So a burst lowers
the highest indices to one common level, which bisection finds without playing the turns.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policies.core.base import ForgettingPolicy, State, Strategy
from policies.core.moments import MomentsPolicy, means_of, moments_in
from policies.core.problem import Bools, Floats, Problem, Progress, Query
from policies.core.shares import normalized, top_shares

_BISECTIONS = 20
_MARGIN = 1e-9
_TRIED = 0.5
"""Weights are fractional under forgetting and delay; an arm with less than this is untried."""


@dataclass(frozen=True)
class Index:
    """A score for each arm that never rises with its pulls. Arrays have K columns."""

    at: Callable[[Floats], Floats]
    """From pulls to the score."""
    pulls_at: Callable[[Floats], Floats]
    """From a column of levels to the pulls at which the score falls to it, possibly infinite."""


def turn_shares(index: Index, pulls: Floats, eligible: Bools, turns: Floats) -> Floats:
    """The shares of playing the highest index a column of `turns` times. Ties split evenly."""
    if turns.max() == 1:
        return top_shares(index.at(pulls), eligible)

    def turns_above(level: Floats) -> Floats:
        wanted = np.maximum(np.ceil(index.pulls_at(level) - pulls), 0.0)
        return np.minimum(wanted, turns) * eligible

    def highest(scores: Floats) -> Floats:
        top: Floats = np.where(eligible, scores, -np.inf).max(axis=1, keepdims=True)
        return top

    high, low = highest(index.at(pulls)) + _MARGIN, highest(index.at(pulls + turns)) - _MARGIN
    enough = turns_above(low)
    few = np.zeros_like(enough)
    for _ in range(_BISECTIONS):
        level = (low + high) / 2
        taken = turns_above(level)
        over = taken.sum(axis=1, keepdims=True) >= turns
        low, enough = np.where(over, level, low), np.where(over, taken, enough)
        high, few = np.where(over, high, level), np.where(over, few, taken)
        if (enough.sum(axis=1, keepdims=True) == turns).all():
            break
    # What lies between the two levels is a tie.
    missing = turns - few.sum(axis=1, keepdims=True)
    return normalized(few + missing * normalized(enough - few))


def untried_first(pulls: Floats, query: Query, then: Callable[[Floats, Floats], Floats]) -> Floats:
    """One turn for each untried arm. `then` shares out the rest, from the pulls and turns left."""
    untried = (pulls < _TRIED) & query.eligible
    left = np.maximum(query.turns - untried.sum(axis=1, keepdims=True), 0.0)
    rest = then(np.where(pulls < _TRIED, 1.0, pulls), np.maximum(left, 1.0))
    return normalized(untried + left * rest) if untried.any() else rest


class IndexPolicy(MomentsPolicy, ForgettingPolicy):
    """Tries each arm once, then plays the highest index. Pending decisions count as pulls."""

    @abstractmethod
    def index(self, problem: Problem, means: Floats, rounds: Floats) -> Index:
        """From the (L, K) mean rewards and the (L, 1) value of t, which is at least 2."""

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        count, total, _ = moments_in(state)
        means, pulls = means_of(count, total), count + progress.pending
        # Counted from the state, t takes in priors and fades with `half_life` as the pulls do.
        rounds = pulls.sum(axis=1, keepdims=True)

        def probabilities(query: Query) -> Floats:
            index = self.index(problem, means, np.maximum(rounds + query.turns - 1, 2.0))
            return untried_first(
                pulls, query, lambda tried, turns: turn_shares(index, tried, query.eligible, turns)
            )

        return Strategy(probabilities)
