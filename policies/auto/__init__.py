"""The default policy. docs/auto.md explains it, and `model` has its steps in order."""

import numpy as np

from policies.auto.model import PooledArms
from policies.base import ForgettingPolicy, Policy, State, Strategy, Table
from policies.contextual.adaptive import AdaptiveLinear
from policies.problem import Floats, Ints, Observations, Problem, Progress, Query

_PLAIN, _CONTEXTUAL = PooledArms(), AdaptiveLinear()


def _model(problem: Problem) -> Policy:
    return _CONTEXTUAL if problem.has_context or problem.features is not None else _PLAIN


class Auto(ForgettingPolicy):
    """The default: pools arms, follows change, uses prices and context, and needs no tuning."""

    name = "auto"
    tolerates_lag = True
    uses_context = True

    def tables(self, problem: Problem) -> dict[str, Table]:
        return _model(problem).tables(problem)

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        _model(problem).learn(problem, state, seen)

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        _model(problem).learn_full(problem, state, seen, rewards)

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        _model(problem).warm_start(problem, state, seen)

    def notice(self, problem: Problem, state: State, query: Query) -> None:
        _model(problem).notice(problem, state, query)

    def served(self, problem: Problem, state: State, run: Ints, arm: Ints, note: Floats) -> None:
        _model(problem).served(problem, state, run, arm, note)

    def forget(self, problem: Problem, state: State, decisions: int) -> None:
        _model(problem).forget(problem, state, decisions)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        return _model(problem).strategy(problem, state, progress, rng)

    def beliefs(self, problem: Problem, state: State) -> dict[str, float | None]:
        return _model(problem).beliefs(problem, state)
