"""Worlds that work against the player."""

import numpy as np

from policies.core.base import Policy
from policies.core.problem import Floats, Ints, Problem
from policies.simulation.players import Offer, PolicyPlayer
from policies.simulation.worlds.base import Conditions, World


class Oblivious(World):
    """Arms pay fixed amounts, except that the one its target would play pays nothing.

    The rewards are fixed in advance, by playing a copy of the target policy. A deterministic policy
    then makes the same choices as its copy did.
    """

    stochastic = binary = False

    def __init__(self, amounts: Floats, target: Policy) -> None:
        self.amounts, self.target, self.problem = amounts, target, Problem(len(amounts))

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        arms = self.problem.arms
        copy = PolicyPlayer(self.target, self.problem, 1, rng)
        offer = Offer(1, np.ones((1, 1, arms), dtype=np.bool_), None)
        self._rewards = np.tile(self.amounts, (rounds, 1))
        # Each arm is first tried once, in random order. Small distinct rewards prevent later ties.
        self._rewards[:arms] = 0.01 * np.sqrt(np.arange(1, arms + 1) / arms)
        for played, rewards in enumerate(self._rewards):
            arm = copy.choose(offer)
            if played >= arms:
                rewards[arm] = 0.0
            copy.learn(
                rewards[arm], rewards[None, None] if self.target.needs_full_feedback else None
            )

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        rewards = self._rewards[None, played : played + turns]
        return Conditions(rewards, rewards)


class Undercutter(World):
    """A competitor who sets its price one step below our last one, or matches our lowest.

    The arms are rising prices. A visitor who is willing to pay ours buys from whoever is cheaper,
    tosses a coin in a tie, and stays with us in any case if loyal.
    """

    stochastic = False
    adaptive = True

    def __init__(self, prices: Floats, demand: Floats, loyal: float) -> None:
        names = tuple(f"{price:g}" for price in prices)
        self.problem = Problem(len(prices), prices, names=names)
        self.unit = float(prices.max())
        cheaper = (1 + np.sign(prices[:, None] - prices)) / 2
        self._sales_by_rival_price = demand * (loyal + (1 - loyal) * cheaper)

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        self._rival = np.full((runs, 1), self.problem.arms - 1)

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        means = self._sales_by_rival_price[self._rival]
        return Conditions(means, 1.0 * (rng.random((len(means), 1, 1)) < means))

    def observe(self, arms: Ints) -> None:
        self._rival = np.maximum(arms - 1, 0)
