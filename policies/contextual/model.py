"""A Bayesian linear model of all arms at once, solved exactly from per-arm sums.

Arm k's reward has mean `terms @ (shared.T @ traits[k] + own[k])`. The shared coefficients carry
what all arms, or arms with like features, have in common; the own ones carry the rest. Each arm's
own part is integrated out separately, so the work grows linearly with the arms. `basis` derives
the D terms from the context, and the T traits from the arms' features and prices.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from policies.contextual import constants
from policies.contextual.basis import Basis
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats

_MOST_SHARED = 256
"""Traits interact with the context for as long as that takes no more coefficients than this."""
_MOST_CELLS = 2**22
"""They also stop before an array over all the arms would have more cells than this."""
_LEAST_VARIANCE = 1e-13
"""Below this share of the mean squared reward, a variance is rounding."""
_LOOP_ABOVE = 12


@dataclass(frozen=True)
class SufficientStatistics:
    """Each arm's sums in the model's terms, with rewards centred and scaled to variance one:
    the (K, D, D) products of terms, the (K, D) terms x reward and the (K,) squared rewards."""

    gram: Floats
    moment: Floats
    square: Floats
    centre: float
    scale: float

    @classmethod
    def of(cls, products: Floats, basis: Basis) -> "SufficientStatistics":
        products = products * (products[:, :1, :1] > NO_WEIGHT)
        count = max(products[:, 0, 0].sum(), NO_WEIGHT)
        centre, square = products[:, 0, -1].sum() / count, products[:, -1, -1].sum() / count
        scale = np.sqrt(max(square - centre**2, _LEAST_VARIANCE * square, _LEAST_VARIANCE**2))
        change = np.zeros(np.add(basis.terms.shape, 1))
        change[:-1, :-1] = basis.terms
        change[[0, -1], -1] = -centre / scale, 1 / scale
        sums = change.T @ products @ change
        return cls(sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, -1, -1], centre, scale)

    @property
    def count(self) -> Floats:
        return self.gram[:, 0, 0]

    @property
    def rarity(self) -> float:
        """Observations for each event: 1/p for clicks at rate p, and 1 for steady amounts."""
        nearest_end = max(min(abs(self.centre), abs(1 - self.centre)), self.scale / 1e3)
        return 1 + (self.scale / nearest_end) ** 2

    @property
    def trial(self) -> float:
        """The observations it takes before an arm's own rewards say much about it."""
        return constants.TRIAL_EVENTS * self.rarity

    @property
    def ample(self) -> float:
        """From 0 to 1: whether the traffic is enough to check each arm in each kind of context."""
        events = self.count.mean() / (self.rarity * self.moment.shape[1])
        return float(1 - constants.AMPLE_EVENTS / max(events, constants.AMPLE_EVENTS))

    def residual(self, coefficients: Floats) -> Floats:
        """(K,) sums of squared errors."""
        fitted = np.matvec(self.gram, coefficients)
        residual: Floats = self.square + np.vecdot(coefficients, fitted - 2 * self.moment)
        return np.maximum(residual, 0.0)


