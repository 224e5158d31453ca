"""What a simulated world must do. R is runs, K arms, and a turn is one decision of each run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from policies.core.problem import Bools, Contexts, Floats, Ints, Problem


@dataclass(frozen=True)
class Conditions:
    """The state of a world during some turns. Each array is (R or 1, turns or 1, K)."""

    means: Floats
    """Expected rewards, before prices."""
    rewards: Floats | None = None
    """What every arm pays, if the world draws that itself. Otherwise `World.pay` is called."""
    eligible: Bools | None = None
    contexts: Contexts | None = None
    """R x turns rows, run by run. Present whenever the problem has context."""


class World(ABC):
    """A source of rewards with known means. The attributes say how it can be played."""

    problem: Problem
    stochastic: bool = True
    """If false, its rewards have no expectation, so there is no pseudo-regret."""
    adaptive: bool = False
    """It reacts to each decision, so it cannot be played several turns at a time."""
    length: int | None = None
    """How many rounds it has, if it ends."""
    bounded: bool = True
    """Its rewards lie from 0 to 1, as regret bounds assume."""
    binary: bool = True
    """Its rewards are 0 or 1."""
    unit: float = 1.0
    """What a value of 1 is in the world's own units, such as money."""

    def known_parameters(self) -> dict[str, object]:
        """What a user would know of this world, for the policies that have such parameters."""
        return {}

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:  # noqa: B027
        """Begin afresh. Each player meets the same world, because it gets the same generator."""

    @abstractmethod
    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        """The conditions of the next turns, after `played` rounds."""

    def pay(self, means: Floats, rng: np.random.Generator) -> Floats:
        """A reward for each mean."""
        return (rng.random(means.shape) < means).astype(np.float64)

    def observe(self, arms: Ints) -> None:  # noqa: B027
        """See the (R, turns) arms that were just played."""
