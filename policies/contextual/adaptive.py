"""What `auto` does when the problem has context or arm features. See docs/reference/context.md."""

import math
from dataclasses import replace

import numpy as np

from policies.contextual import recency
from policies.contextual.fit import Fit, Forecast
from policies.contextual.policy import Choice, Chooser, LinearPolicy
from policies.contextual.relevance import learned_posterior
from policies.core.base import State, Strategy, Table
from policies.core.problem import Bools, Floats, Observations, Problem, Progress
from policies.core.shares import normalized, with_few_newcomers
from policies.features import encoding, products
from policies.features.layout import Layout

_OPTIMISM = 0.5
_SPREAD = 0.24
"""Both in standard errors."""
_WIDENING = 0.75
_HORIZON = 0.1
"""A variance grows by `_WIDENING` x log(1 + `_HORIZON` x the average arm's observations over those
behind the estimate), as in Lai's index."""
_UNSEEN_EVENTS = 4.0
"""A few misses say less about a rare event than a normal error suggests. So with ample traffic, an
index adds up to this many events until the arm has had its trial in that context."""
_VAGUEST = 3.0
"""They count as if the arm had had at least one over this of its trial."""
_FEW_LATE = 3
"""So many late arms are soon tried, so their share needs no limit."""
_TRUSTED_FOR = 5000
"""At this many observations an arm, any arm may beat its forecast by the spread of all rewards."""
_LEAST_ERROR = 1e-100
"""An arm that is sold at cost has a value that is certain."""
_FARTHEST = 25.0
"""Beyond this many spreads behind the leader, exp() would slow down on its way to zero."""


class AdaptiveLinear(LinearPolicy):
    """A linear model that learns which features matter and notices when the world changes.

    An arm's index is its expected value plus half a standard error. Its share falls like a
    normal density with the distance from the top index, measured in its own standard errors, and
    grows with that error. So probabilities have a closed form, and cost no posterior draws.

    The more traffic there is for each arm, the cheaper a check and the dearer a missed winner. So
    with that traffic the errors of neglected arms widen, what arms say of each other fades, and
    each arm gets a trial in each kind of context.
    """

    name = "auto"

    def tables(self, problem: Problem) -> dict[str, Table]:
        layout = Layout.of(problem)
        tables = layout.tables()
        return tables | {"recent": tables["products"]} if layout.has_room_for_two else tables

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        columns = encoding.encode(Layout.of(problem), state, seen.contexts, len(seen.arm))
        products.add(state["products"], columns, seen)
        if "recent" in state:
            weight = seen.weight * recency.weight(seen.note)
            products.add(state["recent"], columns, replace(seen, weight=weight))

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        """History is never recent."""
        super().learn(problem, state, seen)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        strategy = super().strategy(problem, state, progress, rng)
        return replace(
            strategy, notes=lambda _, arms: np.full(arms.shape, progress.decisions, float)
        )

    def chooser(self, fit: Fit, rng: np.random.Generator) -> Chooser:
        posterior = learned_posterior(fit)
        if "recent" in fit.state and (changed := recency.after_change(fit, posterior)):
            fit, posterior = changed, learned_posterior(changed)
        traffic, trial = fit.evidence.count.mean(), fit.evidence.trial
        forecast, unit = Forecast(fit, posterior, (traffic / _TRUSTED_FOR) ** 2), np.abs(fit.unit)
        least = np.minimum(fit.value_of(0.0), fit.value_of(1.0))
        hopeful = (hope := _hope(fit)).any()
        # Arms that have barely begun their trial, when most others are past theirs.
        late = (fit.evidence.count < trial / 2) & (np.median(fit.evidence.count) > trial)
        crowded = late.sum() > _FEW_LATE

        def score(columns: Floats) -> Choice:
            values, variances = forecast(columns)
            # A line can predict less than is possible, and would then never be put to the test.
            np.maximum(values, least, out=values)
            errors = np.sqrt(_widened(variances, traffic, trial)) * unit + _LEAST_ERROR
            indices, per_spread = values + _OPTIMISM * errors, 1 / (_SPREAD * errors)
            if hopeful:
                indices += hope * _untried(variances * trial)

            def choose(eligible: Bools, turns: int) -> Floats:
                behind = np.where(eligible, indices, -np.inf)
                behind -= behind.max(axis=1, keepdims=True)
                behind *= per_spread
                within_reach = behind > -_FARTHEST
                np.maximum(behind, -_FARTHEST, out=behind)
                behind *= behind
                behind *= -0.5
                weights = np.exp(behind, out=behind)
                weights *= errors
                weights *= within_reach
                shares = normalized(weights)
                if crowded:
                    return with_few_newcomers(shares, late.astype(np.float64), values, eligible)
                return shares

            return choose

        return score


def _hope(fit: Fit) -> Floats:
    """(K,): the value of the unseen events over one trial; 0 unless they are rare and good."""
    evidence = fit.evidence
    skew = math.sqrt(evidence.rarity - 1) * max(1 - 2 * evidence.centre, 0.0)
    return _UNSEEN_EVENTS * evidence.ample * skew / evidence.trial * np.maximum(fit.unit, 0.0)


def _untried(variances: Floats) -> Floats:
    """v^3 / (1 + v^2), in place. With v = 1 after a trial, it is v before that and soon 0 after."""
    np.minimum(variances, _VAGUEST, out=variances)
    squares = variances * variances
    variances *= squares
    squares += 1
    variances /= squares
    return variances


def _widened(variances: Floats, traffic: float, trial: float) -> Floats:
    """An estimate of variance v counts as 1 / v observations and one trial. This is a hot path."""
    factor = variances * trial
    factor += 1
    np.divide(variances, factor, out=factor)
    factor *= _HORIZON * traffic
    factor += 1
    np.log(factor, out=factor)
    factor *= _WIDENING
    factor += 1
    factor *= variances
    return factor
