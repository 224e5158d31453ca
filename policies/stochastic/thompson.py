import math
from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from policies.core.base import ForgettingPolicy, State, Strategy
from policies.core.moments import NO_WEIGHT, MomentsPolicy, means_of, moments_in
from policies.core.problem import Bools, Floats, Problem, Progress, Query
from policies.core.shares import CONTENDERS_PER_DRAW, independent_win_shares

_MOST_DRAWS = 64
_CHEAP_CELLS = 2**12
"""Even a single decision takes this many draws over all arms, to refine its probability."""
_MOST_CELLS = 2**17
"""About the most that one query may draw, or sort over all its rows."""

_PriorCount = Annotated[float, Field(ge=0.01, le=1e12, examples=[0.5])]


class Thompson(MomentsPolicy, ForgettingPolicy):
    """Draw from each arm's posterior and play the best.

    It assumes fixed arms that tell nothing of one another. It needs no tuning and bears delay and
    bursts well. With many similar arms or a short test, `auto` learns faster; against an opponent,
    choose `exp3_ix` or `tsallis_inf`.

    See Russo et al. (2018). The Gaussian prior that is fitted to all arms is our own.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Thompson(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.89, 'b': 0.11}
    """

    name = "thompson"
    tolerates_lag = True
    choosing_parameters = frozenset({"model", "alpha", "beta", "prior_count"})

    model: Literal["auto", "beta", "gaussian"] = Field(
        "auto",
        description="auto is beta while every reward has been at an end of the range",
        examples=["gaussian"],
    )
    alpha: _PriorCount = Field(1.0, description="The beta model's prior successes")
    beta: _PriorCount = Field(1.0, description="The beta model's prior failures")
    prior_count: float = Field(
        2.0,
        ge=1,
        le=1e12,
        description="The gaussian model's prior: so many observations like those of all arms",
        examples=[10],
    )

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        moments = moments_in(state)
        untried = moments[0] == 0

        @cache
        def draws(samples: int) -> Floats:
            values = problem.value(self._draw(*moments, samples, rng))
            return np.sort(values.transpose(1, 2, 0), axis=2)[..., ::-1]

        def probabilities(query: Query) -> Floats:
            shares = independent_win_shares(draws(_samples(len(untried), query)), query.eligible)
            if problem.worth is None and untried.any():
                # These arms have one posterior, so they win equally often in expectation.
                alike = untried & query.eligible
                mean = (shares * alike).sum(axis=1) / np.maximum(alike.sum(axis=1), 1)
                shares = np.where(alike, mean[:, None], shares)
            return shares

        return Strategy(probabilities)

    def _draw(
        self, count: Floats, total: Floats, square: Floats, samples: int, rng: np.random.Generator
    ) -> Floats:
        """(M, R, K) draws of the mean reward."""
        shape = (samples, *count.shape)
        binary: Bools = np.full((len(count), 1), self.model == "beta")
        if self.model == "auto":
            binary = np.all(np.abs(total - square) <= NO_WEIGHT * count, axis=1, keepdims=True)
        draws = np.zeros(shape)
        if binary.any():
            wins, losses = np.maximum(total, 0), np.maximum(count - total, 0)
            draws = rng.beta(wins + self.alpha, losses + self.beta, shape)
        if not binary.all():
            mean, scale, freedom = self._student(count, total, square)
            draws = np.where(binary, draws, mean + scale * rng.standard_t(freedom, shape))
        return draws

    def _student(self, count: Floats, total: Floats, square: Floats) -> tuple[Floats, ...]:
        """The normal-inverse-gamma posterior of each mean: its centre, scale and freedom.

        The prior is fitted to all arms together, because amounts seldom fill their range.
        """
        seen = count.sum(axis=1, keepdims=True)
        centre = means_of(seen, total.sum(axis=1, keepdims=True))
        variance = square.sum(axis=1, keepdims=True) / np.maximum(seen, NO_WEIGHT) - centre**2
        variance = np.maximum(variance, 0.0) + 0.25 / (seen + 1) ** 2
        # Revenue is mostly zero. An arm that has had only zeros must still allow for a sale,
        # whose size is about the variance over the mean.
        sale = variance / np.maximum(np.minimum(centre, 1 - centre), variance)
        weight = count + self.prior_count
        mean = (total + self.prior_count * centre) / weight
        prior_square = self.prior_count * (centre**2 + variance + sale**2)
        spread = np.maximum((square + prior_square) / weight - mean**2, 0.0)
        return mean, np.sqrt(spread / weight), weight


def _samples(layers: int, query: Query) -> int:
    """Draws of each arm: a power of two, so that few sets of them are ever made."""
    rows, arms = query.eligible.shape
    wanted = max(query.turns, _CHEAP_CELLS // arms if layers == 1 else 1)
    for_each_row = _MOST_CELLS * layers / max(rows, layers)
    sortable = max(for_each_row / arms, math.sqrt(for_each_row / CONTENDERS_PER_DRAW))
    samples = min(wanted, _MOST_DRAWS, _MOST_CELLS / arms, sortable)
    return 1 << int(math.log2(max(samples, 1)))
