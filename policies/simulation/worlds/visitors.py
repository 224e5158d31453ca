"""Synthetic worlds in which the best arm depends on the visitor, or only seems to."""

from abc import abstractmethod

import numpy as np

from policies.core.problem import Contexts, Floats, Problem
from policies.simulation.worlds.base import Conditions, World


class Visitors(World):
    """A world with context. Its numbers are normal, but the policy sees them skewed and scaled."""

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        rows, problem = self._runs * turns, self.problem
        hidden = rng.standard_normal((rows, problem.numbers))
        kinds = rng.integers(
            [n or 20 for n in problem.categories], size=(rows, len(problem.categories))
        )
        means = self.means(Contexts(hidden, kinds), played).reshape(self._runs, turns, -1)
        place = np.arange(problem.numbers)
        shown = np.where(place % 2, np.exp(hidden), hidden + 50) * 1e3 ** (place % 5 - 2)
        return Conditions(means, contexts=Contexts(shown, kinds) if problem.has_context else None)

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        self._runs, self._rounds = runs, rounds
        self.settle(rng)

    def settle(self, rng: np.random.Generator) -> None:
        """Draw whatever stays fixed through the rounds."""

    @abstractmethod
    def means(self, visitors: Contexts, played: int) -> Floats:
        """(rows, K)"""


class TwoKinds(Visitors):
    """Two kinds of visitor with opposite tastes, among `idle` numbers that mean nothing."""

    def __init__(
        self, high: float = 0.04, low: float = 0.03, idle: int = 0, swaps: bool = False
    ) -> None:
        self.problem = Problem(2, numbers=idle, categories=(2,))
        self._rates, self._swaps = np.array([[high, low], [low, high]]), swaps

    def means(self, visitors: Contexts, played: int) -> Floats:
        swapped = self._swaps and 2 * played >= self._rounds
        return self._rates.take(visitors.categories[:, 0] ^ swapped, axis=0)


class Segments(Visitors):
    """Equally common kinds of visitor, with a row of the arms' rates for each."""

    def __init__(self, rates: Floats) -> None:
        self.problem, self._rates = Problem(rates.shape[1], categories=(len(rates),)), rates

    def means(self, visitors: Contexts, played: int) -> Floats:
        return self._rates.take(visitors.categories[:, 0], axis=0)


class Irrelevant(Visitors):
    """Ten arms with rates from 2% to 5% for everyone, and eight features that mean nothing."""

    problem = Problem(10, numbers=5, categories=(2, 5, None))

    def means(self, visitors: Contexts, played: int) -> Floats:
        return np.tile(np.linspace(0.02, 0.05, 10), (len(visitors.numbers), 1))


class Tastes(Visitors):
    """Click rates near 5% that depend on three of eight features, one of them through a hump."""

    problem = Problem(10, numbers=5, categories=(2, 5, None))

    def settle(self, rng: np.random.Generator) -> None:
        self._effects = 0.3 * rng.standard_normal((8, self.problem.arms))

    def means(self, visitors: Contexts, played: int) -> Floats:
        numbers, kinds = visitors.numbers, visitors.categories
        causes = [np.ones(len(numbers)), numbers[:, 1], 2 * np.exp(-(numbers[:, 0] ** 2)) - 1]
        effect = np.column_stack([*causes, np.eye(5)[kinds[:, 1]]]) @ self._effects
        return _chance(effect + 0.5 * kinds[:, :1] - 3.2)


class Catalogue(Visitors):
    """Many arms, whose features explain most of their appeal to each of three kinds of visitor."""

    def __init__(self, arms: int = 200) -> None:
        self._arms = arms
        self.settle(np.random.default_rng(0))

    def settle(self, rng: np.random.Generator) -> None:
        features = rng.standard_normal((self._arms, 4))
        self.problem = Problem(self._arms, features=features * [1, 1e3, 1e-3, 7], categories=(3,))
        tastes = 0.2 * (rng.standard_normal(4) + rng.standard_normal((3, 4)))
        self._rates = _chance(tastes @ features.T + 0.15 * rng.standard_normal(self._arms) - 3.5)

    def means(self, visitors: Contexts, played: int) -> Floats:
        rates: Floats = self._rates[visitors.categories[:, 0]]
        return rates


class Budgets(Visitors):
    """Nine prices, and two kinds of visitor of whom one will pay twice as much."""

    _prices = np.linspace(10, 50, 9)
    problem = Problem(9, _prices, categories=(2,))

    def means(self, visitors: Contexts, played: int) -> Floats:
        budget = 20.0 * (1 + visitors.categories[:, :1])
        return 0.2 * _chance(5 * (1 - self._prices / budget))


def _chance(log_odds: Floats) -> Floats:
    chance: Floats = 1 / (1 + np.exp(-log_odds))
    return chance
