"""Worlds that replay a user's table."""

import numpy as np

from policies.core.problem import Contexts, Floats, Ints, Problem
from policies.simulation.worlds.base import Conditions, World


class Recorded(World):
    """Replays recorded outcomes: a row for each round, a column for each arm."""

    stochastic = False

    def __init__(self, outcomes: Floats, problem: Problem | None = None) -> None:
        """The (rounds, K) outcomes are in the units of the problem's range."""
        self.problem = problem or Problem(outcomes.shape[1])
        self.outcomes, self.rewards = outcomes, self.problem.rescale(outcomes)
        self.length = len(outcomes)
        self.unit = abs(self.problem.best - self.problem.worst)
        self.binary = bool(np.isin(self.rewards, (0, 1)).all())

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        rewards = self.rewards[None, played : played + turns]
        return Conditions(rewards, rewards)


class Labelled(World):
    """The arms are labels, and only a row's own label pays 1, so pseudo-regret counts mistakes.

    Each run shuffles the rows. `kinds` says how each column of context was read.
    """

    def __init__(
        self, problem: Problem, contexts: Contexts, labels: Ints, kinds: dict[str, str]
    ) -> None:
        self.problem, self.contexts, self.labels, self.kinds = problem, contexts, labels, kinds
        self.length = len(labels)

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        self._order = np.array([rng.permutation(len(self.labels))[:rounds] for _ in range(runs)])

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        rows = self._order[:, played : played + turns]
        right = (self.labels[rows][..., None] == np.arange(self.problem.arms)).astype(np.float64)
        return Conditions(right, right, contexts=self.contexts.take(rows.ravel()))
