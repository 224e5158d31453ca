"""A Bayesian regression of curves on features, which learns how much each feature matters.

Its parameters are an elasticity for each column, a kink for the best known columns, and one bend.
A group that is twice as sensitive as the shop tends to have twice its kink too, so a column's
elasticity brings the shop's share of kink with it: the `tilt`.
"""

from typing import NamedTuple

import numpy as np

from policies.core.problem import Contexts, Floats
from policies.items.demand.columns import CONSTANT, FIRST_NUMBER, IMPLIED, POWERS, Columns
from policies.items.demand.constants import Tuned
from policies.items.demand.curve import BEND, ELASTICITY, KINK, USUAL, USUAL_SPREAD
from policies.items.demand.sums import Equations

_VARIANCES = np.geomspace(0.03, 6.0, 24) ** 2
"""Those that the effects of one feature on the elasticity may have."""
_IMPLIED_MEAN, _IMPLIED_SPREAD = 0.3, 0.35
"""The prior of the weight of the implied elasticity: 1 if list prices are right, 0 if arbitrary."""
_MOST_KINKS, _MOST_TILT, _PASSES = 32, 0.6, 3
_FARTHEST = 4.0
"""In standard deviations. A number is not followed further than this."""


class Curves(NamedTuple):
    """Normal beliefs about n curves."""

    mean: Floats
    """(n, 3)"""
    covariance: Floats
    """(n, 3, 3)"""


class Regression:
    """The posterior. With `whole` it is of whole curves, and otherwise of changes to elasticity."""

    def __init__(self, columns: Columns, equations: Equations, *, whole: bool) -> None:
        self._columns, width = columns, columns.width
        self._standardize = _standardizer(columns, equations.pairs[0])
        self.equations = self.standardized(equations)
        values = np.arange(columns.first_value, width if whole else 0)
        best_known = np.argsort(-equations.pairs[2, values, values], kind="stable")[:_MOST_KINKS]
        self._kinked = np.append(CONSTANT, values[best_known])
        self._whole, self.tilt = whole, 0.0
        self._size = width + len(self._kinked) + 1
        self._kink_of = np.full(width, self._size)
        self._kink_of[self._kinked] = width + np.arange(len(self._kinked))
        self.shop_parameters = [CONSTANT, width, self._size - 1]

        features = columns.kinds.numbers + len(columns.kinds.categories)
        of_kinks = features + columns.feature[self._kinked[1:] - FIRST_NUMBER]
        self._learned = np.r_[FIRST_NUMBER:width, width + 1 : self._size - 1]
        self._members = np.append(columns.feature, of_kinks) == np.arange(2 * features)[:, None]
        self._grid = np.outer(np.repeat([1, Tuned.kink_share], features), _VARIANCES)
        self._log_prior = _log_prior(
            features, Tuned.group_variance if whole else Tuned.context_variance
        )
        self.variances = posterior_mean(self._grid, self._log_prior)
        """Of the effects of each feature on the elasticity, and then on the kink."""
        self.solve()
        for _ in range(_PASSES - 1 if features else 0):
            self._learn_variances()
            self.solve()

    @property
    def shop(self) -> Floats:
        """(3,): the curve of an item of which nothing is known."""
        return self.mean[self.shop_parameters]

    def solve(self, trust: float = 1.0) -> None:
        """Find the parameters' `mean` and `covariance`, counting the evidence `trust` times."""
        prior_mean, variance = np.zeros(self._size), np.empty(self._size)
        variance[self.shop_parameters], variance[IMPLIED] = USUAL_SPREAD**2, _IMPLIED_SPREAD**2
        variance[self._learned] = self.variances @ self._members
        if self._whole:
            prior_mean[self.shop_parameters], prior_mean[IMPLIED] = USUAL, _IMPLIED_MEAN
        score, information = self.in_parameters(self.equations)
        self.covariance = np.linalg.inv(trust * information + np.diag(1 / variance))
        self.mean: Floats = self.covariance @ (trust * score + prior_mean / variance)
        # One more parameter, which is always 0, stands for the kinks that are not fitted.
        self._padded = np.append(self.mean, 0.0), np.pad(self.covariance, (0, 1))
        self._loadings = np.zeros((self._size + 1, 3))
        width = self._columns.width
        self._loadings[:width, ELASTICITY], self._loadings[IMPLIED:width, KINK] = 1, self.tilt
        self._loadings[width:-2, KINK] = self._loadings[-2, BEND] = 1

    def curves(self, features: Contexts, implied: Floats | float = 0.0) -> Curves:
        columns, values = self._columns.design(features, implied)
        if self._columns.kinds.numbers:
            numbers = slice(FIRST_NUMBER, self._columns.first_value)
            values[:, numbers] = (values[:, numbers] @ self._standardize).clip(
                -_FARTHEST, _FARTHEST
            )
        bend = np.full((len(columns), 1), self._size - 1)
        used = np.concatenate([columns, self._kink_of[columns], bend], axis=1)
        values = np.concatenate([values, values, values[:, :1]], axis=1)
        loadings = self._loadings.take(used, axis=0) * values[:, :, None]
        mean, covariance = self._padded
        among = covariance.take(used[:, :, None] * len(covariance) + used[:, None, :])
        return Curves(np.vecmat(mean[used], loadings), loadings.mT @ among @ loadings)

    def average_effect(self, totals: Floats) -> float:
        """The mean elasticity of some rows, given the (D,) totals of their columns."""
        if totals[CONSTANT] < 1e-9:
            return float(self.mean[CONSTANT])
        numbers, means = slice(FIRST_NUMBER, self._columns.first_value), totals / totals[CONSTANT]
        means[numbers] = means[numbers] @ self._standardize
        return float(means @ self.mean[: len(means)])

    def standardized(self, equations: Equations) -> Equations:
        """Changes the equations, in place, to those of numbers with mean 0 and variance 1."""
        numbers, change = slice(FIRST_NUMBER, self._columns.first_value), self._standardize
        pairs, score, with_bend = equations
        pairs[:, :, numbers] = pairs[:, :, numbers] @ change
        for table in (*pairs, score, with_bend):
            table[numbers] = change.T @ table[numbers]
        return equations

    def in_parameters(self, equations: Equations) -> tuple[Floats, Floats]:
        """The score and information of standardized equations."""
        (plain, mixed, kinks), score, with_bend = equations
        width, kinked = len(score), self._kinked
        tilt = np.where(np.arange(width) == CONSTANT, 0.0, self.tilt)

        def by_parameter(table: Floats) -> Floats:
            tilted = table[:, ELASTICITY] + tilt * table[:, KINK]
            return np.concatenate([tilted, table[kinked, KINK], table[:1, BEND]])

        with_kink = mixed + tilt[:, None] * kinks
        information = np.empty((self._size, self._size))
        information[:width, :width] = plain + tilt[:, None] * mixed + with_kink * tilt
        information[:width, width:-1] = with_kink[:, kinked]
        information[width:-1, :width] = with_kink[:, kinked].T
        information[width:-1, width:-1] = kinks[kinked][:, kinked]
        information[-1] = information[:, -1] = by_parameter(with_bend)
        return by_parameter(score), information

    def _learn_variances(self) -> None:
        """Take each parameter's own prior out of its posterior, and ask what variance fits that."""
        posterior = self.covariance.diagonal()[self._learned]
        precision = np.maximum(1 / posterior - 1 / (self.variances @ self._members), 0)[:, None]
        score = (self.mean[self._learned] / posterior)[:, None]
        tried = self._members.T @ self._grid
        widening = 1 + precision * tried
        log_likelihood = self._members @ (score**2 * tried / widening - np.log(widening)) / 2
        self.variances = posterior_mean(self._grid, self._log_prior + log_likelihood)
        if self._whole:
            tilt = self.shop[KINK] / max(self.shop[ELASTICITY], 1.0)
            self.tilt = float(np.clip(tilt, -_MOST_TILT, _MOST_TILT))


