"""Worlds whose rewards are drawn afresh each round, whatever the player does."""

import numpy as np
from numpy.typing import ArrayLike

from policies.core.problem import Floats, Problem
from policies.simulation.worlds.base import Conditions, World


class Bernoulli(World):
    """Arms that pay 0 or 1 at fixed rates: (K,), or (R, K) to give each run its own."""

    def __init__(self, means: ArrayLike, problem: Problem | None = None) -> None:
        self.means: Floats = np.atleast_2d(np.asarray(means, dtype=np.float64))[:, None, :]
        self.problem = problem or Problem(self.means.shape[-1])

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        return Conditions(self.means)


class Gaussian(Bernoulli):
    """Arms that pay their mean plus normal noise."""

    bounded = binary = False

    def __init__(self, means: ArrayLike, sigma: float = 1.0) -> None:
        super().__init__(means)
        self.sigma = sigma

    def pay(self, means: Floats, rng: np.random.Generator) -> Floats:
        return means + self.sigma * rng.standard_normal(means.shape)


class Switching(Bernoulli):
    """Each arm takes over its neighbour's rate every `period` rounds."""

    def __init__(self, means: ArrayLike, period: int) -> None:
        super().__init__(means)
        self.period = period

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        switches = (played + np.arange(turns)) // self.period
        arms = self.problem.arms
        return Conditions(self.means[:, 0, (np.arange(arms) - switches[:, None]) % arms])


class Drifting(Bernoulli):
    """Each rate swings between the lowest and highest given, once a `period`, out of step."""

    def __init__(self, means: ArrayLike, period: int) -> None:
        super().__init__(means)
        self.period = period

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        arms = self.problem.arms
        phase = (played + np.arange(turns))[:, None] / self.period - np.arange(arms) / arms
        height = (1 + np.cos(2 * np.pi * phase)) / 2
        lowest = self.means.min(axis=2, keepdims=True)
        return Conditions(lowest + np.ptp(self.means, axis=2, keepdims=True) * height)


class Correlated(Bernoulli):
    """One hidden draw in each round decides the rewards of all arms.

    So whoever responds to an arm would respond to every arm with a higher rate. The known
    pseudo-rewards are the true conditional means plus `slack`.
    """

    def __init__(self, means: ArrayLike, slack: float = 0.05) -> None:
        arms = np.shape(means)[-1]
        super().__init__(means, Problem(arms, names=tuple(map(str, range(1, arms + 1)))))
        self.slack = slack

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        self._runs = runs

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        responds = rng.random((self._runs, turns, 1)) < self.means
        return Conditions(self.means, responds.astype(np.float64))

    def known_parameters(self) -> dict[str, object]:
        rates, names = self.means[0, 0], self.problem.names
        rules = []
        for name, rate in zip(names, rates, strict=True):
            both = np.minimum(rates, rate)
            for reward, joint, chance in ((0, rates - both, 1 - rate), (1, both, rate)):
                if chance > 0:
                    bounds = np.minimum(joint / chance + self.slack, 1.0).tolist()
                    bounds = dict(zip(names, bounds, strict=True))
                    rules.append({"given": name, "reward": reward, "bounds": bounds})
        return {"pseudo_rewards": rules}
