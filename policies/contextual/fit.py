"""One run's sums, made ready for a prior, and the way back from coefficients to values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policies.contextual.basis import Basis, context_basis
from policies.contextual.model import Evidence, Posterior
from policies.core.base import State
from policies.core.problem import Floats, Problem, Progress
from policies.features import products
from policies.features.layout import Layout


@dataclass(frozen=True)
class Fit:
    problem: Problem
    state: State
    progress: Progress
    traits: Floats
    run: int
    sums: Floats
    """(K, columns + 1, columns + 1)"""

    @cached_property
    def basis(self) -> Basis:
        layout, pooled = Layout.of(self.problem), self.sums.sum(axis=0)
        return context_basis(layout, self.state["knots"], self.state["knot_traffic"], pooled)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.of(self.sums, self.basis)

    @property
    def unit(self) -> Floats:
        """(K,) what one unit of the model's reward is worth. It is negative for a loss-maker."""
        return self.evidence.scale * self.problem.slopes

    def value_of(self, reward: float) -> Floats:
        """(K,), less a constant common to all arms, so that small differences keep their digits."""
        each = np.ones(self.problem.arms)
        usual = self.problem.value(self.evidence.centre * each)
        return self.problem.value(reward * each) - float(usual.max())

    def values(self, coefficients: Floats) -> Floats:
        """From (K, D, m) coefficients to (D, m, K) weights that give each arm's value."""
        weights = coefficients * self.unit[:, None, None]
        weights[:, 0] += self.value_of(self.evidence.centre)[:, None]
        return np.ascontiguousarray(weights.transpose(1, 2, 0))


class Forecast:
    """Each arm's expected value in a context, and how unsure its reward is."""

    def __init__(self, fit: Fit, posterior: Posterior, doubt: float = 0.0) -> None:
        """`doubt` is a variance by which any arm may be better than the other arms suggest."""
        mean, covariance = posterior.mean, posterior.covariance
        if doubt:
            shift, spread = posterior.loosened(doubt)
            # An unlucky arm keeps the support of the others, or it would be dropped too soon.
            mean = mean + shift * (shift[:, :1] * fit.unit[:, None] > 0)
            # Exceptions are rare, so one trial is enough. After it, only a raised mean counts.
            untried = 1 / (1 + fit.evidence.count[:, None] / fit.evidence.trial)
            covariance += (untried * spread)[:, :, None] * spread[:, None]
        self._terms = fit.basis.terms
        self._weights = fit.values(mean[:, :, None])[:, 0]
        pending = fit.progress.pending[fit.run]
        if pending.any():
            # Decisions that await feedback count as pulls in the average context.
            gain = pending / (posterior.arms.noise + pending * covariance[:, 0, 0])
            covariance -= (gain[:, None] * covariance[:, 0])[:, :, None] * covariance[:, :1]
        # Either way round it is one large matrix product and a small remainder.
        arms, terms = posterior.mean.shape
        self._many_arms = arms > terms
        self._covariance = products.quadratic_form(covariance) if self._many_arms else covariance

    def __call__(self, columns: Floats) -> tuple[Floats, Floats]:
        """Values, and the variances of the model's fitted rewards: each (n, K)."""
        terms = columns @ self._terms
        if self._many_arms:
            variances = products.pairs(terms) @ self._covariance
        else:
            side_by_side = self._covariance.reshape(-1, terms.shape[1]).T
            halfway = (terms @ side_by_side).reshape(len(terms), *self._covariance.shape[:2])
            variances = np.matvec(halfway, terms)
        return terms @ self._weights, np.maximum(variances, 0.0, out=variances)
