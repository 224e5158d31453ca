"""From posteriors to probabilities, in closed form.

Each arm has an allowance of standard errors, whose square grows as log(1 + horizon / observations),
as in Lai's index for a known horizon: explore early, while it can still pay, and then stop. The
most hopeful eligible arm sets a bar. Arms that reach it within their allowance share the traffic,
and the others get little.
"""

import numpy as np

from policies.auto.noise import TINY, Noise
from policies.auto.pool import Posterior
from policies.auto.retry import least_weights
from policies.auto.tide import Tide
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats, Ints, Problem, Progress, Query
from policies.core.shares import with_few_newcomers

_SHORTEST = 8_500
"""The decisions that even a new experiment is expected to have ahead of it."""
_USUAL_ARMS, _USUAL_REWARDS = 8, 150
_SCALE, _SCALE_POWERS = 1.22, (-0.66, -0.11)
_HORIZON, _HORIZON_POWERS = 0.072, (1.04, 0.44)
"""The allowance's factor, and the share of the decisions that is an arm's horizon. They hold for
the usual arms and rewards an arm; the powers are on how many times as many there are of each."""
_RICHNESS = (0.05, 150.0)
"""The multiples of the usual rewards between which those powers hold."""
_HOPE = 0.8
"""The share of its own allowance that an arm adds to the bar."""
_SHARPNESS = 9.0
"""How fast weight falls beyond the allowance. An index would stop dead, and not spread a burst."""
_PRICED_SOFTNESS = 2.5
"""A fitted curve can be surer than it should be, as beside a cliff."""
_TIDAL_SOFTNESS, _WILD_SOFTNESS = 3.4, 5.0
"""Under a tide, arms can be compared only while they run side by side."""
_TIDAL_DOUBT = 0.9
"""The share of `Tide.doubt` that counts. The rest averages out over the tide's cycles."""
_GROWN = 5_000
"""The observations from which those cautions count in full. A short test cannot repay them."""
_LOYALTY = 0.3
"""Of two arms that reach the bar, the better known gets more, by this power of its observations."""
_LEADERS_KEPT = 32


class Choice:
    def __init__(
        self, problem: Problem, posterior: Posterior, noise: Noise, tide: Tide, progress: Progress
    ) -> None:
        self._mean, self._noise, self._dispersion = posterior.mean, noise, posterior.dispersion
        self._value = problem.value(posterior.mean)
        slope = 1.0 if problem.worth is None else problem.worth[1]
        self._slope = np.where(np.abs(slope) < TINY, TINY, slope)
        # Decisions that await feedback will inform, so an arm that has many needs no more yet.
        self._known, self._count = posterior.count, posterior.count + progress.pending
        self._newness = posterior.prior_count / (posterior.prior_count + posterior.evidence)
        behind = (self._value.max(axis=1, keepdims=True) - self._value) / self._slope
        self._floor = least_weights(tide, self._mean, behind, noise, progress.decisions)

        scale, self._horizon = _outlook(posterior, noise)
        # Under a wild tide the leader's errors never shrink, so an allowance would only shield it.
        self._scale = scale * (1 - tide.wildness)
        grown = np.minimum(noise.observations / _GROWN, 1.0)
        self._doubt = grown * _TIDAL_DOUBT * tide.doubt() * (posterior.count / self._count)
        caution = _TIDAL_SOFTNESS * tide.probability
        if problem.prices is not None:
            caution += _PRICED_SOFTNESS
        self._sharpness = _SHARPNESS / (1 + grown * caution + _WILD_SOFTNESS * tide.wildness)
        self._shape = noise.shape(self._mean)
        hope = np.sqrt(self._allowance(self._count) * self._dispersion * self._shape / self._count)
        self._bar = self._value + _HOPE * hope * np.abs(self._slope)
        self._by_leader: dict[int, Floats] = {}

    def probabilities(self, query: Query) -> Floats:
        eligible = query.eligible
        leader = np.where(eligible, self._bar, -np.inf).argmax(axis=1)
        if len(self._value) > 1:
            weights = self._weights(leader)
        elif len(leader) == 1:
            weights = self._behind(leader.item())
        else:
            leaders, rows = np.unique(leader, return_inverse=True)
            weights = np.concatenate([self._behind(arm) for arm in leaders.tolist()])[rows]
        shares = weights * eligible
        shares /= across_arms(shares)
        return with_few_newcomers(shares, self._newness, self._value, eligible)

    def _allowance(self, count: Floats) -> Floats:
        """In squared standard errors."""
        return self._scale * np.log1p(self._horizon / count)

    def _behind(self, leader: int) -> Floats:
        """One run's weights, kept because slots and requests mostly have the same few leaders."""
        if leader not in self._by_leader:
            if len(self._by_leader) >= _LEADERS_KEPT:
                self._by_leader.popitem()
            self._by_leader[leader] = self._weights(np.array([leader]))
        return self._by_leader[leader]

    def _weights(self, leader: Ints) -> Floats:
        """Of every arm, when this one sets each run's bar."""
        gap = np.maximum(_at(self._bar, leader) - self._value, 0.0) / self._slope
        # An arm that could reach the bar would be about as noisy as an arm that is there.
        shape = np.maximum(self._noise.shape(self._mean + gap), self._shape)
        gap *= gap
        # If amounts were really that much higher, they would also vary more than they have.
        variance = self._dispersion * shape + np.maximum(1 - self._dispersion, 0.0) * gap
        count = 1 / (1 / self._count + self._doubt + _at(self._doubt, leader))
        beyond = np.maximum(gap * count / variance - self._allowance(count), 0.0)
        loyalty = (self._known / _at(self._known, leader)) ** _LOYALTY
        weights: Floats = np.exp(-self._sharpness * beyond) * loyalty
        return np.maximum(weights, self._floor)


def _outlook(posterior: Posterior, noise: Noise) -> tuple[Floats, Floats]:
    """(R, 1) each: the factor on every allowance, and the horizon.

    Exploring pays only if the experiment lasts, and how long it has is the best sign of that.
    """
    decisions = noise.observations + _SHORTEST
    tried = np.maximum(across_arms(np.minimum(posterior.evidence, 1.0)), 1.0)
    crowd = (tried + 1) / (_USUAL_ARMS + 1)
    # For clicks, these are the clicks; for amounts, what would tell as much.
    rewards = decisions * noise.pooled_shape / noise.pooled_dispersion / tried
    richness = np.minimum(np.maximum(rewards / _USUAL_REWARDS, _RICHNESS[0]), _RICHNESS[1])
    scale = _SCALE * crowd ** _SCALE_POWERS[0] * richness ** _SCALE_POWERS[1]
    share = _HORIZON * crowd ** _HORIZON_POWERS[0] * richness ** _HORIZON_POWERS[1]
    return scale, share * decisions


def _at(values: Floats, arm: Ints) -> Floats:
    run = 0 if len(values) == 1 else np.arange(len(values))
    column: Floats = values[run, arm][:, None]
    return column
