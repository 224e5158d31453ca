"""Cumulative cost for each arm: the state of the policies that assume nothing about the world.

Cost is kept relative to what the learner paid, over the rounds in which an arm was eligible.
Otherwise an arm would look the better the more often it was absent, and a new arm best of all.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from policies.core.base import ForgettingPolicy, Migration, Previous, State, Table
from policies.core.moments import add_moments, means_of, moments_in
from policies.core.problem import Floats, Observations, Problem, Progress
from policies.core.reward_transform import RewardTransform
from policies.core.totals import as_observations

Horizon = Annotated[
    int | None,
    Field(ge=1, le=10**15, description="How many decisions to tune for", examples=[10_000]),
]
LearningRate = Annotated[
    float | None,
    Field(
        gt=0,
        le=1e6,
        description="The learning rate: a cost c multiplies a weight by exp(-eta c)",
        examples=[0.1],
    ),
]


class CostPolicy(ForgettingPolicy):
    """A policy whose state is each arm's cumulative cost, where cost is 1 - value."""

    separable = False

    def tables(self, problem: Problem) -> dict[str, Table]:
        # The moments hold only what was learned elsewhere, with no probabilities to divide by.
        return {"cost": Table(), "rounds": Table(per_arm=False), "moments": Table((3,))}

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        cost = seen.weight * (1 - problem.value(seen.reward, seen.arm))
        np.add.at(state["cost"], (seen.layer, seen.arm), cost / self.divisor(seen))
        layers = len(state["rounds"])
        if seen.eligible is not None and len(seen.eligible) > 1:
            np.subtract.at(state["cost"], seen.layer, cost[:, None] * seen.eligible)
        else:
            eligible = True if seen.eligible is None else seen.eligible
            state["cost"] -= np.bincount(seen.layer, cost, layers)[:, None] * eligible
        state["rounds"] += np.bincount(seen.layer, seen.weight, layers)

    def divisor(self, seen: Observations) -> Floats:
        """What the played arm's cost is divided by, to stand for the rounds it was not played."""
        return seen.probability

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        np.add.at(state["cost"], seen.layer, relative_costs(problem, seen, rewards))
        np.add.at(state["rounds"], seen.layer, seen.weight)

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        add_moments(state["moments"], seen)

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        """A default reward cannot be subtracted once its cost has changed. So earlier decisions
        move to the totals, and the costs go on from where they stood, less what those will add.
        """
        if not isinstance(previous.policy, CostPolicy):
            return None
        if _values_alike(problem, previous) and (same := super().migrate(problem, previous)):
            return same
        idle = Progress(0, np.zeros((1, problem.arms)))
        before = revalued(problem, previous, previous.weighted)
        costs, rounds = previous.policy.costs_and_rounds(problem, before, idle)
        of_totals = {"cost": np.zeros(costs.shape), "rounds": np.zeros(1)}
        of_totals["moments"] = _moments_of(problem, previous.totals)
        of_totals_costs, of_totals_rounds = self.costs_and_rounds(problem, of_totals, idle)
        rest = {"cost": costs - of_totals_costs, "rounds": (rounds - of_totals_rounds)[:, 0]}
        return Migration(rest, from_totals=True)

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        lost = "Each arm's cumulative cost is lost. Arms start from their plain means."
        return {"cost": lost}

    def regret_bound(self, arms: int, rounds: int) -> float | None:
        """The most regret to expect from any rewards in range, if these parameters promise one.

        It assumes that feedback is immediate and that nothing is forgotten.
        """
        return None

    def costs_and_rounds(
        self, problem: Problem, state: State, progress: Progress
    ) -> tuple[Floats, Floats]:
        """The (L, K) costs, and t as an (L, 1) column of at least 1.

        Counted from the state, t fades with `half_life`, so learning never slows to a halt.
        """
        costs = state["cost"]
        rounds = state["rounds"][:, None] + progress.pending.sum(axis=1, keepdims=True)
        if state["moments"].any():
            count, total, _ = moments_in(state)
            # A round shows one arm, or all of them. Uneven history is not scaled up beyond that.
            arms_a_round = problem.arms if self.needs_full_feedback else 1
            imported = count.sum(axis=1, keepdims=True) / arms_a_round
            values = problem.value(means_of(count, total))
            usual = means_of(*(x.sum(axis=1, keepdims=True) for x in (count, count * values)))
            stands_for = np.minimum(count * problem.arms / arms_a_round, imported)
            costs, rounds = costs + stands_for * (usual - values), rounds + imported
        return costs, np.maximum(rounds, 1.0)


def revalued(problem: Problem, previous: Previous, state: State) -> State:
    """The previous policy's tables of costs, in the new range and margins."""
    change = RewardTransform.between(previous.problem, problem)
    scale, moved = change.scale, np.zeros(problem.arms)
    if previous.problem.worth is not None and problem.worth is not None:
        offset, slope = np.array(previous.problem.worth)[:, previous.rows]
        count, total, _ = moments_in({"moments": _moments_of(problem, previous.totals)})
        means = means_of(count, total)[0]
        comparable = (previous.rows >= 0) & (slope * problem.worth[1] > 0)
        if comparable.any():
            scale *= float(np.median(problem.worth[1][comparable] / slope[comparable]))
        # Where a margin has changed, each round is corrected by the arm's mean reward.
        was = offset + slope * (means - change.shift) / change.scale
        if count.any():
            moved = scale * was - problem.value(means)
            moved = (moved - np.average(moved, weights=count[0])) * (previous.rows >= 0)
    return {name: scale * table for name, table in state.items()} | {
        "cost": scale * state["cost"] + state["rounds"][:, None] * moved,
        "rounds": state["rounds"],
        "moments": change.moments(state["moments"]),
    }


def _values_alike(problem: Problem, previous: Previous) -> bool:
    was, kept = previous.problem, previous.rows >= 0
    if (was.worst, was.best) != (problem.worst, problem.best):
        return False
    old, new = np.array(was.worth), np.array(problem.worth)
    return was.worth is None or np.array_equal(old[:, previous.rows[kept]], new[:, kept])


def _moments_of(problem: Problem, totals: Floats) -> Floats:
    table = np.zeros((1, problem.arms, 3))
    add_moments(table, as_observations(problem, totals))
    return table


def relative_costs(problem: Problem, seen: Observations, rewards: Floats) -> Floats:
    """(n, K): each arm's weighted cost less that of the arm played, and 0 if it was absent."""
    lead = problem.value(seen.reward, seen.arm)[:, None] - problem.value(rewards)
    return np.where(np.isnan(rewards), 0.0, seen.weight[:, None] * lead)
