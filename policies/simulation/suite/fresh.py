"""Worlds that `auto` was never tuned on, to measure it without that advantage.

They were fixed before any policy was run on them. Do not choose constants or steps by their
results, and do not adjust a world after seeing one.
"""

import numpy as np
from numpy.random import Generator

from policies.core.problem import Bools, Floats, Problem
from policies.simulation.suite.rate_curves import Family, RateCurve
from policies.simulation.suite.trials import Trial
from policies.simulation.suite.worlds import Drawn, Prices
from policies.simulation.worlds.base import Conditions


def variants(low: float, high: float, spread: float) -> Family:
    """Variants of one page: a base rate, and a log-normal factor for each arm."""

    def family(rng: Generator, shape: tuple[int, int]) -> RateCurve:
        rates = rng.uniform(low, high, (shape[0], 1)) * rng.lognormal(0, spread, shape)
        return lambda time: np.minimum(rates, 0.95)

    return family


def novelty(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Every arm but the first is new, and draws up to twice its lasting rate at the start."""
    lasting = variants(0.03, 0.08, 0.15)(rng, shape)
    boost = rng.random(shape) * (np.arange(shape[1]) > 0)
    return lambda time: lasting(time) * (1 + boost * np.exp(-time / 0.1))


def weekends(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Over four weeks, two days in seven bring an audience with other tastes."""
    weekday, taste = variants(0.03, 0.08, 0.2)(rng, shape), rng.lognormal(0, 0.3, shape)
    return lambda time: weekday(time) * (taste if 28 * time % 7 >= 5 else 1.0)


def outages(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Providers succeed 90% to 99% of the time. Each has three outages of up to 3% of the run."""
    usual, start = rng.uniform(0.9, 0.99, shape), rng.random((3, *shape))
    end = start + rng.uniform(0.005, 0.03, start.shape)
    return lambda time: np.where(((start <= time) & (time < end)).any(axis=0), 0.2, usual)


def uneven_demand(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Constant elasticity, but some prices look like bargains and outsell a lower one."""
    each, price = (shape[0], 1), np.linspace(1, 9, shape[1])
    curve = rng.uniform(0.05, 0.15, each) * price ** -rng.uniform(0.7, 1.3, each)
    rates = curve * np.where(rng.random(shape) < 0.3, 1.4, 1.0)
    return lambda time: rates


class Ratings(Drawn):
    """Every decision is rated with 1 to 5 stars."""

    unit, binary = 4.0, False

    def __init__(self, arms: int, family: Family) -> None:
        super().__init__(arms, family)
        self.problem = Problem(arms, low=1.0, high=5.0)

    def pay(self, means: Floats, rng: Generator) -> Floats:
        return rng.binomial(4, means) / 4


class StockOuts(Drawn):
    """In each twentieth of a run, a random third of the items but the first is out of stock."""

    def start(self, runs: int, rounds: int, rng: Generator) -> None:
        super().start(runs, rounds, rng)
        self._in_stock: Bools = rng.random((20, runs, 1, self.problem.arms)) > 1 / 3
        self._in_stock[..., 0] = True

    def conditions(self, played: int, turns: int, rng: Generator) -> Conditions:
        eligible = self._in_stock[played * 20 // self._rounds]
        return Conditions(super().conditions(played, turns, rng).means, eligible=eligible)


FRESH = {
    "two-variants": Trial(Drawn(2, variants(0.02, 0.1, 0.1)), length=0.2),
    "small-site": Trial(Drawn(4, variants(0.05, 0.2, 0.3)), length=0.02),
    "rare-sales": Trial(Drawn(6, variants(0.001, 0.004, 0.3)), length=0.3),
    "ratings": Trial(Ratings(12, variants(0.6, 0.75, 0.08)), length=0.05),
    "stock-outs": Trial(StockOuts(30, variants(0.01, 0.04, 0.4))),
    "novelty": Trial(Drawn(5, novelty)),
    "weekends": Trial(Drawn(6, weekends)),
    "outages": Trial(Drawn(3, outages), length=0.5),
    "uneven-demand": Trial(Prices(9, uneven_demand), length=0.3),
}
