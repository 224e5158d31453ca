"""Count, sum and sum of squares for each arm: the whole state of most stochastic policies."""

import numpy as np

from policies.core.base import Migration, Policy, Previous, State, Table
from policies.core.problem import Floats, Ints, Observations, Problem
from policies.core.reward_transform import RewardTransform

NO_WEIGHT = 1e-9
"""Less weight than this is rounding left by an observation that was subtracted."""


def add_columns(table: Floats, layer: Ints, arm: Ints, *columns: Floats) -> None:
    """Add rows to an (L, K, len(columns)) table."""
    cells, flat = (layer * table.shape[1] + arm) * len(columns), table.reshape(-1)
    for index, column in enumerate(columns):
        np.add.at(flat, cells + index, column)


def add_moments(table: Floats, seen: Observations) -> None:
    weight = seen.weight
    add_columns(table, seen.layer, seen.arm, weight, weight * seen.reward, weight * seen.square)


def moments_in(state: State) -> tuple[Floats, Floats, Floats]:
    """Count, sum and sum of squares, each (L, K)."""
    table = np.where(state["moments"][..., :1] > NO_WEIGHT, state["moments"], 0.0)
    return table[..., 0], table[..., 1], table[..., 2]


def means_of(count: Floats, total: Floats) -> Floats:
    """Each arm's mean. An arm with no observation yet is taken to be like the others."""
    if count.all():
        return total / count
    pooled = (total.sum(axis=1) + NO_WEIGHT / 2) / (count.sum(axis=1) + NO_WEIGHT)
    return np.where(count > 0, total / np.maximum(count, NO_WEIGHT), pooled[:, None])


class MomentsPolicy(Policy):
    """A policy whose state is each arm's count, sum and sum of squares."""

    def tables(self, problem: Problem) -> dict[str, Table]:
        return {"moments": Table((3,))}

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        add_moments(state["moments"], seen)

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State:
        return state | {"moments": change.moments(state["moments"])}

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        if isinstance(previous.policy, MomentsPolicy) and len(self.tables(problem)) == 1:
            return self.in_new_range(problem, previous, {"moments": previous.state["moments"]})
        return super().migrate(problem, previous)

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        return {name: x for name, x in super().loss_warnings(problem).items() if name != "moments"}
