"""From the arms' estimates to their probabilities, in closed form.

Each arm has a confidence width of z standard errors, with z² in proportion to
log(1 + horizon / observations), as in Lai's index for a known horizon. The leader is the eligible
arm with the highest upper bound, and that bound is the target. Arms that have the target within
their width share the traffic. The weights of the others fall off smoothly, which spreads a burst.
"""

import numpy as np

from policies.auto.constants import Grids, Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.shrinkage import ArmEstimates
from policies.auto.sums import ERAS
from policies.auto.trend import Trend
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats, Ints, Problem, Progress, Query
from policies.core.shares import with_few_newcomers

_CUMULATIVE = np.tri(ERAS)


class Allocation:
    """How to share traffic among any set of eligible arms, for one state."""

    def __init__(
        self, problem: Problem, arms: ArmEstimates, noise: Noise, trend: Trend, progress: Progress
    ) -> None:
        self._arms, self._noise = arms, noise
        self._value = problem.value(arms.mean)
        self._slope = np.where(np.abs(problem.slopes) < Guards.tiny, Guards.tiny, problem.slopes)
        # Pending decisions will soon be observations, so an arm that has many needs no more yet.
        self._count = arms.count + progress.pending
        self._newness = arms.prior_count / (arms.prior_count + arms.own_count)
        gap = (self._value.max(axis=1, keepdims=True) - self._value) / self._slope
        self._floor = _floor_weights(trend, arms.mean, gap, noise, progress.decisions)

        width, self._horizon = _width_and_horizon(arms, noise)
        # Under a volatile trend the leader's error never shrinks, so a width would only protect it.
        self._width = width * (1 - trend.volatility)
        # A short experiment cannot repay the extra exploration that the next two terms cause.
        maturity = np.minimum(noise.observations / Tuned.mature_count, 1.0)
        self._confounding = (
            maturity * Tuned.confounding_share * trend.confounding() * (arms.count / self._count)
        )
        softening = Tuned.trend_softening * trend.probability
        if problem.prices is not None:
            softening += Tuned.price_softening
        self._sharpness = Tuned.sharpness / (1 + maturity * softening)
        self._unit_variance = noise.unit_variance(arms.mean)
        error = arms.dispersion * self._unit_variance / self._count
        bonus = Tuned.optimism * np.sqrt(self._squared_width(self._count) * error)
        self._upper_bound = self._value + bonus * np.abs(self._slope)
        self._by_leader: dict[int, Floats] = {}

    def probabilities(self, query: Query) -> Floats:
        eligible = query.eligible
        leader = np.where(eligible, self._upper_bound, -np.inf).argmax(axis=1)
        if len(self._value) > 1:
            weights = self._weights(leader)
        elif len(leader) == 1:
            weights = self._cached_weights(leader.item())
        else:
            leaders, rows = np.unique(leader, return_inverse=True)
            weights = np.concatenate([self._cached_weights(arm) for arm in leaders.tolist()])[rows]
        shares = weights * eligible
        shares /= across_arms(shares)
        return with_few_newcomers(shares, self._newness, self._value, eligible)

    def _squared_width(self, count: Floats) -> Floats:
        return self._width * np.log1p(self._horizon / count)

    def _cached_weights(self, leader: int) -> Floats:
        """For R = 1, as in the service, where most slots and requests have the same few leaders."""
        if leader not in self._by_leader:
            if len(self._by_leader) >= Guards.cached_leaders:
                self._by_leader.popitem()
            self._by_leader[leader] = self._weights(np.array([leader]))
        return self._by_leader[leader]

    def _weights(self, leader: Ints) -> Floats:
        """(R, K): the weight of every arm, given the (R,) leaders."""
        arms = self._arms
        gap = np.maximum(_at(self._upper_bound, leader) - self._value, 0.0) / self._slope
        # If an arm's true mean were at the target, it would be as noisy as an arm that is there.
        unit_variance = np.maximum(self._noise.unit_variance(arms.mean + gap), self._unit_variance)
        count = 1 / (1 / self._count + self._confounding + _at(self._confounding, leader))
        squared_z = gap * gap * count / (arms.dispersion * unit_variance)
        excess = np.maximum(squared_z - self._squared_width(count), 0.0)
        preference = (arms.count / _at(arms.count, leader)) ** Tuned.count_power
        weights: Floats = np.exp(-self._sharpness * excess) * preference
        return np.maximum(weights, self._floor)


def _width_and_horizon(arms: ArmEstimates, noise: Noise) -> tuple[Floats, Floats]:
    """(R, 1) each. The longer an experiment has run, the longer it is expected to go on."""
    decisions = noise.observations + Tuned.extra_decisions
    tried = np.maximum(across_arms(np.minimum(arms.own_count, 1.0)), 1.0)
    # The number of arms, and the events for each, as multiples of the reference size.
    size = (tried + 1) / (Grids.reference_arms + 1)
    events = decisions * noise.pooled_unit_variance / noise.pooled_dispersion / tried
    events = np.maximum(events / Grids.reference_events, Tuned.min_relative_events)
    events = np.minimum(events, Tuned.max_relative_events)
    width = Tuned.width * size**Tuned.width_arms_power * events**Tuned.width_events_power
    share = Tuned.horizon * size**Tuned.horizon_arms_power * events**Tuned.horizon_events_power
    return width, share * decisions


def _floor_weights(trend: Trend, mean: Floats, gap: Floats, noise: Noise, decisions: int) -> Floats:
    """(R, K): each arm's least weight, about 1 / decisions, so that poor arms are still retried.

    It rises with any evidence that a mean has just risen by `gap`, as when a provider recovers. It
    also rises when rewards fall sharply: only other arms can show whether just the leader failed.
    """
    arms = mean.shape[1]
    ages, falls = trend.falls()
    restart = np.minimum(Tuned.restart * falls, Tuned.max_restart)
    offset = Tuned.floor_offset * arms
    rate = (restart / (ages + offset)).max(axis=0, initial=1 / (decisions + offset))
    usual = min(max(Tuned.retries / arms, Tuned.min_retries), Tuned.max_retries) * rate

    # A CUSUM test: the log likelihood ratio of the new mean to the old, over the best recent span.
    old = np.minimum(np.maximum(mean, Guards.small), 1 - Guards.small)
    new = np.minimum(np.maximum(mean + gap, Guards.small), 1 - Guards.small)
    failure = np.log((1 - new) / (1 - old))
    log_ratio = trend.total / trend.count * (np.log(new / old) - failure) + failure
    latest = np.minimum(_CUMULATIVE @ trend.count.reshape(ERAS, -1), Tuned.streak_count)
    latest[1:] = latest[1:] - latest[:-1]
    evidence = (_CUMULATIVE @ (latest * log_ratio.reshape(ERAS, -1))).max(axis=0, initial=0.0)
    boost = evidence.reshape(mean.shape) * (Tuned.streak_power / noise.pooled_dispersion)
    weights: Floats = usual * np.exp(np.minimum(boost, np.log(Tuned.max_floor / usual)))
    return weights


def _at(values: Floats, arm: Ints) -> Floats:
    layer = 0 if len(values) == 1 else np.arange(len(values))
    column: Floats = values[layer, arm][:, None]
    return column
