"""Reads an experiment's stored sums as of one moment.

The sums by period and arm cover the top slot, unless they say otherwise:

    served                   decisions that count
    listed                   decisions made while the arm was available
    answered, total, square  the count, sum and sum of squares of the rewards sent
    silent, silent_*         the same for the default rewards of unanswered decisions
    weighted_*, squared_*    weighted by 1 / probability, and by its square; unrestricted only
    restricted               decisions served with some arms ruled out
    reach, even              those that the arm was eligible for, and its even share of them
    extra_margin             the sum of margin - 1
    lower_*                  `served` and `silent` for the other slots of slates
    unplayed_*               full feedback on arms that were not played, in money
    advantage                full feedback: what the arm would have earned over the one played
    even_advantage           the same, divided by the number of eligible arms

The sums by period and group cover all slots, in money. Beside the plain sums, `full` counts
decisions with full feedback, and `rarity` sums 1 / the least probability of any eligible arm.
"""

from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np

from policies.core.problem import Bools, Floats
from policies.estimators.intervals import RewardSums, ratio
from policies.estimators.periods import Stage
from policies.estimators.settings import ReportSettings

GROUPS = 3
NOT_COMPARED, POLICY, HOLDOUT = range(GROUPS)

_ROUNDING = 1e-3
"""A weighted count below this is the rounding error of subtracting a decision."""
_RARE_DRAWS = 10


