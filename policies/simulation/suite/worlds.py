"""Worlds in which each run has rates of its own."""

import numpy as np
from numpy.random import Generator

from policies.core.problem import Bools, Floats, Problem
from policies.simulation.suite.rate_curves import Family, steady
from policies.simulation.worlds.base import Conditions, World


class Drawn(World):
    """Arms that pay 0 or 1, at rates that follow a curve drawn from a family."""

    def __init__(self, arms: int, family: Family) -> None:
        self.problem = Problem(arms)
        self._family = family

    def start(self, runs: int, rounds: int, rng: Generator) -> None:
        self._rounds = rounds
        self._curve = self._family(rng, (runs, self.problem.arms))

    def conditions(self, played: int, turns: int, rng: Generator) -> Conditions:
        return Conditions(self._curve((played + turns / 2) / self._rounds)[:, None])


class Turnover(Drawn):
    """A few arms are live at a time. Now and then the oldest leaves and a new one comes."""

    def __init__(self, arms: int, live: int, family: Family) -> None:
        super().__init__(arms, family)
        self._live = live

    def conditions(self, played: int, turns: int, rng: Generator) -> Conditions:
        oldest = played * (self.problem.arms - self._live + 1) // self._rounds
        place = np.arange(self.problem.arms) - oldest
        eligible: Bools = (place >= 0) & (place < self._live)
        return Conditions(
            super().conditions(played, turns, rng).means, eligible=eligible[None, None]
        )


class Revenue(World):
    """Few visitors buy, and order sizes are log-normal. Arms differ in both."""

    unit, binary = 1000.0, False
    _SIGMA = 1.0

    def __init__(self, arms: int) -> None:
        self.problem = Problem(arms, high=self.unit)

    def start(self, runs: int, rounds: int, rng: Generator) -> None:
        shape = (runs, 1, self.problem.arms)
        self._buys = rng.uniform(0.02, 0.05, shape)
        self._size = rng.uniform(15, 25, shape) / self.unit

    def conditions(self, played: int, turns: int, rng: Generator) -> Conditions:
        shape = (len(self._buys), turns, self.problem.arms)
        bought = rng.random((*shape[:2], 1)) < self._buys
        luck = rng.lognormal(-(self._SIGMA**2) / 2, self._SIGMA, (*shape[:2], 1))
        return Conditions(self._buys * self._size, np.minimum(bought * self._size * luck, 1.0))


class Latency(Drawn):
    """Calls take about 200 ms of a declared 10 s, and one in 500 times out."""

    unit, binary = 10_000.0, False
    _SIGMA, _TIMEOUTS = 0.5, 0.002

    def __init__(self, arms: int) -> None:
        super().__init__(arms, steady(1 - 300 / self.unit, 1 - 170 / self.unit))
        self.problem = Problem(arms, high=self.unit, minimize=True)

    def pay(self, means: Floats, rng: Generator) -> Floats:
        usual = 1 - means / (1 - self._TIMEOUTS)
        took = usual * rng.lognormal(-(self._SIGMA**2) / 2, self._SIGMA, means.shape)
        return np.where(rng.random(means.shape) < self._TIMEOUTS, 0.0, 1 - took)


class Prices(Drawn):
    """Prices from 5 to 45. With `most` above 1, orders have several units."""

    _MEAN_ORDER = 2.0

    def __init__(self, arms: int, family: Family, most: int = 1) -> None:
        super().__init__(arms, family)
        prices = np.linspace(5, 45, arms)
        self.problem = Problem(arms, prices, high=most)
        self.unit, self.binary = prices.max() * most, most == 1
        self._order = self._MEAN_ORDER / most if most > 1 else 1.0

    def conditions(self, played: int, turns: int, rng: Generator) -> Conditions:
        return Conditions(super().conditions(played, turns, rng).means * self._order)

    def pay(self, means: Floats, rng: Generator) -> Floats:
        most = self.problem.best
        units = np.minimum(rng.geometric(1 / self._MEAN_ORDER, means.shape), most)
        return super().pay(means / self._order, rng) * units / most


class Headlines(World):
    """Each run is the next real test, with its observed click rates as the truth."""

    def __init__(self, tests: list[list[float]]) -> None:
        self.problem = Problem(max(map(len, tests)))
        self._rates = np.array([t + [np.nan] * (self.problem.arms - len(t)) for t in tests])

    def start(self, runs: int, rounds: int, rng: Generator) -> None:
        rates = self._rates[np.arange(runs) % len(self._rates), None]
        self._scene = Conditions(np.nan_to_num(rates), eligible=~np.isnan(rates))

    def conditions(self, played: int, turns: int, rng: Generator) -> Conditions:
        return self._scene
