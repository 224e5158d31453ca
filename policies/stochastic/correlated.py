"""Correlated bandits: what one arm paid can rule out another, unseen.

A pseudo-reward bounds an arm's mean given what another arm paid: someone who skipped a film will
seldom watch its sequel. An arm that the well-observed arms show to be worse than the leader is left
out, and UCB or Thompson sampling picks among the rest. It assumes fixed arms and true bounds: one
that is too low can rule out the best arm for good. With no bounds to give, choose `auto`.

Gupta, Chaudhari, Joshi and Yagan, "Multi-armed bandits with correlated arms" (2021).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from policies.core.base import Migration, Previous, State, Strategy, Table
from policies.core.moments import NO_WEIGHT, MomentsPolicy, means_of, moments_in
from policies.core.problem import Floats, Ints, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform
from policies.stochastic.thompson import Thompson
from policies.stochastic.ucb import Ucb

_MOST_BOUNDS = 10_000
_MOST_LEVELS = 32


class PseudoReward(BaseModel):
    """When the arm `given` pays `reward`, the arms in `bounds` are expected to do no better."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    given: str
    reward: float
    bounds: dict[str, float]


@dataclass(frozen=True)
class _Bounds:
    """The pseudo-rewards as arrays, with one row for each pair of arms that has any."""

    levels: Floats
    """The rewards that the bounds are conditioned on."""
    given: Ints
    other: Ints
    shortfall: Floats
    """(pairs, levels): how far below the best possible reward the bound lies."""

    @classmethod
    def of(cls, rules: tuple[PseudoReward, ...], problem: Problem) -> "_Bounds":
        arms = {name: arm for arm, name in enumerate(problem.names)}
        rewards = sorted({rule.reward for rule in rules} or {problem.worst})
        low, high = sorted((problem.worst, problem.best))
        # An upper bound on sales caps the profit only if the arm sells at a profit.
        profitable = problem.slopes > 0
        pairs: dict[tuple[int, int], Floats] = {}
        for rule in rules:
            if unknown := {rule.given, *rule.bounds} - arms.keys():
                raise ValueError(f"pseudo_rewards names {min(unknown)!r}, which is not an arm")
            if not all(low <= value <= high for value in (rule.reward, *rule.bounds.values())):
                raise ValueError(f"pseudo_rewards must lie in the range, {low:g} to {high:g}")
            for other, bound in rule.bounds.items():
                if other != rule.given and profitable[arms[other]]:
                    pair = (arms[rule.given], arms[other])
                    row = pairs.setdefault(pair, np.full(len(rewards), problem.best, np.float64))
                    row[rewards.index(rule.reward)] = bound
        given, others = np.array(list(pairs), dtype=np.int64).reshape(-1, 2).T
        bounds = np.array(list(pairs.values())).reshape(len(pairs), len(rewards))
        return cls(problem.rescale(np.array(rewards)), given, others, 1 - problem.rescale(bounds))


