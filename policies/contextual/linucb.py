"""LinUCB: ridge regression on context and arm features, and optimism.

An arm's index is its fitted reward plus `alpha` standard errors. This is the hybrid model of Li,
Chu, Langford and Schapire, "A Contextual-Bandit Approach to Personalized News Article
Recommendation" (2010), with the standard deviation of all rewards standing for the noise, so that
`alpha` suits rewards of any size.
"""

from functools import cache, partial

import numpy as np

from policies.contextual.policy import RidgePolicy, Scorer, SharesOf
from policies.contextual.regression import Forecast, Regression
from policies.core.problem import Bools, Floats

_MOST_STEPS = 32
_INDICES_PER_ROW = 8192
_TIE = 1e-9
_SLIGHT = 1e-6
"""A ridge that is just large enough to let a matrix with dependent columns be inverted."""


class LinUCB(RidgePolicy):
    """Play the arm whose ridge regression has the highest upper confidence bound.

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
