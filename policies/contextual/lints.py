"""Linear Thompson sampling: ridge regression on context and arm features, and a posterior draw.

After Agrawal and Goyal, "Thompson Sampling for Contextual Bandits with Linear Payoffs" (2013).
"""

import numpy as np

from policies.contextual.policy import RidgePolicy, Scorer, SharesOf
from policies.contextual.regression import Regression
from policies.core.problem import Floats
from policies.core.shares import win_shares

_SCORES_PER_ROW = 2048
_LEAST_DRAWS, _MOST_DRAWS = 8, 32


class LinTS(RidgePolicy):
    """Draw the coefficients of a ridge regression from their posterior and play the best arm.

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
