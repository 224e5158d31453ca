"""A policy's state through time. The service and the simulator both learn through this."""

import math
from dataclasses import replace

import numpy as np

from policies.core.base import ForgettingPolicy, Policy, State, Table
from policies.core.durations import seconds_in
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem


def shape_of(table: Table, layers: int, arms: int) -> tuple[int, ...]:
    if not table.summed:
        return table.shape
    return (layers, arms, *table.shape) if table.per_arm else (layers, *table.shape)


def with_arms(table: Floats, rows: Ints) -> Floats:
    """An (L, K, ...) table whose arms are those old rows; -1 is a new arm."""
    kept = np.ascontiguousarray(table[:, np.maximum(rows, 0)])
    kept[:, rows < 0] = 0
    return kept


class Learner:
    """A policy together with its state, which this class creates and fades by `half_life`."""

    def __init__(self, policy: Policy, problem: Problem, layers: int = 1) -> None:
        self.policy, self.problem = policy, problem
        self.tables = policy.tables(problem)
        self.state: State = {
            name: np.zeros(shape_of(table, layers, problem.arms))
            for name, table in self.tables.items()
        }
        half_life = policy.half_life if isinstance(policy, ForgettingPolicy) else None
        self.halvings_per_decision = 1 / half_life if isinstance(half_life, float) else 0.0
        self.halvings_per_second = 1 / seconds_in(half_life) if isinstance(half_life, str) else 0.0

    @property
    def sums(self) -> State:
        return {name: self.state[name] for name, table in self.tables.items() if table.summed}

    def advance(
        self, decisions: int, seconds: float = 0.0, extra_halvings: float = 0.0, frozen: int = 0
    ) -> None:
        """Let decisions and time pass. A `frozen` layer other than 0 does not fade."""
        if decisions:
            self.policy.forget(self.problem, self.state, decisions)
        halvings = decisions * self.halvings_per_decision + seconds * self.halvings_per_second
        if halvings := halvings + extra_halvings:
            for table in self.sums.values():
                for layers in (table[:frozen], table[frozen + 1 :]) if frozen else (table,):
                    layers *= math.pow(0.5, halvings)

    def observe_contexts(self, contexts: Contexts) -> None:
        self.policy.observe_contexts(self.problem, self.state, contexts)

    def learn(
        self,
        seen: Observations,
        rewards: Floats | None = None,
        seconds_ago: Floats | float = 0.0,
        extra_halvings: Floats | None = None,
    ) -> None:
        """Learn from the arms played or, given (n, K) `rewards`, from full feedback."""
        per_decision, per_second = self.halvings_per_decision, self.halvings_per_second
        if per_decision or per_second or extra_halvings is not None:
            halvings = seen.age * per_decision + seconds_ago * per_second
            if extra_halvings is not None:
                halvings += extra_halvings
            seen = replace(seen, weight=seen.weight * np.exp2(-halvings))
        if rewards is None:
            self.policy.learn(self.problem, self.state, seen)
        else:
            self.policy.learn_full(self.problem, self.state, seen, rewards)

    def warm_start(self, seen: Observations) -> None:
        if seen.contexts is None:
            seen = replace(seen, contexts=self.problem.neutral_contexts(len(seen.arm)))
        self.policy.warm_start(self.problem, self.state, seen)
