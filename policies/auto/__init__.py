"""The default policy. docs/reference/auto.md explains it, and `model` has its steps in order."""

from dataclasses import replace

import numpy as np

from policies.auto.constants import Grids
from policies.auto.model import ContextFreeAuto, FittedModel
from policies.contextual import recency
from policies.contextual.adaptive import AdaptiveLinear
from policies.core.base import ForgettingPolicy, Migration, Policy, Previous, State, Strategy, Table
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem, Progress
from policies.core.reward_transform import RewardTransform

_CONTEXT_FREE, _CONTEXTUAL = ContextFreeAuto(), AdaptiveLinear()


def _model(problem: Problem) -> Policy:
    return _CONTEXTUAL if problem.has_context or problem.features is not None else _CONTEXT_FREE


class Auto(ForgettingPolicy):
    """The default: pools arms, follows change, uses prices and context, and needs no tuning.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Auto(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.96, 'b': 0.04}
    """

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

    def observe_contexts(self, problem: Problem, state: State, contexts: Contexts) -> None:
        _model(problem).observe_contexts(problem, state, contexts)

    def served(self, problem: Problem, state: State, layer: Ints, arm: Ints, note: Floats) -> None:
        _model(problem).served(problem, state, layer, arm, note)

    def forget(self, problem: Problem, state: State, decisions: int) -> None:
        _model(problem).forget(problem, state, decisions)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        return _model(problem).strategy(problem, state, progress, rng)

    def beliefs(self, problem: Problem, state: State) -> dict[str, float | None]:
        return _model(problem).beliefs(problem, state)

    def over_contexts(
        self, problem: Problem, state: State, progress: Progress
    ) -> tuple[Floats, Floats] | None:
        return _model(problem).over_contexts(problem, state, progress)

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State | None:
        return _model(problem).transform(problem, state, change)

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        contextual = _model(problem) is _CONTEXTUAL
        if not isinstance(previous.policy, Auto) or _model(previous.problem) is _CONTEXTUAL:
            return _CONTEXTUAL.migrate(problem, previous) if contextual else None
        if not contextual:
            passed = self.in_new_range(problem, previous, previous.state)
            notes = RewardTransform.between(previous.problem, problem).scale
            return passed and replace(passed, notes=notes)
        passed = self.in_new_range(problem, previous, _as_products(previous))
        return passed and replace(passed, notes=0.0, absorbed=("eras",))

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        return _model(problem).loss_warnings(problem)


def _as_products(previous: Previous) -> State:
    """The state of the contextual model, for when the first arm gets features.

    Without context, its products are counts, sums and squares. Its recent sums start from the
    current estimates, so that a change which `auto` has detected is not forgotten.
    """
    products = previous.state["eras"][..., :3].sum(axis=2)
    model = FittedModel(Problem(len(previous.rows)), previous.weighted)
    clock, seen, mean = previous.weighted["clock"][0], model.sums, model.arms.mean
    # Those means have the trend removed, so add its current level, as the newest eras show it.
    weights = recency.weight(clock - seen.edges[1:-1]) / recency.weight(clock)
    excess, count = (
        weights @ x[:-1].sum(axis=2) for x in (seen.total - seen.count * mean, seen.count)
    )
    mean = mean + excess / np.maximum(count, 1.0)
    count = np.minimum(model.arms.own_count, Grids.recent_share * seen.count[:-1].sum(axis=0))
    recent = np.zeros(products.shape)
    recent[:1] = np.stack([count, count * mean, count * (mean**2 + model.noise.variance)], axis=-1)
    return {"products": products, "recent": recent * recency.weight(clock)}
