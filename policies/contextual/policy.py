"""What the linear policies have in common: their state, and how a query is answered from it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from policies.contextual import products, recency
from policies.contextual.model import ArmFits, JointPosterior
from policies.contextual.regression import Regression
from policies.core.base import ForgettingPolicy, Migration, Previous, State, Strategy, Table
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Bools, Contexts, Floats, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform
from policies.features import encoding
from policies.features.layout import ColumnLayout

SharesOf = Callable[[Bools, int], Floats]
"""From the eligible arms and `Query.turns` to probabilities."""
Scorer = Callable[[Floats], SharesOf]
"""Scores (n, columns) encoded contexts, once for all the slots of their slates."""

_MISFIT = 0.25
"""A linear model can be wrong where an arm was not served. So this share of its correction to an
arm's own mean is added to the standard error."""


class LinearPolicy(ForgettingPolicy):
    """A policy that chooses from a linear model of the context and the arms' features."""

    uses_context = True

    @abstractmethod
    def scorer(self, fit: Regression, rng: np.random.Generator) -> Scorer:
        """How to choose from one layer of the state."""

    def tables(self, problem: Problem) -> dict[str, Table]:
        layout = ColumnLayout.of(problem)
        return {"products": Table((math.comb(layout.width + 2, 2),))} | layout.tables()

    def observe_contexts(self, problem: Problem, state: State, contexts: Contexts) -> None:
        layout = ColumnLayout.of(problem)
        for block, change in encoding.observe(layout, state, contexts):
            for name in _products_in(state):
                products.rebase(state[name], layout.width, block, change)

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        columns = encoding.encode(ColumnLayout.of(problem), state, seen.contexts, len(seen.arm))
        products.add(state["products"], columns, seen)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        layers = range(len(state["products"]))
        scorers = [self.scorer(Regression.of(problem, state, progress, at), rng) for at in layers]
        return Strategy(_Probabilities(ColumnLayout.of(problem), state, scorers))

    def over_contexts(
        self, problem: Problem, state: State, progress: Progress
    ) -> tuple[Floats, Floats] | None:
        return _over_contexts(Regression.of(problem, state, progress))

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State:
        width = ColumnLayout.of(problem).width
        return state | {
            name: products.transformed(state[name], width, change) for name in _products_in(state)
        }

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        old, new = ColumnLayout.of(previous.problem), ColumnLayout.of(problem)
        if "products" not in previous.state or not old.can_become(new):
            return None
        tables = self.tables(problem)
        state = {name: table for name, table in previous.state.items() if name in tables}
        if lost := tuple(_detail_lost(old, new)):
            kept, change = encoding.coarsened(old, new, state)
            state = kept | {x: products.mapped(state[x], change) for x in _products_in(state)}
        passed = self.in_new_range(problem, previous, state)
        # Notes are weights in the table of recent rewards. A new table has nothing to subtract.
        return passed and replace(passed, lost=lost, notes=float(state.keys() == tables.keys()))

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        recent = "Which rewards are recent is lost, and so is any change that auto had seen."
        context = "What context taught is lost. Each arm keeps only its overall mean."
        return ({"products": context} if problem.has_context else {}) | {"recent": recent}


def _products_in(state: State) -> list[str]:
    return [name for name in ("products", "recent") if name in state]


def _detail_lost(old: ColumnLayout, new: ColumnLayout) -> Iterator[str]:
    reason = "To make room for the arms, some of what context taught is lost"
    if new.knots < old.knots:
        yield f"{reason}: each number's curve goes from {old.knots} knots to {new.knots}."
    if (after := new.resolution.words) < (before := old.resolution.words):
        yield f"{reason}: each category of any text goes from {before} effects to {after}."
    if len(new.pairs) < len(old.pairs):
        yield f"{reason}: combinations of two listed values have no effects of their own."


class _Probabilities:
    """Answers queries. It keeps the last contexts' scores, for the further slots of a slate."""

    def __init__(self, layout: ColumnLayout, state: State, scorers: list[Scorer]) -> None:
        self._layout, self._scorers = layout, scorers
        # Copied, since `observe_contexts` may move the knots while this strategy is still in use.
        self._encoder = {name: state[name].copy() for name in layout.tables()}
        self._scored: tuple[Contexts | None, SharesOf] | None = None

    def __call__(self, query: Query) -> Floats:
        layers = len(self._scorers)
        if layers > 1:
            columns = encoding.encode(self._layout, self._encoder, query.contexts, layers)
            eligible = np.broadcast_to(query.eligible, (layers, query.eligible.shape[1]))
            each = zip(self._scorers, columns[:, None], eligible[:, None], strict=True)
            return np.vstack([scorer(row)(arms, query.turns) for scorer, row, arms in each])
        scored = self._scored
        if scored is None or scored[0] is not query.contexts:
            columns = encoding.encode(self._layout, self._encoder, query.contexts)
            scored = self._scored = query.contexts, self._scorers[0](columns)
        shares = scored[1](query.eligible, query.turns)
        rows = len(query.eligible)
        return shares if len(shares) >= rows else shares.repeat(rows, 0)


def _over_contexts(fit: Regression) -> tuple[Floats, Floats]:
    """Every other term averages zero over the traffic, so an arm's mean is its constant.

    The prior is broad, so that an arm counts as unknown in contexts that it was kept from.
    """
    posterior = _broad_posterior(fit)
    changed = "recent" in fit.state and recency.after_change(fit, posterior)
    if changed:
        fit, posterior = changed, _broad_posterior(changed)
    stats, variance = fit.stats, posterior.covariance[:, 0, 0]
    mean = stats.centre + stats.scale * posterior.mean[:, 0]
    own = stats.centre + stats.scale * stats.moment[:, 0] / (stats.count + NO_WEIGHT)
    layout = ColumnLayout.of(fit.problem)
    if layout.numbers or len(layout.sizes) > 1 + bool(layout.pairs):
        # The model may be wrong here, but an arm did earn its own mean on its share of traffic.
        share = 0.0 if changed else stats.count / (stats.count.sum() + NO_WEIGHT)
        mean = mean.clip(share * own, share * own + 1 - share)
        variance = variance + (_MISFIT * (mean - own) / stats.scale) ** 2
    return mean.clip(0, 1), (stats.count > NO_WEIGHT) / variance


def _broad_posterior(fit: Regression) -> JointPosterior:
    """Together, an arm's features may explain as much as all the variance of the rewards."""
    group, alike = fit.basis.group, np.ones((fit.problem.arms, 1))
    own = np.where(group == 0, 1.0, 1 / max(group[-1], 1))
    return JointPosterior(ArmFits(fit.stats, alike, own, alike[:, 0]), own[None])
