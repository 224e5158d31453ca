"""Each arm's count, sum, sum of squares and summed exposure, kept whatever the policy.

They are an (L, K, 4) table in the caller's units. The stats and a new policy start from them.
"""

import numpy as np

from policies.core.moments import NO_WEIGHT, add_columns
from policies.core.problem import Floats, Ints, Observations, Problem

COUNT, SUM, SQUARES, EXPOSURE = range(4)


def add_totals(
    table: Floats, layer: Ints, arm: Ints, weight: Floats, reward: Floats, exposure: Floats
) -> None:
    total = weight * reward
    add_columns(table, layer, arm, weight, total, total * reward, weight * exposure)


def as_observations(problem: Problem, totals: Floats, arm: Ints | None = None) -> Observations:
    """Rows of totals as rescaled observations, without empty rows. By default row i is arm i."""
    arm = np.arange(len(totals)) if arm is None else arm
    seen = totals[:, COUNT] > NO_WEIGHT
    count, total, squares, exposure = totals[seen].T
    worst, span = problem.worst, problem.best - problem.worst
    reward = np.clip((total - count * worst) / span, 0.0, count)
    # A narrow range far from zero loses the squares to rounding; they must at least be possible.
    square = (squares - 2 * worst * total + count * worst**2) / span**2
    square = np.clip(square, reward**2 / count, reward)
    plain = Observations.of(arm[seen], reward / count, square=square / count, weight=count)
    return plain.exposed(np.maximum(exposure, NO_WEIGHT) / count, problem.origin)


def likely_squares(problem: Problem, known: Floats, count: Floats, total: Floats) -> Floats:
    """Sums of squares for rewards of which only the count and total are given.

    They get the spread of the (K, 4) totals that are `known`, else that of all-or-nothing rewards.
    """
    pooled = as_observations(problem, known.sum(axis=0)[None])
    mean = problem.rescale(total / np.maximum(count, NO_WEIGHT))
    widest = (pooled.reward * (1 - pooled.reward)).sum()
    spread = (pooled.square - pooled.reward**2).sum() / widest if widest > NO_WEIGHT else 1.0
    # A few rewards that happen to be alike do not show that all are.
    spread = max(spread, 1 / max(pooled.weight.sum(), 1.0))
    variance = np.clip(spread, 0.0, 1.0) * mean * (1 - mean) * (problem.best - problem.worst) ** 2
    squares: Floats = count * variance + total**2 / np.maximum(count, NO_WEIGHT)
    return squares
