"""The linear policies that use ridge regression, with one fixed penalty."""

from functools import cache, partial

import numpy as np
from pydantic import Field

from policies.contextual.model import ArmFits, JointPosterior
from policies.contextual.policy import LinearPolicy, Scorer, SharesOf
from policies.contextual.regression import Forecast, Regression
from policies.core.problem import Bools, Floats
from policies.core.shares import win_shares

_SCORES_PER_ROW = 2048
_LEAST_DRAWS, _MOST_DRAWS = 8, 32
_MOST_STEPS = 32
_INDICES_PER_ROW = 8192
_TIE = 1e-9
_SLIGHT = 1e-6
"""A ridge that is just large enough to let a matrix with dependent columns be inverted."""


class RidgePolicy(LinearPolicy):
    """A linear policy with one fixed penalty on every coefficient."""

    choosing_parameters = frozenset({"alpha", "ridge"})

    alpha: float = Field(
        1.0, ge=0, le=1e6, description="How far to explore, in standard errors", examples=[0.5]
    )
    ridge: float = Field(
        1.0, ge=1e-6, le=1e12, description="The penalty on squared coefficients", examples=[10]
    )

    def posterior(self, fit: Regression) -> JointPosterior:
        """The ridge fit. Its covariance is for noise of variance one."""
        arms, terms = fit.stats.moment.shape
        variance = np.full((fit.traits.shape[1], terms), 1 / self.ridge)
        return JointPosterior(ArmFits(fit.stats, fit.traits, variance[0], np.ones(arms)), variance)


class LinUCB(RidgePolicy):
    """Play the arm whose ridge regression has the highest upper confidence bound.

    An arm's index is its fitted reward plus `alpha` standard errors. The noise is taken to be the
    spread of all rewards, so `alpha` suits any size. It is the hybrid model of Li et al. (2010).

    >>> from policies.learning.preview import probabilities_after
    >>> rewards = {"a": [1, 0] * 4, "b": [0, 1] * 4}
    >>> probabilities_after(LinUCB(), rewards, contexts=[20, 60] * 4, context=55)
    {'a': 0.0, 'b': 1.0}
    """

    name = "linucb"

    def scorer(self, fit: Regression, rng: np.random.Generator) -> Scorer:
        forecast, bonus = Forecast(fit, self.posterior(fit)), self.alpha * np.abs(fit.unit)

        def score(columns: Floats) -> SharesOf:
            values, variances = (each[:, None] for each in forecast(columns))
            alike = cache(partial(_share_alike, columns))

            def choose(eligible: Bools, turns: int) -> Floats:
                repeats = turns * alike() if turns > 1 else np.ones(1)
                # Each pull of a burst narrows its arm's bound before the next pull is chosen.
                most = min(max(_INDICES_PER_ROW // len(bonus), 2), _MOST_STEPS)
                steps = min(max(round(repeats.max()), 1), most)
                pulls = np.outer(np.maximum(repeats - 1, 0), np.linspace(0, 1, steps))[:, :, None]
                indices = values + bonus * np.sqrt(variances / (1 + pulls * variances))
                return _burst_shares(np.where(eligible[:, None], indices, -np.inf))

            return choose

        return score


def _share_alike(columns: Floats) -> Floats:
    """For each row, the share of all rows that would tell as much about it as all of them do.

    Its leverage is one over their number: 1 / m for m equal rows, and about columns / rows where
    every row differs, as with numbers.
    """
    rows, width = columns.shape
    if rows <= width:
        gram = columns @ columns.T + _SLIGHT * np.eye(rows)
        leverage = 1 - _SLIGHT * np.linalg.inv(gram).diagonal()
    else:
        gram = columns.T @ columns + _SLIGHT * np.eye(width)
        leverage = np.vecdot(columns @ np.linalg.inv(gram), columns)
    share: Floats = 1 / (rows * leverage)
    return share


def _burst_shares(indices: Floats) -> Floats:
    """Each arm's share of the `steps` highest of (n, steps, K) indices. Near ties are split."""
    rows, steps, _ = indices.shape
    last = np.partition(indices.reshape(rows, -1), -steps)[:, -steps, None, None]
    margin = _TIE * np.abs(last)
    above = (indices > last + margin).sum(axis=1)
    tied = (indices >= last - margin).sum(axis=1) - above
    left = steps - above.sum(axis=1, keepdims=True)
    shares: Floats = (above + left * tied / tied.sum(axis=1, keepdims=True)) / steps
    return shares


class LinTS(RidgePolicy):
    """Draw the coefficients of a ridge regression from their posterior and play the best arm.

    From Agrawal and Goyal (2013).

    >>> from policies.learning.preview import probabilities_after
    >>> rewards = {"a": [1, 0] * 4, "b": [0, 1] * 4}
    >>> probabilities_after(LinTS(), rewards, contexts=[20, 60] * 4, context=55)
    {'a': 0.0, 'b': 1.0}
    """

    name = "lints"
    tolerates_lag = True

    def scorer(self, fit: Regression, rng: np.random.Generator) -> Scorer:
        arms, posterior = fit.problem.arms, self.posterior(fit)
        # Until there are residuals to go by, the noise is taken to be all of the variance.
        terms = posterior.mean.shape[1]
        residual = fit.stats.residual(posterior.mean).sum()
        noise = (residual + terms) / (fit.stats.count.sum() + terms)
        draws = min(max(_SCORES_PER_ROW // arms, _LEAST_DRAWS), _MOST_DRAWS)
        deviations = self.alpha * np.sqrt(noise) * posterior.deviations(draws, rng)
        weights = fit.values(posterior.mean[:, :, None] + deviations).reshape(terms, -1)
        weights = fit.basis.terms @ weights

        def score(columns: Floats) -> SharesOf:
            values = (columns @ weights).reshape(-1, draws, arms)
            return lambda eligible, turns: win_shares(values, eligible)

        return score
