"""The sums from which every reported number is worked out, kept by period and arm."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Bools, Floats, Ints
from policies.estimators.dropped_arms import columns_after
from policies.estimators.lifetime_lift import lifts_by_baseline, lifts_from_rows, lifts_to_rows
from policies.estimators.lift import Lift
from policies.estimators.means import LearnedMeans
from policies.estimators.period_data import GROUPS, POLICY, PeriodData
from policies.estimators.periods import Stage, Stages, most_stages, period_starts
from policies.estimators.report import REGRET_SUMS, ItemReport, Report
from policies.estimators.settings import ReportSettings
from policies.learning.events import Changes

_RAREST = 1e-6
"""Smaller probabilities are raised to this, so that subtracting a squared weight is accurate."""

Maturity = Callable[[Floats, Floats], Floats]
"""Takes each period's first and last decision times. Returns the (P, K) weights with which an
unanswered decision counts as the default reward."""


class PeriodSums:
    """The stored sums of one experiment. `policies.estimators.period_data` lists them.

    A sum that has only ever been zero is not stored, so unused features cost nothing.
    """

    def __init__(self, arms: int) -> None:
        self._decisions = 0
        self._recut_after = 0
        self._starts: Ints = np.zeros(1, dtype=np.int64)
        self._first, self._last = np.full(1, np.inf), np.full(1, -np.inf)
        self._available: Bools = np.ones(arms, dtype=np.bool_)
        """One for each column: the arms, then those that were dropped."""
        self._recent = np.zeros(arms)
        """Each arm's decisions, with older ones weighted less."""
        self._by_arm: dict[str, Floats] = {}
        self._by_group: dict[str, Floats] = {}
        """Its columns are the groups NOT_COMPARED, POLICY and HOLDOUT."""
        self._holdout_since = 0
        """Earlier decisions are NOT_COMPARED. Only format 1 set this."""
        self._stages = Stages()
        self._final = lifts_to_rows([])
        """The lift of the stages that were closed for lack of room."""

    def offer(self, available: Bools) -> None:
        """Set which arms can be served from now on. At first, all can."""
        self._available = np.pad(available, (0, len(self._available) - len(available)))

    def end_stage(self, settings: ReportSettings, maturity: Maturity) -> None:
        """Call this with the old settings when the arms, baseline or use of context change."""
        stages = self._stages
        stages.end(Stage.of(settings), self._decisions)
        while len(stages.past) > most_stages(len(self._recent)) and not stages.merge_alike():
            data = self._data(settings, maturity)
            oldest = self._starts[self._used] < stages.oldest_measured_end
            lifts = lifts_by_baseline(data.during(oldest, Stage.of(settings)))
            self._final = lifts_to_rows([*lifts_from_rows(self._final), *lifts])
            stages.close_oldest()
        self._recut()

    def add(
        self, changes: Changes, eligible: Bools | None = None, with_control: Bools | bool = True
    ) -> None:
        """Add new decisions and changes to their rewards.

        `eligible` is (n, K) or (1, K), and is read for restricted decisions. Without it, how often
        each arm was eligible is estimated from the probabilities. `with_control` is false for a
        decision whose request ruled the control out.
        """
        if not len(changes.number):
            return
        self._grow_to(int(changes.number.max()) + 1)
        period = self._period_of(changes)
        cell = period * len(self._available) + changes.arm
        # If a request ruled the control out, the holdout is no baseline for it.
        comparable = with_control & (changes.number >= self._holdout_since)
        group = period * GROUPS + (POLICY + changes.held_out) * comparable
        outcomes = _outcomes(changes)
        priced = bool((changes.margin != 1).any())
        self._add_to(
            self._by_group, group, _in_money(outcomes, changes.margin) if priced else outcomes
        )
        counted = changes.counted
        if changes.position.any():
            top = changes.position == 0
            lower = {"lower_served": counted * ~top, "lower_silent": outcomes["silent"] * ~top}
            self._add_to(self._by_arm, cell, lower)
            outcomes = {name: values * top for name, values in outcomes.items()}
            counted = counted * top
        inverse = 1 / np.maximum(changes.probability, _RAREST)
        if changes.restricted.any():
            restricted = counted * changes.restricted
            outcomes["restricted"] = restricted
            if eligible is None:
                outcomes["reach"] = restricted * inverse
            else:
                self._note_eligible(period, restricted, eligible)
            inverse = inverse * ~changes.restricted
        if priced:
            outcomes["extra_margin"] = counted * (changes.margin - 1)
        for name in ("answered", "silent", "total"):
            if name in outcomes:
                outcomes[f"weighted_{name}"] = weighted = outcomes[name] * inverse
                if name != "total":
                    outcomes[f"squared_{name}"] = weighted * inverse
        self._add_to(self._by_arm, cell, outcomes)
        if "served" in outcomes:
            rarity = counted / np.maximum(changes.least, _RAREST)
            self._add_to(self._by_group, group, {"rarity": rarity})
            self._note_served(changes, period, counted)

    def add_regret(self, changes: Changes, regret: Floats) -> None:
        """Add (n, 3) estimates of regret with their bounds, after `add` saw the rows."""
        sums = dict(zip(REGRET_SUMS, regret.T, strict=True))
        self._add_to(self._by_group, self._period_of(changes) * GROUPS, sums)

    def add_full(self, changes: Changes, rewards: Floats) -> None:
        """Add (n, K) full feedback in money, NaN where not eligible, after `add` saw the rows."""
        if not len(changes.number):
            return
        rows, arms = np.nonzero(~np.isnan(rewards))
        period = self._period_of(changes)
        reward = rewards[rows, arms]
        advantage = reward - (changes.after * changes.margin)[rows]
        unplayed = (arms != changes.arm[rows]).astype(np.float64)
        self._add_to(
            self._by_arm,
            period[rows] * len(self._available) + arms,
            {
                "advantage": advantage,
                "even_advantage": advantage / np.bincount(rows)[rows],
                "unplayed_answered": unplayed,
                "unplayed_total": unplayed * reward,
                "unplayed_square": unplayed * reward**2,
            },
        )
        self._add_to(self._by_group, period * GROUPS, {"full": np.ones(len(period))})

    def keep_arms(self, rows: Ints) -> None:
        """Rearrange the arms: `rows` has each one's old row, or -1. Dropped arms stay in totals."""
        zeros = np.zeros((len(self._starts), len(self._available)))
        served, listed = (self._by_arm.get(name, zeros) for name in ("served", "listed"))
        column = columns_after(rows, served, listed, self._stages.controls)
        kept, columns = np.flatnonzero(column >= 0), max(len(rows), column.max() + 1)
        cells = (np.arange(len(zeros))[:, None] * columns + column[kept]).ravel()
        for name, old in self._by_arm.items():
            new = np.bincount(cells, old[:, kept].ravel(), len(zeros) * columns)
            self._by_arm[name] = new.astype(np.float64).reshape(len(zeros), columns)
        self._stages.move_controls({old: int(column[old]) for old in self._stages.controls})
        self._available = np.pad(np.append(self._available, True)[rows], (0, columns - len(rows)))
        self._recent = np.append(self._recent, 0.0)[rows]
        self._recut()

    def report(
        self,
        settings: ReportSettings,
        maturity: Maturity,
        learned: LearnedMeans | None = None,
        item_lifts: list[Lift] | None = None,
    ) -> Report:
        """The figures as of now. Later changes to the sums do not affect the report."""
        data, recent = self._data(settings, maturity), np.maximum(self._recent, 0)
        if item_lifts is not None:
            return ItemReport(data, self._last[self._used], recent, item_lifts, learned)
        final = lifts_from_rows(self._final)
        return Report(data, self._last[self._used], recent, final, learned)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "counts": np.array([self._decisions, self._recut_after, self._holdout_since]),
            "starts": self._starts.copy(),
            "first": self._first.copy(),
            "last": self._last.copy(),
            "available": self._available.copy(),
            "recent": self._recent.copy(),
            "stages": self._stages.rows(),
            "final": self._final.copy(),
            **{f"arm.{name}": sums.copy() for name, sums in self._by_arm.items()},
            **{f"group.{name}": sums.copy() for name, sums in self._by_group.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        own = {name: np.array(array, order="C") for name, array in arrays.items()}
        self = cls(0)
        self._decisions, self._recut_after, self._holdout_since = own["counts"].tolist()
        self._starts, self._first, self._last = own["starts"], own["first"], own["last"]
        self._available, self._recent = own["available"], own["recent"]
        self._stages, self._final = Stages(own["stages"]), own["final"]
        for prefix, table in (("arm.", self._by_arm), ("group.", self._by_group)):
            table |= {k.removeprefix(prefix): v for k, v in own.items() if k.startswith(prefix)}
        return self

    @property
    def _used(self) -> Ints:
        return np.flatnonzero(self._last >= self._first)

    def _data(self, settings: ReportSettings, maturity: Maturity) -> PeriodData:
        used = self._used
        matured = np.ones((len(used), len(self._available)))
        if len(used):
            matured[:, : len(self._recent)] = maturity(self._first[used], self._last[used])
        by_arm = {name: sums.take(used, axis=0) for name, sums in self._by_arm.items()}
        by_group = {name: sums.take(used, axis=0) for name, sums in self._by_group.items()}
        stages = self._stages.at(self._starts[used], Stage.of(settings))
        return PeriodData(settings, by_arm, by_group, matured, stages)

    def _period_of(self, changes: Changes) -> Ints:
        return self._starts.searchsorted(changes.number, side="right") - 1

    def _add_to(self, table: dict[str, Floats], cell: Ints, sums: dict[str, Floats]) -> None:
        for name, values in sums.items():
            if name not in table:
                if not values.any():
                    continue
                columns = len(self._available) if table is self._by_arm else GROUPS
                table[name] = np.zeros((len(self._starts), columns))
            np.add.at(table[name].ravel(), cell, values)

    def _note_served(self, changes: Changes, period: Ints, top: Floats) -> None:
        np.minimum.at(self._first, period, changes.time)
        np.maximum.at(self._last, period, changes.time)
        ages = self._recency(self._decisions) - self._recency(changes.number)
        np.add.at(self._recent, changes.arm, changes.counted * np.exp(-ages))
        listed = np.outer(np.bincount(period, top, len(self._starts)), self._available * 1.0)
        listed += self._by_arm.get("listed", 0.0)
        self._by_arm["listed"] = listed

    def _note_eligible(self, period: Ints, counted: Floats, eligible: Bools) -> None:
        arms = eligible.shape[1]
        for each in np.unique(period[counted != 0]).tolist():
            rows = np.flatnonzero(counted * (period == each))
            masks = np.broadcast_to(eligible, (len(counted), arms))[rows]
            # Unlike a product of matrices, this makes no copy of the masks in doubles.
            reach, even = (
                np.einsum("n,nk->k", counted[rows] / among, masks)
                for among in (1, np.count_nonzero(masks, axis=1))
            )
            cells = each * len(self._available) + np.arange(arms)
            self._add_to(self._by_arm, cells, {"reach": reach, "even": even})

    def _recency(self, number: Ints | int) -> Floats:
        """The log of a decision's weight in the recent shares.

        Those cover about the last eighth of the history, and at most a set number of decisions.
        """
        furthest = max(1000, 10 * len(self._recent))
        young = np.minimum(number, 8 * furthest)
        weight: Floats = 8 * np.log(young + 200) + (number - young) / furthest
        return weight

    def _grow_to(self, decisions: int) -> None:
        if decisions <= self._decisions:
            return
        self._recent *= np.exp(self._recency(self._decisions) - self._recency(decisions))
        known, self._decisions = self._decisions, decisions
        if decisions > self._recut_after:
            self._recut(known)

    def _recut(self, known: int | None = None) -> None:
        """Merge and add periods. The first `known` decisions are summed, and cannot be split."""
        starts, self._recut_after = period_starts(self._decisions, len(self._recent))
        starts = np.union1d(starts, np.array(self._stages.ends, dtype=np.int64))
        summed = self._decisions if known is None else known
        starts = starts[np.isin(starts, self._starts) | (starts >= summed)]
        target = starts.searchsorted(self._starts, side="right") - 1

        def merged(old: Floats, how: np.ufunc = np.add, empty: float = 0.0) -> Floats:
            new = np.full((len(starts), *old.shape[1:]), empty)
            how.at(new, target, old)
            return new

        self._first = merged(self._first, np.minimum, np.inf)
        self._last = merged(self._last, np.maximum, -np.inf)
        self._by_arm = {name: merged(sums) for name, sums in self._by_arm.items()}
        self._by_group = {name: merged(sums) for name, sums in self._by_group.items()}
        self._starts = starts


def _outcomes(changes: Changes) -> dict[str, Floats]:
    """What each change adds to the plain sums. Sums that none of them touches may be left out."""
    sums = {"served": changes.counted} if changes.counted.any() else {}
    unanswered, teaches = np.isnan(changes.after), ~np.isnan(changes.default)
    silent = changes.counted
    if not unanswered.all():
        fresh = np.isnan(changes.before)
        before = np.where(fresh, 0.0, changes.before)
        after = np.where(unanswered, 0.0, changes.after)
        sums["answered"] = np.subtract(fresh, unanswered, dtype=np.float64)
        sums["total"] = after - before
        sums["square"] = sums["total"] * (after + before)
        silent = silent - sums["answered"]
    sums["silent"] = silent * teaches
    default = np.where(teaches, changes.default, 0.0)
    if default.any():
        sums["silent_total"] = silent * default
        sums["silent_square"] = silent * default**2
    return sums


def _in_money(outcomes: dict[str, Floats], margin: Floats) -> dict[str, Floats]:
    powers = {"total": 1, "silent_total": 1, "square": 2, "silent_square": 2}
    return {k: v * margin ** powers[k] if k in powers else v for k, v in outcomes.items()}