class CorrelatedPolicy(MomentsPolicy):
    """A mixin that narrows the eligible arms, and lets the next base class choose among them."""

    pseudo_rewards: tuple[PseudoReward, ...] = Field(
        (),
        description="Bounds on other arms' means, given what one arm paid, in your units",
        examples=[[{"given": "a", "reward": 0, "bounds": {"b": 0.1}}]],
    )

    @field_validator("pseudo_rewards")
    @classmethod
    def _within_limits(cls, rules: tuple[PseudoReward, ...]) -> tuple[PseudoReward, ...]:
        if sum(len(rule.bounds) for rule in rules) > _MOST_BOUNDS:
            raise ValueError(f"give at most {_MOST_BOUNDS:,} bounds")
        if len({rule.reward for rule in rules}) > _MOST_LEVELS:
            raise ValueError(f"give bounds for at most {_MOST_LEVELS} different rewards")
        return rules

    def tables(self, problem: Problem) -> dict[str, Table]:
        return super().tables(problem) | {"levels": Table(self._bounds(problem).levels.shape)}

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        super().learn(problem, state, seen)
        levels = self._bounds(problem).levels
        reward, square = seen.reward[:, None], seen.square[:, None]
        # A row may stand for many rewards: their levels are known if all were 0 or 1, or alike.
        binary = (levels == 1) * reward + (levels == 0) * (1 - reward)
        alike = np.abs(reward - levels) + np.abs(square - levels**2) < NO_WEIGHT
        share = np.where(np.abs(reward - square) < NO_WEIGHT, binary, alike)
        np.add.at(state["levels"], (seen.layer, seen.arm), seen.weight[:, None] * share)

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State:
        count = state["moments"][..., :1]
        at_origin = np.abs(self._bounds(problem).levels - change.origin) < NO_WEIGHT
        levels = state["levels"] + at_origin * (change.weights(count) - count)
        return super().transform(problem, state, change) | {"levels": levels}

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        if isinstance(previous.policy, CorrelatedPolicy) and previous.policy.levels == self.levels:
            return self.in_new_range(problem, previous, previous.state)
        return None

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        lost = "How often each arm paid each of the rewards in `pseudo_rewards` is lost."
        return {"levels": lost} if self.pseudo_rewards else {}

    @property
    def levels(self) -> set[float]:
        return {rule.reward for rule in self.pseudo_rewards}

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        plain: Strategy = super().strategy(problem, state, progress, rng)  # type: ignore[safe-super]
        bounds = self._bounds(problem)
        count, total, _ = moments_in(state)
        values = np.where(count > 0, problem.value(means_of(count, total)), -np.inf)
        shortfall = (state["levels"][:, bounds.given] * bounds.shortfall).sum(axis=2)
        pseudo_means = 1 - shortfall / np.maximum(count[:, bounds.given], NO_WEIGHT)
        ceilings = np.where(shortfall > 0, problem.value(pseudo_means, bounds.other), np.inf)

        def probabilities(query: Query) -> Floats:
            eligible = query.eligible
            pulls = count * eligible
            fair_share = pulls.sum(axis=1, keepdims=True) / eligible.sum(axis=1, keepdims=True)
            significant = eligible & (pulls >= fair_share - NO_WEIGHT)
            means = np.where(significant, values, -np.inf)
            lead = means.max(axis=1, keepdims=True)
            row, pair = np.nonzero(significant[:, bounds.given] & (ceilings < lead))
            kept = np.array(np.broadcast_to(eligible, means.shape))
            kept[row, bounds.other[pair]] = False
            kept |= significant & (means == lead)
            return plain.probabilities(replace(query, eligible=kept))

        return Strategy(probabilities)

    @cached_property
    def _bounds(self) -> Callable[[Problem], _Bounds]:
        return lru_cache(maxsize=2)(partial(_Bounds.of, self.pseudo_rewards))


class CorrelatedUcb(CorrelatedPolicy, Ucb):
    """UCB among the arms that pseudo-rewards do not rule out.

    >>> from policies.learning.preview import probabilities_after
    >>> rules = [{"given": "a", "reward": paid, "bounds": {"b": 0.2}} for paid in (0, 1)]
    >>> probabilities_after(CorrelatedUcb(pseudo_rewards=rules), {"a": [1, 0], "b": []})
    {'a': 1.0, 'b': 0.0}
    """

    name = "correlated_ucb"


class CorrelatedThompson(CorrelatedPolicy, Thompson):
    """Thompson sampling among the arms that pseudo-rewards do not rule out.

    >>> from policies.learning.preview import probabilities_after
    >>> rules = [{"given": "a", "reward": paid, "bounds": {"b": 0.2}} for paid in (0, 1)]
    >>> probabilities_after(CorrelatedThompson(pseudo_rewards=rules), {"a": [1, 0], "b": []})
    {'a': 1.0, 'b': 0.0}
    """

    name = "correlated_thompson"
