"""The worlds in which the numbers are checked, each made for a number of rounds."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from policies.core.problem import Floats, Problem
from policies.simulation.worlds.base import Conditions, World
from policies.simulation.worlds.stochastic import Bernoulli, Switching
from policies.simulation.worlds.visitors import TwoKinds


class Seasonal(Bernoulli):
    """Rates that are multiplied by `level`, a function of the (turns, 1) round numbers."""

    def __init__(self, means: ArrayLike, level: Callable[[Floats], Floats]) -> None:
        super().__init__(means)
        self._level = level

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        return Conditions(self.means * self._level(played + np.arange(float(turns))[:, None]))


class Baskets(Bernoulli):
    """One visit in twenty buys, for a log-normal amount that is a sliver of the declared range."""

    def pay(self, means: Floats, rng: np.random.Generator) -> Floats:
        amount = 20 * means * rng.lognormal(-0.5, 1.0, means.shape)
        return np.where(rng.random(means.shape) < 0.05, np.minimum(amount, 1.0), 0.0)


def _waves(means: ArrayLike, rounds: int) -> World:
    return Seasonal(means, lambda t: 1 + 0.6 * np.sin(2 * np.pi * 3.3 * t / rounds))


def _slump(means: ArrayLike, rounds: int) -> World:
    return Seasonal(means, lambda t: np.where(t < 0.3 * rounds, 1.0, 0.2))


def _rise(rounds: int) -> World:
    """The worst arm becomes the best, while the favourite shows no sign of it."""
    return Seasonal([0.2, 0.25, 0.4], lambda t: np.where(t < rounds / 2, 1.0, [3.0, 1.0, 1.0]))


def _prices(rounds: int) -> World:
    prices = np.linspace(10, 40, 7)
    return Bernoulli(0.4 * np.exp(-prices / 20), Problem(7, prices))


Worlds = dict[str, Callable[[int], World]]

COVERAGE: Worlds = {
    "two close": lambda rounds: Bernoulli([0.10, 0.12]),
    "three apart": lambda rounds: Bernoulli([0.3, 0.5, 0.7]),
    "far apart": lambda rounds: Bernoulli([0.2, 0.8]),
    "five identical": lambda rounds: Bernoulli([0.1] * 5),
    "ten rare": lambda rounds: Bernoulli(np.linspace(0.02, 0.05, 10)),
    "one of ten": lambda rounds: Bernoulli([0.4] * 9 + [0.5]),
    "fifty": lambda rounds: Bernoulli(np.linspace(0.02, 0.2, 50)),
    "waves": lambda rounds: _waves([0.08, 0.10, 0.13], rounds),
    "slump": lambda rounds: _slump([0.10, 0.15, 0.20], rounds),
    "swap": lambda rounds: Switching([0.1, 0.2, 0.3], 1 + int(0.6 * rounds)),
    "flips": lambda rounds: Switching([0.2, 0.8], max(rounds // 4, 1)),
    "unseen rise": _rise,
    "baskets": lambda rounds: Baskets([2e-4, 2.5e-4, 3e-4]),
    "prices": _prices,
    "two kinds": lambda rounds: TwoKinds(0.3, 0.1),
}

POWER: Worlds = {"10% against 12%": COVERAGE["two close"]}

TIES: Worlds = {
    "two identical, steady": lambda rounds: Bernoulli([0.1, 0.1]),
    "two identical, waves": lambda rounds: _waves([0.3, 0.3], rounds),
    "two identical, slump": lambda rounds: _slump([0.5, 0.5], rounds),
    "two identical, baskets": lambda rounds: Baskets([2e-4, 2e-4]),
    "two best of four": lambda rounds: Bernoulli([0.2, 0.2, 0.5, 0.5]),
}
