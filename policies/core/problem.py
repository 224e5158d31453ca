"""What a policy is told: the problem, its observations and the queries it must answer.

Shapes use K for arms, n for rows of observations or queries, and L for layers. A layer is one
independent copy of a policy's sums, along the first axis of every table. The simulator has a layer
for each run. The service has several for one experiment: see `policies.learning.layers`.
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

MISSING = -1
"""The code of a category that a request left out."""


@dataclass(frozen=True)
class Contexts:
    """Raw feature values, one row for each observation or query."""

    numbers: Floats
    """(n, Problem.numbers): any finite value on any scale, or NaN when missing."""
    categories: Ints
    """(n, len(Problem.categories)): a listed value's index, a 31-bit hash of text, or MISSING."""

    def take(self, rows: Ints | Bools | slice) -> "Contexts":
        return Contexts(self.numbers[rows], self.categories[rows])


class Resolution(NamedTuple):
    """How many columns context features get: see `policies.features.layout`."""

    knots: int
    """The columns of each number."""
    words: int
    """The columns of each category that takes any text."""
    budget: int
    """The columns that all numbers share. Pairs of categories may take half as many."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What a policy is told about an experiment, in the terms that its owner used.

    An arm that is paused or removed keeps its row here. It is simply never eligible.
    """

    arms: int
    prices: Floats | None = None
    _: KW_ONLY
    margins: Floats | None = None
    """(K,): each price less its unit cost. If left out, the prices are the margins."""
    low: float = 0.0
    high: float = 1.0
    """The range of a reward. With prices, a reward is the number of units sold."""
    minimize: bool = False
    features: Floats | None = None
    """(K, F): numbers on any scale that describe each arm, NaN when missing."""
    numbers: int = 0
    """How many context features are numbers."""
    categories: tuple[int | None, ...] = ()
    """For each categorical context feature, how many values it lists; None for any text."""
    names: tuple[str, ...] = ()
    """The arms' names, for parameters that refer to arms."""
    resolution: Resolution | None = None
    """The resolution of the sums learned so far. If None, it follows from the number of arms."""

    @cached_property
    def worst(self) -> float:
        return self.high if self.minimize else self.low

    @cached_property
    def best(self) -> float:
        return self.low if self.minimize else self.high

    @cached_property
    def worth(self) -> tuple[Floats, Floats] | None:
        """With prices, the (K,) offsets and slopes that turn a rescaled reward into its `value`."""
        margins = self.prices if self.margins is None else self.margins
        if margins is None:
            return None
        profits = np.outer(margins, [self.low, self.high])
        span = float(np.ptp(profits)) or 1.0
        return (profits[:, 0] - profits.min()) / span, margins * (self.high - self.low) / span

    @property
    def slopes(self) -> Floats:
        """(K,): the value of one unit of rescaled reward. Negative for an arm sold at a loss."""
        return np.ones(self.arms) if self.worth is None else self.worth[1]

    def rescale(self, reward: Floats) -> Floats:
        """From the caller's units to a reward from 0 (worst) to 1 (best)."""
        return (reward - self.worst) / (self.best - self.worst)

    @property
    def origin(self) -> float:
        """The rescaled reward of an arm that nobody sees: 0 if that is in range, else the worst."""
        return self.worst / (self.worst - self.best) if self.worst < 0 <= self.best else 0.0

    @property
    def has_context(self) -> bool:
        return bool(self.numbers or self.categories)

    def value(self, reward: Floats, arm: Ints | slice = slice(None)) -> Floats:
        """What a reward is worth, in [0, 1] for all arms alike. This is what a policy maximizes.

        Takes (..., K) rewards, or (n,) rewards with their (n,) arms.
        """
        if self.worth is None:
            return reward
        offset, slope = self.worth
        return offset[arm] + slope[arm] * reward

    def neutral_contexts(self, rows: int) -> Contexts | None:
        """Contexts in which every feature is missing."""
        if not self.has_context:
            return None
        numbers = np.full((rows, self.numbers), np.nan)
        return Contexts(numbers, np.full((rows, len(self.categories)), MISSING))


@dataclass(frozen=True)
class Observations:
    """Outcomes of decisions, oldest first. Each array is (n,) unless it says otherwise."""

    layer: Ints
    arm: Ints
    reward: Floats
    """Rescaled so that 0 is worst and 1 is best. Outside that range for Gaussian worlds, and for
    a click in a low slot, which counts as a large reward with a small weight."""
    square: Floats
    """The mean squared reward. It equals `reward` whenever the rewards were all 0 or 1."""
    weight: Floats
    """How many observations the row stands for. A negative weight subtracts them."""
    probability: Floats
    """The probability that the arm had when it was drawn."""
    note: Floats
    """What `Strategy.notes` recorded with the decision, kept to single precision."""
    age: Floats
    """How many decisions have been made since."""
    eligible: Bools | None = None
    """(n, K) or (1, K). Left out when all arms were, and for separable policies."""
    contexts: Contexts | None = None
    """Present whenever the problem has context."""

    @classmethod
    def of(cls, arm: Ints, reward: Floats, **given: Any) -> Self:
        """Single, fresh observations in layer 0, except for the fields that are given."""
        zeros, ones = np.zeros(len(arm)), np.ones(len(arm))
        usual: dict[str, Any] = {
            "layer": np.zeros(len(arm), dtype=np.int64),
            "square": reward * reward,
            "weight": ones,
            "probability": ones,
            "note": zeros,
            "age": zeros,
        }
        return cls(arm=arm, reward=reward, **(usual | given))

    def exposed(self, exposure: Floats, origin: Floats | float) -> Self:
        """These observations from lower slots, as the equivalent ones from the top slot."""
        return replace(
            self,
            weight=self.weight * exposure,
            reward=origin + (self.reward - origin) / exposure,
            square=origin**2 + (self.square - origin**2) / exposure,
        )

    def take(self, rows: Ints | Bools | slice) -> Self:
        taken = {name: getattr(self, name)[rows] for name in _COLUMNS}
        if self.eligible is not None and len(self.eligible) == len(self.arm):
            taken["eligible"] = self.eligible[rows]
        return replace(self, **taken, contexts=self.contexts and self.contexts.take(rows))


_COLUMNS = ("layer", "arm", "reward", "square", "weight", "probability", "note", "age")


@dataclass(frozen=True)
class Progress:
    """How far the experiment has come."""

    decisions: int
    """t: the decisions made since this policy took over, in each layer."""
    pending: Floats
    """(L, K): the weight of decisions that were served but are not in the state yet."""


@dataclass(frozen=True)
class Query:
    """Rows to choose for. With one layer all rows share it; otherwise row i uses layer i."""

    eligible: Bools
    """(n, K), or (1, K) for all rows alike. Each row has at least one eligible arm."""
    turns: int = 1
    """How many decisions will be drawn from each layer's answer before it learns again."""
    contexts: Contexts | None = None
    """Present whenever the problem has context."""