class PeriodData:
    """Counts, means and margins by period and column. Arrays are (P, C) unless they say otherwise.

    Rewards are rescaled to [0, 1]. `value_scale` converts them to the value that is maximized.
    """

    def __init__(
        self,
        settings: ReportSettings,
        by_arm: dict[str, Floats],
        by_group: dict[str, Floats],
        matured: Floats,
        stages: list[Stage],
    ) -> None:
        self.settings, self.stages = settings, stages
        self.sign = -1.0 if settings.minimize else 1.0
        self._by_arm, self._by_group, self._matured = by_arm, by_group, matured
        self._zeros = np.zeros(matured.shape)
        self.served = self.sums("served")
        self.traffic: Floats = self.served.sum(axis=1, keepdims=True)

    def during(self, periods: Bools, stage: Stage) -> "PeriodData":
        """Those periods alone, read with that stage's baseline."""
        if periods.all() and stage == Stage.of(self.settings):
            return self
        settings = replace(
            self.settings,
            control=stage.control if stage.control >= 0 else None,
            holdout=stage.holdout,
            contextual=stage.contextual,
        )
        by_arm, by_group = (
            {name: sums[periods] for name, sums in table.items()}
            for table in (self._by_arm, self._by_group)
        )
        stages = list(compress(self.stages, periods))
        part = PeriodData(settings, by_arm, by_group, self._matured[periods], stages)
        part.margins = self.margins[periods]
        return part

    def sums(self, name: str) -> Floats:
        return self._by_arm.get(name, self._zeros)

    def group_sums(self, name: str) -> Floats:
        return self._by_group.get(name, np.zeros((len(self._zeros), GROUPS)))

    @cached_property
    def top(self) -> RewardSums:
        """The rewards of the arms that were played in the top slot."""
        return self._rescaled(_reward_sums(self._by_arm, "", self._matured))

    @cached_property
    def side_by_side(self) -> tuple[Floats, Floats]:
        """Means and counts on which the arms of a period can be compared with no model."""
        if self.full_feedback:
            # One decision's rewards may be opposed, which can double the variance of a difference.
            seen = self.top + self._unplayed()
            return seen.mean, seen.count / 2
        supported = self.supports(self.top.count.sum(axis=1, keepdims=True))
        return self.weighted_mean, self.weighted_count * (supported | ~self.contextual)

    @cached_property
    def contextual(self) -> Bools:
        """(P, 1): whether the policy of the time saw contexts."""
        return np.array([stage.contextual for stage in self.stages], dtype=np.bool_)[:, None]

    def _unplayed(self) -> RewardSums:
        money = _reward_sums(self._by_arm, "unplayed_", self._matured)
        per_unit = np.sign(self.margins) * ratio(np.ones(1), np.abs(self.margins))
        return self._rescaled(
            RewardSums(
                money.count * (per_unit != 0), money.total * per_unit, money.square * per_unit**2
            )
        )

    @cached_property
    def dispersion(self) -> Floats:
        """(C,)"""
        seen = self.top + self._unplayed() if self.full_feedback else self.top
        return seen.over_periods().dispersion()

    @cached_property
    def weight(self) -> Floats:
        """The sum of 1 / probability over observations: the traffic that they stand for."""
        weight = self.sums("weighted_answered") + self.sums("weighted_silent") * self._matured
        return weight * (weight > _ROUNDING)

    @cached_property
    def weighted_mean(self) -> Floats:
        """Weighted by 1 / probability, so it does not depend on when or for whom an arm ran."""
        weight, total = self.weight, self.sums("weighted_total")
        if "silent_total" in self._by_arm:
            default = ratio(self.sums("silent_total"), self.sums("silent"))
            total = total + self.sums("weighted_silent") * self._matured * default
        return self._rescaled(RewardSums(weight, total, total)).mean

    @cached_property
    def weighted_count(self) -> Floats:
        """The effective sample size of `weighted_mean`."""
        squared = self.sums("squared_answered") + self.sums("squared_silent") * self._matured
        return np.minimum(ratio(self.weight**2, squared), self.top.count)

    @cached_property
    def groups(self) -> RewardSums:
        """(P, GROUPS), in money and not rescaled."""
        silent = self.sums("silent") + self.sums("lower_silent")
        matured = ratio((silent * self._matured).sum(axis=1), silent.sum(axis=1))
        return _reward_sums(self._by_group, "", np.outer(matured, np.ones(GROUPS)))

    @cached_property
    def full_feedback(self) -> bool:
        """Whether all feedback was full feedback, and covers most of what was observed."""
        if "full" not in self._by_group:
            return False
        full = self.group_sums("full").sum()
        return bool(full >= max(self.group_sums("answered").sum(), self.groups.count.sum() / 2))

    def supports(self, observations: Floats) -> Bools:
        """(P, 1): whether so many observations would include the rarest arm often enough."""
        rarity = self.group_sums("rarity").sum(axis=1, keepdims=True)
        enough: Bools = self.traffic * observations >= _RARE_DRAWS * rarity
        return enough

    @cached_property
    def offered(self) -> Floats:
        """How many decisions each arm was eligible for."""
        listed = self.sums("listed")
        if "restricted" in self._by_arm:
            listed = np.minimum(listed * (1 - self.restricted) + self.sums("reach"), listed)
        return np.minimum(np.maximum(listed, self.served), self.traffic)

    @cached_property
    def share_change(self) -> Floats:
        """By how much each arm's share differs between the period before and the one after."""
        share = ratio(self.served, self.traffic)
        share = np.concatenate([share[:1], share, share[-1:]])
        share_change: Floats = np.abs(share[2:] - share[:-2])
        return share_change

    @cached_property
    def even(self) -> Floats:
        """The decisions that an even split over the eligible arms would have given each."""

        def spread(parts: Floats) -> Floats:
            return parts * ratio(self.traffic, parts.sum(axis=1, keepdims=True))

        free = spread(self.sums("listed"))
        if "restricted" not in self._by_arm:
            return free
        among = spread(self.sums("even" if "even" in self._by_arm else "reach"))
        return free + (among - free) * self.restricted

    @cached_property
    def restricted(self) -> Floats:
        """(P, 1): the share of decisions whose request ruled some arms out."""
        return ratio(self.sums("restricted").sum(axis=1, keepdims=True), self.traffic)

    @cached_property
    def margins_now(self) -> Floats:
        """(C,). A dropped arm keeps its average."""
        margins: Floats = 1 + ratio(self.sums("extra_margin").sum(axis=0), self.served.sum(axis=0))
        if self.settings.margins is not None:
            margins[: len(self.settings.margins)] = self.settings.margins
        return margins

    @cached_property
    def margins(self) -> Floats:
        """The margins of the time. An arm that was not served in a period keeps its earlier one."""
        if self.settings.margins is None:
            return np.ones(self._zeros.shape)
        known = np.vstack([self.margins_now, 1 + ratio(self.sums("extra_margin"), self.served)])
        latest = np.arange(1, len(known))[:, None] * (self.served > 0)
        return np.take_along_axis(known, np.maximum.accumulate(latest, axis=0), axis=0)

    def value_scale(self, margins: Floats) -> tuple[Floats, Floats]:
        """The offset and slope from a rescaled reward to the caller's units, costs negated."""
        low, high = self.settings.low, self.settings.high
        return margins * (self.sign * low), margins * (self.sign * (high - low))

    def _rescaled(self, rewards: RewardSums) -> RewardSums:
        low, high = self.settings.low, self.settings.high
        return rewards if (low, high) == (0, 1) else rewards.rescaled(low, high)


def _reward_sums(sums: dict[str, Floats], prefix: str, matured: Floats) -> RewardSums:
    """An answered decision counts in full, and an unanswered one by its maturity."""

    def both(answered: str, unanswered: str) -> Floats:
        return sums.get(prefix + answered, 0.0) + sums.get(prefix + unanswered, 0.0) * matured

    return RewardSums(
        both("answered", "silent"), both("total", "silent_total"), both("square", "silent_square")
    )
