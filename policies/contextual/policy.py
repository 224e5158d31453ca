"""What the linear policies have in common: their state, and how each run of it comes to choose."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from policies.contextual import average
from policies.contextual.basis import arm_traits
from policies.contextual.fit import Fit
from policies.contextual.model import ArmFits, Posterior
from policies.core.base import ForgettingPolicy, Migration, Previous, State, Strategy, Table
from policies.core.problem import Bools, Contexts, Floats, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform
from policies.features import encoding, products
from policies.features.coarsening import coarsened
from policies.features.layout import Layout

Choice = Callable[[Bools, int], Floats]
"""From the eligible arms and `Query.turns` to probabilities."""
Chooser = Callable[[Floats], Choice]
"""Scores (n, columns) encoded contexts, once for all the slots of their slates."""


class LinearPolicy(ForgettingPolicy):
    uses_context = True

    @abstractmethod
    def chooser(self, fit: Fit, rng: np.random.Generator) -> Chooser:
        """How one run chooses."""

    def tables(self, problem: Problem) -> dict[str, Table]:
        return Layout.of(problem).tables()

    def observe_contexts(self, problem: Problem, state: State, query: Query) -> None:
        if query.contexts:
            sums = [state[name] for name, table in self.tables(problem).items() if table.summed]
            encoding.notice(Layout.of(problem), state, query.contexts, sums)

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        columns = encoding.encode(Layout.of(problem), state, seen.contexts, len(seen.arm))
        products.add(state["products"], columns, seen)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        layout, traits = Layout.of(problem), arm_traits(problem)
        choosers = [
            self.chooser(Fit(problem, state, progress, traits, run, sums), rng)
            for run, sums in enumerate(products.unpack(state["products"], layout.width))
        ]
        return Strategy(_Probabilities(layout, state, choosers))

    def over_contexts(
        self, problem: Problem, state: State, progress: Progress
    ) -> tuple[Floats, Floats] | None:
        sums = products.unpack(state["products"][0], Layout.of(problem).width)
        return average.over_contexts(Fit(problem, state, progress, arm_traits(problem), 0, sums))

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State:
        width = Layout.of(problem).width
        return state | {
            name: products.transformed(state[name], width, change)
            for name in self._sums_in(problem, state)
        }

    def migrate(self, problem: Problem, earlier: Previous) -> Migration | None:
        old, new = Layout.of(earlier.problem), Layout.of(problem)
        if "products" not in earlier.state or not old.can_become(new):
            return None
        tables, summed = self.tables(problem), self._sums_in(problem, earlier.state)
        state = {name: table for name, table in earlier.state.items() if name in tables}
        lost = tuple(_detail_lost(old, new))
        if lost:
            state = coarsened(old, new, state, summed)
        passed = self.in_new_range(problem, earlier, state)
        # Notes are weights in a table of recent rewards, so a new one must not take them back.
        return passed and replace(passed, lost=lost, notes=float(state.keys() == tables.keys()))

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        recent = "Which rewards are recent is lost, and so is any change that auto had seen."
        context = "What context taught is lost. Each arm keeps only its overall mean."
        return ({"products": context} if problem.has_context else {}) | {"recent": recent}

    def _sums_in(self, problem: Problem, state: State) -> list[str]:
        return [
            name for name, each in self.tables(problem).items() if each.summed and name in state
        ]


def _detail_lost(old: Layout, new: Layout) -> Iterator[str]:
    reason = "To make room for the arms, some of what context taught is lost"
    if new.knots < old.knots:
        yield f"{reason}: each number's curve goes from {old.knots} knots to {new.knots}."
    if (after := new.resolution.words) < (before := old.resolution.words):
        yield f"{reason}: each category of any text goes from {before} effects to {after}."
    if len(new.pairs) < len(old.pairs):
        yield f"{reason}: combinations of two listed values have no effects of their own."


class _Probabilities:
    def __init__(self, layout: Layout, state: State, choosers: list[Chooser]) -> None:
        self._layout, self._choosers = layout, choosers
        # Copied, since `notice` may move the knots while this strategy is still in use.
        self._noticed = {
            name: state[name].copy() for name, table in layout.tables().items() if not table.summed
        }
        self._scored: tuple[Contexts | None, Choice] | None = None

    def __call__(self, query: Query) -> Floats:
        runs = len(self._choosers)
        if runs > 1:
            columns = encoding.encode(self._layout, self._noticed, query.contexts, runs)
            eligible = np.broadcast_to(query.eligible, (runs, query.eligible.shape[1]))
            each = zip(self._choosers, columns[:, None], eligible[:, None], strict=True)
            return np.vstack([chooser(row)(arms, query.turns) for chooser, row, arms in each])
        scored = self._scored
        if scored is None or scored[0] is not query.contexts:
            columns = encoding.encode(self._layout, self._noticed, query.contexts)
            scored = self._scored = query.contexts, self._choosers[0](columns)
        shares = scored[1](query.eligible, query.turns)
        return (
            shares if len(shares) >= len(query.eligible) else shares.repeat(len(query.eligible), 0)
        )


class RidgePolicy(LinearPolicy):
    """A linear policy with one fixed penalty on every coefficient."""

    choosing_parameters = frozenset({"alpha", "ridge"})

    alpha: Annotated[
        float,
        Field(ge=0, le=1e6, description="How far to explore, in standard errors", examples=[0.5]),
    ] = 1.0
    ridge: Annotated[
        float,
        Field(ge=1e-6, le=1e12, description="The penalty on squared coefficients", examples=[10]),
    ] = 1.0

    def posterior(self, fit: Fit) -> Posterior:
        """The ridge fit. Its covariance is for noise of variance one."""
        arms, terms = fit.evidence.moment.shape
        variance = np.full((fit.traits.shape[1], terms), 1 / self.ridge)
        return Posterior(ArmFits(fit.evidence, fit.traits, variance[0], np.ones(arms)), variance)