def posterior_mean(grid: Floats, log_density: Floats) -> Floats:
    """Along the last axis."""
    density = np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    mean: Floats = (grid * density).sum(axis=-1) / density.sum(axis=-1)
    return mean


def _log_prior(features: int, total: float) -> Floats:
    """Log-normal. The more features share the `total`, the likelier that a few have most of it."""
    features = max(features, 1)
    spread = np.log(1 + 1.5 * features)
    log_prior: Floats = -((np.log(_VARIANCES * features / total) + spread / 2) ** 2) / (2 * spread)
    return log_prior


def _standardizer(columns: Columns, weights: Floats) -> Floats:
    """The matrix from the powers of each number to 0, a line and a parabola, uncorrelated."""
    change = np.zeros((POWERS * columns.kinds.numbers,) * 2)
    for start in range(0, len(change), POWERS):
        own = slice(FIRST_NUMBER + start, FIRST_NUMBER + start + POWERS)
        if (total := weights[own, own][0, 0]) > 1e-6:
            moments = weights[own, own] / total
            # A number with only one or two values has no line or no parabola.
            spreads, axes = np.linalg.eigh(moments + np.diag(1e-6 * moments.diagonal()))
            root = np.linalg.qr(np.sqrt(np.maximum(spreads, 1e-12))[:, None] * axes.T, mode="r")
            block = slice(start, start + POWERS)
            change[block, block] = np.linalg.inv(root) * [0, 1, 0.5]
    return change
