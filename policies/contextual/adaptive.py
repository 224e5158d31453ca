"""What `auto` does when the problem has context or arm features. See docs/reference/context.md."""

import math
from dataclasses import replace

import numpy as np

from policies.contextual import constants, products, recency
from policies.contextual.policy import LinearPolicy, Scorer, SharesOf
from policies.contextual.regression import Forecast, Regression
from policies.contextual.relevance import learned_posterior
from policies.core.base import State, Strategy, Table
from policies.core.problem import Bools, Floats, Observations, Problem, Progress
from policies.core.shares import normalized, with_few_newcomers
from policies.features import encoding
from policies.features.layout import ColumnLayout

_LEAST_ERROR = 1e-100
"""An arm that is sold at cost has no error, and this avoids dividing by that."""
_FARTHEST = 25.0
"""Beyond this many spreads behind the leader, exp() would slow down on its way to zero."""


class AdaptiveLinear(LinearPolicy):
    """A linear model that learns which features matter and notices when the world changes.

    An arm's index is its expected value plus half a standard error. Its share falls like a
    normal density with the distance from the top index, measured in its own standard errors, and
    grows with that error. So probabilities have a closed form, and cost no posterior draws.

    With more traffic for each arm, exploring costs less and missing the best arm costs more. So as
    traffic grows, the errors of neglected arms are widened, other arms' rewards count for less in
    an arm's estimate, and each arm gets a trial in each kind of context.
    """

    name = "auto"

    def tables(self, problem: Problem) -> dict[str, Table]:
        layout, tables = ColumnLayout.of(problem), super().tables(problem)
        # Two such tables must take no more room than one with all the columns allowed.
        has_room = 4 * layout.width <= 3 * layout.budget
        return tables | {"recent": tables["products"]} if has_room else tables

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        columns = encoding.encode(ColumnLayout.of(problem), state, seen.contexts, len(seen.arm))
        products.add(state["products"], columns, seen)
        if "recent" in state:
            weight = seen.weight * recency.weight(seen.note)
            products.add(state["recent"], columns, replace(seen, weight=weight))

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        """Imports and priors are left out of the recent sums."""
        super().learn(problem, state, seen)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        strategy = super().strategy(problem, state, progress, rng)
        made = float(progress.decisions)
        return replace(strategy, notes=lambda _, arms: np.full(arms.shape, made))

    def scorer(self, fit: Regression, rng: np.random.Generator) -> Scorer:
        posterior = learned_posterior(fit)
        if "recent" in fit.state and (changed := recency.after_change(fit, posterior)):
            fit, posterior = changed, learned_posterior(changed)
        stats = fit.stats
        traffic, trial = stats.count.mean(), stats.trial
        forecast = Forecast(fit, posterior, slack=(traffic / constants.TRUSTED_FOR) ** 2)
        unit, least = np.abs(fit.unit), np.minimum(fit.value_of(0.0), fit.value_of(1.0))
        has_bonus = (bonus := _trial_bonus(fit)).any()
        # Arms that have barely begun their trial, when most others are past theirs.
        late = (stats.count < trial / 2) & (np.median(stats.count) > trial)
        crowded = late.sum() > constants.FEW_LATE

        def score(columns: Floats) -> SharesOf:
            values, variances = forecast(columns)
            # A line can predict less than is possible, and the arm would then never be tried.
            np.maximum(values, least, out=values)
            errors = np.sqrt(_widened(variances, traffic, trial)) * unit + _LEAST_ERROR
            indices = values + constants.OPTIMISM * errors
            per_spread = 1 / (constants.SPREAD * errors)
            if has_bonus:
                indices += bonus * _untried(variances * trial)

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


def _trial_bonus(fit: Regression) -> Floats:
    """(K,): the value of the unseen events over one trial; 0 unless they are rare and good."""
    stats = fit.stats
    skew = math.sqrt(stats.rarity - 1) * max(1 - 2 * stats.centre, 0.0)
    return constants.UNSEEN_EVENTS * stats.ample * skew / stats.trial * np.maximum(fit.unit, 0.0)


def _untried(variances: Floats) -> Floats:
    """v^3 / (1 + v^2), in place. With v = 1 after a trial, it is v before that and soon 0 after."""
    np.minimum(variances, constants.UNTRIED_VARIANCE, out=variances)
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
    factor *= constants.HORIZON * traffic
    factor += 1
    np.log(factor, out=factor)
    factor *= constants.WIDENING
    factor += 1
    factor *= variances
    return factor