class ArmFits:
    """Each arm's ridge fit on its own, and what it implies about the shared coefficients.

    Variances are shares of that of all rewards. Inside, an arm's coefficients are measured in prior
    standard deviations, so that their prior covariance is the identity.
    """

    def __init__(
        self, stats: SufficientStatistics, traits: Floats, own: Floats, noise: Floats
    ) -> None:
        """Takes the (D,) prior variances of an arm's own coefficients, and its (K,) noise."""
        self.traits, self.own, self.noise = traits, own, noise
        self.size = np.sqrt(own)
        precision = stats.gram * np.outer(self.size, self.size)
        precision /= noise[:, None, None]
        self.root = _inverse_root(precision)
        self.covariance: Floats = self.root.mT @ self.root
        self.mean = np.matvec(self.covariance, stats.moment * self.size / noise[:, None])

        # Every trait shifts the constant; the leading ones shift the other terms as well.
        room = _MOST_CELLS // len(traits)
        leading = max(min(_MOST_SHARED // len(own), room // len(own) ** 2, isqrt(room)), 2)
        self.places = np.nonzero(
            (np.arange(traits.shape[1])[:, None] < leading) | (np.arange(len(own)) == 0)
        )
        """The trait and the term of each of the S shared coefficients."""
        self.weighted_mean = (traits.T @ self.mean)[self.places]
        self.precision = self._pooled(traits[:, :leading], traits[:, leading:])

    def for_arms(self, shared: Floats) -> Floats:
        """What (S, m) shared coefficients add to each arm's: (K, D, m). Alike arms give K = 1."""
        if self.traits.shape[1] == 1:
            return shared[None]
        full = np.zeros((self.traits.shape[1], len(self.own), shared.shape[1]))
        full[self.places] = shared
        return np.tensordot(self.traits, full, 1)

    def _pooled(self, leading: Floats, rest: Floats) -> Floats:
        information = np.eye(len(self.own)) - self.covariance
        size = leading.shape[1] * information.shape[1]
        pairs = leading[:, :, None] * leading[:, None, :]
        top: Floats = (
            np.tensordot(pairs, information, (0, 0)).transpose(0, 2, 1, 3).reshape(size, size)
        )
        if not rest.size:
            return top
        side = rest.T @ (leading[:, :, None] * information[:, None, 0]).reshape(-1, size)
        return np.block([[top, side.T], [side, rest.T @ (rest * information[:, 0, :1])]])


class JointPosterior:
    """The posterior of all coefficients, given the (T, D) prior variances of the shared ones."""

    def __init__(self, arms: ArmFits, shared: Floats) -> None:
        self.arms, self.shared = arms, shared
        size = np.sqrt(shared / arms.own)[arms.places]
        self._shared_root = _inverse_root((arms.precision * np.outer(size, size))[None])[0] * size
        self.shared_covariance: Floats = self._shared_root.T @ self._shared_root
        self.shared_mean = self.shared_covariance @ arms.weighted_mean
        expected = arms.for_arms(self.shared_mean[:, None])[..., 0]
        mean = arms.mean + np.matvec(arms.covariance, expected)
        self.own_mean = mean - expected
        self.mean: Floats = mean * arms.size
        """(K, D) each arm's coefficients, shared and own together."""

    @property
    def covariance(self) -> Floats:
        """(K, D, D): the covariance of each arm's coefficients."""
        arms = self.arms
        covariance = arms.covariance @ self._shared_for_arms() @ arms.covariance
        covariance += arms.covariance
        covariance *= np.outer(arms.size, arms.size)
        return covariance

    def with_wider_constant(self, variance: float) -> tuple[Floats, Floats]:
        """What changes if an arm's own constant, alone, has this much more prior variance.

        Two (K, D) arrays: one adds to its mean, and the other's outer square to its covariance.
        """
        column, extra = self.arms.covariance[:, 0], variance / self.arms.own[0]
        gain = extra / (1 + extra * np.maximum(1 - column[:, :1], 0.0))
        direction = column * self.arms.size
        return direction * gain * self.own_mean[:, :1], direction * np.sqrt(gain)

    def deviations(self, draws: int, rng: np.random.Generator) -> Floats:
        """(K, D, draws) joint draws of the coefficients, less their mean."""
        arms = self.arms
        own = arms.root.mT @ rng.standard_normal((*self.mean.shape, draws))
        shared = self._shared_root.T @ rng.standard_normal((len(self.shared_mean), draws))
        return (own + arms.covariance @ arms.for_arms(shared)) * arms.size[:, None]

    def _shared_for_arms(self) -> Floats:
        """(K, D, D): the covariance of what the shared coefficients add to each arm's."""
        traits, (trait, term) = self.arms.traits, self.arms.places
        if traits.shape[1] == 1:
            return self.shared_covariance[None]
        rows = self.arms.for_arms(self.shared_covariance)
        rows *= traits[:, None, trait]
        return rows @ np.eye(len(self.arms.own))[term]


def _inverse_root(precision: Floats) -> Floats:
    """For each P of a stack, an R with R'R = (P + I)^-1. P is overwritten."""
    from scipy.linalg.lapack import dtrtri

    size = precision.shape[1]
    precision[:, np.arange(size), np.arange(size)] += 1.0
    try:
        lower = np.asarray(np.linalg.cholesky(precision), dtype=np.float64)
    except np.linalg.LinAlgError:
        # Rounding in sums that were subtracted from can outweigh a very weak prior.
        values, vectors = np.linalg.eigh(precision)
        root: Floats = vectors.mT / np.sqrt(np.maximum(values, 1.0))[:, :, None]
        return root
    if size <= _LOOP_ABOVE:
        return np.asarray(np.linalg.inv(lower), dtype=np.float64)
    for matrix in lower:
        dtrtri(matrix.T, overwrite_c=True)
    return lower
