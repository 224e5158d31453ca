"""The stored sums of an experiment, read as of one moment.

By period and arm, for the top slot of each decision:

    served                 decisions that count
    listed                 decisions made while the arm was available
    answered, total, square          count, sum and sum of squares of the rewards sent
    silent, silent_total, silent_square   the same for the defaults of unanswered decisions
    weighted_*, squared_*  weighted by 1 / probability and by its square; unrestricted only
    restricted             decisions served with some arms ruled out
    reach, even            such decisions that the arm was eligible for, and its even share of them
    extra_margin           the sum of margin - 1
    lower_served, lower_silent   the counts for the other slots of slates
    unplayed_*             full feedback on arms that were not played, in money
    advantage              full feedback: what the arm would have earned over the one played
    even_advantage         the same, divided by the number of eligible arms

By period and group (not compared, policy, holdout): the plain sums of all slots in
money, `full` for decisions with full feedback, and `rarity`, the sum of 1 / the least probability
of any eligible arm.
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

_ROUNDING = 1e-3
"""What taking a decision back may leave of a weighted count."""
_RARE_DRAWS = 10


class PeriodData:
    """Arrays are (P, C): a column for each arm, then for arms that were dropped.

    Tallies hold rewards rescaled to [0, 1]; `worth` turns those into what is to be maximized.
    """

    def __init__(
        self,
        setting: ReportSettings,
        by_arm: dict[str, Floats],
        by_group: dict[str, Floats],
        matured: Floats,
        stages: list[Stage],
    ) -> None:
        self.setting, self.stages = setting, stages
        self.sign = -1.0 if setting.minimize else 1.0
        self._by_arm, self._by_group, self._matured = by_arm, by_group, matured
        self._zeros = np.zeros(matured.shape)
        self.served = self.sums("served")
        self.traffic: Floats = self.served.sum(axis=1, keepdims=True)

    def during(self, periods: Bools, stage: Stage) -> "PeriodData":
        """Those periods alone, read with that stage's baseline."""
        if periods.all() and stage == Stage.of(self.setting):
            return self
        setting = replace(
            self.setting,
            control=stage.control if stage.control >= 0 else None,
            holdout=stage.holdout,
            contextual=stage.contextual,
        )
        by_arm, by_group = (
            {name: sums[periods] for name, sums in table.items()}
            for table in (self._by_arm, self._by_group)
        )
        stages = list(compress(self.stages, periods))
        part = PeriodData(setting, by_arm, by_group, self._matured[periods], stages)
        part.margins = self.margins[periods]
        return part

    def sums(self, name: str) -> Floats:
        return self._by_arm.get(name, self._zeros)

    def group_sums(self, name: str) -> Floats:
        return self._by_group.get(name, np.zeros((len(self._zeros), GROUPS)))

    def has(self, name: str) -> bool:
        return name in self._by_arm

    @cached_property
    def top(self) -> RewardSums:
        """What was seen of the arms played in the top slot."""
        return self._rescaled(_tally(self._by_arm, "", self._matured))

    @cached_property
    def side_by_side(self) -> tuple[Floats, Floats]:
        """Means and counts on which the arms of a period can be compared with no model."""
        if self.fully_seen:
            # One decision's rewards may be opposed, which can double the variance of a difference.
            seen = self.top + self._unplayed()
            return seen.mean, seen.count / 2
        mean, count = self.weighted
        supported = self.supports(self.top.count.sum(axis=1, keepdims=True))
        return mean, count * (supported | ~self.contextual)

    @cached_property
    def contextual(self) -> Bools:
        """(P, 1): whether the policy of the time saw contexts."""
        return np.array([stage.contextual for stage in self.stages], dtype=np.bool_)[:, None]

    def _unplayed(self) -> RewardSums:
        money = _tally(self._by_arm, "unplayed_", self._matured)
        per_unit = np.sign(self.margins) * ratio(np.ones(1), np.abs(self.margins))
        return self._rescaled(
            RewardSums(
                money.count * (per_unit != 0), money.total * per_unit, money.square * per_unit**2
            )
        )

    @cached_property
    def dispersion(self) -> Floats:
        """(C,)"""
        seen = self.top + self._unplayed() if self.fully_seen else self.top
        return seen.over_periods().dispersion()

    @cached_property
    def weight(self) -> Floats:
        """The sum of 1 / probability over observations: the traffic that they stand for."""
        weight = self.sums("weighted_answered") + self.sums("weighted_silent") * self._matured
        return weight * (weight > _ROUNDING)

    @cached_property
    def weighted(self) -> tuple[Floats, Floats]:
        """Means weighted by 1 / probability, and how many plain observations each is worth.

        These do not depend on when in the period, or for whom, the policy preferred an arm.
        """
        weight, total = self.weight, self.sums("weighted_total")
        if self.has("silent_total"):
            default = ratio(self.sums("silent_total"), self.sums("silent"))
            total = total + self.sums("weighted_silent") * self._matured * default
        squared = self.sums("squared_answered") + self.sums("squared_silent") * self._matured
        mean = self._rescaled(RewardSums(weight, total, total)).mean
        return mean, np.minimum(ratio(weight**2, squared), self.top.count)

    @cached_property
    def groups(self) -> RewardSums:
        """(P, GROUPS), in money and not rescaled."""
        silent = self.sums("silent") + self.sums("lower_silent")
        matured = ratio((silent * self._matured).sum(axis=1), silent.sum(axis=1))
        return _tally(self._by_group, "", np.outer(matured, np.ones(GROUPS)))

    @cached_property
    def fully_seen(self) -> bool:
        """Whether all feedback was full feedback, and covers most of what was observed."""
        if "full" not in self._by_group:
            return False
        full = self.group_sums("full").sum()
        return bool(full >= max(self.group_sums("answered").sum(), self.groups.count.sum() / 2))

    def supports(self, observations: Floats) -> Bools:
        """(P, 1): whether so many observations would hold enough of the period's rarest choices."""
        rarity = self.group_sums("rarity").sum(axis=1, keepdims=True)
        enough: Bools = self.traffic * observations >= _RARE_DRAWS * rarity
        return enough

    @cached_property
    def offered(self) -> Floats:
        """How many decisions each arm was eligible for."""
        listed = self.sums("listed")
        if self.has("restricted"):
            listed = np.minimum(listed * (1 - self.restricted) + self.sums("reach"), listed)
        return np.minimum(np.maximum(listed, self.served), self.traffic)

    @cached_property
    def swing(self) -> Floats:
        """By how much each arm's share differs between the period before and the one after."""
        share = ratio(self.served, self.traffic)
        share = np.concatenate([share[:1], share, share[-1:]])
        swing: Floats = np.abs(share[2:] - share[:-2])
        return swing

    @cached_property
    def even(self) -> Floats:
        """The decisions that an even split over the eligible arms would have given each."""

        def spread(parts: Floats) -> Floats:
            return parts * ratio(self.traffic, parts.sum(axis=1, keepdims=True))

        free = spread(self.sums("listed"))
        if not self.has("restricted"):
            return free
        among = spread(self.sums("even" if self.has("even") else "reach"))
        return free + (among - free) * self.restricted

    @cached_property
    def restricted(self) -> Floats:
        """(P, 1): the share of decisions whose request ruled some arms out."""
        return ratio(self.sums("restricted").sum(axis=1, keepdims=True), self.traffic)

    @cached_property
    def margins_now(self) -> Floats:
        """(C,). A dropped arm keeps its average."""
        margins: Floats = 1 + ratio(self.sums("extra_margin").sum(axis=0), self.served.sum(axis=0))
        if self.setting.margins is not None:
            margins[: len(self.setting.margins)] = self.setting.margins
        return margins

    @cached_property
    def margins(self) -> Floats:
        """As they were at the time. An arm that was not served has its margin from before."""
        if self.setting.margins is None:
            return np.ones(self._zeros.shape)
        known = np.vstack([self.margins_now, 1 + ratio(self.sums("extra_margin"), self.served)])
        latest = np.arange(1, len(known))[:, None] * (self.served > 0)
        return np.take_along_axis(known, np.maximum.accumulate(latest, axis=0), axis=0)

    def worth(self, margins: Floats) -> tuple[Floats, Floats]:
        """The offset and slope from a rescaled reward to the caller's units, costs negated."""
        low, high = self.setting.low, self.setting.high
        return margins * (self.sign * low), margins * (self.sign * (high - low))

    def _rescaled(self, tally: RewardSums) -> RewardSums:
        low, high = self.setting.low, self.setting.high
        return tally if (low, high) == (0, 1) else tally.rescaled(low, high)


def _tally(sums: dict[str, Floats], prefix: str, matured: Floats) -> RewardSums:
    """Answers count in full, and silence as far as it has matured."""

    def both(answers: str, silence: str) -> Floats:
        return sums.get(prefix + answers, 0.0) + sums.get(prefix + silence, 0.0) * matured

    return RewardSums(
        both("answered", "silent"), both("total", "silent_total"), both("square", "silent_square")
    )
