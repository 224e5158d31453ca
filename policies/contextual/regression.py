"""From one layer of the state to a regression problem, and from its solution to arms' values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from policies.contextual import products
from policies.contextual.basis import Basis, arm_traits, context_basis
from policies.contextual.model import JointPosterior, SufficientStatistics
from policies.core.base import State
from policies.core.problem import Floats, Problem, Progress
from policies.features.layout import ColumnLayout


@dataclass(frozen=True)
class Regression:
    """The data of one layer, ready to be fitted with any prior."""

    problem: Problem
    state: State
    progress: Progress
    layer: int
    traits: Floats
    sums: Floats
    """(K, columns + 1, columns + 1)"""

    @classmethod
    def of(cls, problem: Problem, state: State, progress: Progress, layer: int = 0) -> Self:
        sums = products.unpack(state["products"][layer], ColumnLayout.of(problem).width)
        return cls(problem, state, progress, layer, arm_traits(problem), sums)

    @cached_property
    def basis(self) -> Basis:
        layout, pooled = ColumnLayout.of(self.problem), self.sums.sum(axis=0)
        return context_basis(layout, self.state["knots"], self.state["knot_traffic"], pooled)

    @cached_property
    def stats(self) -> SufficientStatistics:
        return SufficientStatistics.of(self.sums, self.basis)

    @property
    def unit(self) -> Floats:
        """(K,): the value of one unit of the model's reward. Negative for an arm sold at a loss."""
        return self.stats.scale * self.problem.slopes

    def value_of(self, reward: float) -> Floats:
        """(K,) values, less a common constant, so that small differences keep their digits."""
        each = np.ones(self.problem.arms)
        usual = self.problem.value(self.stats.centre * each)
        return self.problem.value(reward * each) - float(usual.max())

    def values(self, coefficients: Floats) -> Floats:
        """From (K, D, m) coefficients to (D, m, K) weights that give each arm's value."""
        weights = coefficients * self.unit[:, None, None]
        weights[:, 0] += self.value_of(self.stats.centre)[:, None]
        return np.ascontiguousarray(weights.transpose(1, 2, 0))


class Forecast:
    """Each arm's expected value in a context, and the variance of that estimate."""

    def __init__(self, fit: Regression, posterior: JointPosterior, slack: float = 0.0) -> None:
        """`slack` is a variance by which any arm may be better than the other arms suggest."""
        mean, covariance = posterior.mean, posterior.covariance
        if slack:
            shift, spread = posterior.with_wider_constant(slack)
            # The mean may only rise, or an unlucky arm would be dropped too soon.
            mean = mean + shift * (shift[:, :1] * fit.unit[:, None] > 0)
            # Exceptions are rare, so one trial is enough. After it, only a raised mean counts.
            untried = 1 / (1 + fit.stats.count[:, None] / fit.stats.trial)
            covariance += (untried * spread)[:, :, None] * spread[:, None]
        self._terms = fit.basis.terms
        self._weights = fit.values(mean[:, :, None])[:, 0]
        pending = fit.progress.pending[fit.layer]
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
