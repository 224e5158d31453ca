"""The numbers that are reported of an experiment, and of a group of experiments."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, ratio
from policies.estimators.lifetime_lift import lifts_by_baseline, measured_like_latest, sum_lifts
from policies.estimators.lift import Lift
from policies.estimators.means import (
    ArmMeans,
    LearnedMeans,
    agree,
    from_context_model,
    standardized,
)
from policies.estimators.model.arm_model import ArmModel, fit_arm_model
from policies.estimators.period_data import PeriodData
from policies.estimators.regret import estimated_regret, exact_regret
from policies.estimators.winner import contenders, probability_best, winner

_DIGITS = 9
REGRET_SUMS = "regret", "least_regret", "most_regret"


@dataclass(frozen=True)
class CumulativeRegret:
    """The loss so far against the best single arm, in the caller's units or money."""

    value: float
    interval: tuple[float, float]
    kind: Literal["estimated", "exact"]


@dataclass(frozen=True)
class Timeline:
    """An experiment's history, with a row for each period. Decisions and regret are cumulative."""

    time: Floats
    decisions: Floats
    shares: Floats
    """(P, K): each arm's share of the period's traffic."""
    regret: Floats
    regret_interval: Floats
    """(P, 2)"""


class Report:
    """One experiment's figures as of one moment. Each is worked out when it is first read."""

    def __init__(
        self,
        data: PeriodData,
        times: Floats,
        recent: Floats,
        final: list[Lift],
        learned: LearnedMeans | None,
    ) -> None:
        self._data, self._times, self._recent = data, times, recent
        self._final, self._learned = final, learned

    @cached_property
    def share(self) -> Floats:
        """(K,): each arm's share of the recent traffic of the arms that can still be served."""
        recent = self._recent * self._data.settings.available
        return ratio(recent, recent.sum()).round(_DIGITS)

    @cached_property
    def rates(self) -> ArmMeans:
        """What each arm would earn on the same traffic."""
        data, nothing = self._data, np.zeros(len(self._recent))
        if self._model is None or not (rivals := contenders(data)).any():
            return ArmMeans(nothing, nothing)
        found = [standardized(self._model, rivals)]
        if self._learned and (modelled := from_context_model(data, self._learned)):
            found.append(modelled)
        return max(found, key=lambda rates: float(np.log1p(rates.count[rivals]).sum()))

    @cached_property
    def means(self) -> Floats:
        """(K,): the means of `rates`, or the more precise observed ones if traffic seems alike."""
        data, rates = self._data, self.rates
        if self._learned:
            own = self._learned.observed()
        else:
            seen, arms = data.top.over_periods(), len(rates.mean)
            own = ArmMeans(seen.mean[:arms], (seen.count / data.dispersion)[:arms])
        regimes = self._model.regimes if self._model else []
        steady = len(regimes) == 1 and regimes[0].steady and not data.contextual.any()
        alike = steady and agree(rates, own)
        return np.where(alike | (rates.count == 0), own.mean, rates.mean)

    @cached_property
    def probability_best(self) -> Floats:
        return probability_best(self._data, replace(self.rates, mean=self.means))

    @cached_property
    def winner(self) -> int | None:
        return winner(self._model) if self._model else None

    @cached_property
    def regret(self) -> CumulativeRegret:
        latest = self._regrets[:, -1].tolist() if len(self._times) else (0.0, 0.0, 0.0)
        value, low, high = self._tidy(*latest, decisions=self._data.traffic.sum())
        return CumulativeRegret(
            value, (low, high), "exact" if self._data.full_feedback else "estimated"
        )

    @cached_property
    def lifts(self) -> list[Lift]:
        """One lift for each baseline that there has been, the latest last."""

        def fit(part: PeriodData) -> ArmModel | None:
            return self._model if part is self._data else fit_arm_model(part)

        return [*self._final, *lifts_by_baseline(self._data, fit)]

    @cached_property
    def lift(self) -> Lift | None:
        """The lift over all the decisions that were measured in the same way as the latest."""
        return self._tidy_lift(measured_like_latest(self.lifts))

    @cached_property
    def whole_lift(self) -> Lift | None:
        return self._tidy_lift(self.lifts)

    @cached_property
    def history(self) -> Timeline:
        served = self._data.served + self._data.sums("lower_served")
        traffic = served.sum(axis=1, keepdims=True)
        shares = ratio(served[:, : len(self._recent)], traffic)
        regret, *bounds = self._regrets
        return Timeline(self._times, traffic.cumsum(), shares, regret, np.column_stack(bounds))

    def _tidy_lift(self, parts: list[Lift]) -> Lift | None:
        if not parts:
            return None
        lift = sum_lifts(parts)
        gain, low, high, baseline = self._tidy(lift.per_decision, *lift.interval, lift.baseline)
        return replace(
            lift,
            per_decision=gain,
            interval=(low, high),
            baseline=baseline,
            decisions=round(lift.decisions),
        )

    def _tidy(self, *figures: float, decisions: float = 1.0) -> list[float]:
        """Removes rounding noise, which differs between workers that summed in other batches."""
        settings = self._data.settings
        margin = 1.0 if settings.margins is None else np.abs(settings.margins).max()
        noise = TINY * 10 * (settings.high - settings.low) * margin * decisions
        return [float(f"{each:.{_DIGITS}g}") if abs(each) > noise else 0.0 for each in figures]

    @cached_property
    def _model(self) -> ArmModel | None:
        return fit_arm_model(self._data)

    @cached_property
    def _regrets(self) -> Floats:
        if self._data.full_feedback:
            return np.tile(exact_regret(self._data), (3, 1))
        if self._model is not None:
            return estimated_regret(self._model)
        # With nothing observed, any decision may have lost the whole range.
        offset, slope = self._data.value_scale(self._data.margins_now)
        most = np.ptp([offset, offset + slope]) * self._data.traffic.cumsum()
        return np.array([0 * most, 0 * most, most])


class ItemReport(Report):
    """A catalogue's figures. Each arm gets other items, so arms are not compared with each other.

    Its lifts are worked out apart, and its regret is what the model expected at each decision.
    """

    @cached_property
    def lifts(self) -> list[Lift]:
        return self._final

    @cached_property
    def _model(self) -> None:
        return None

    @cached_property
    def _regrets(self) -> Floats:
        return np.array([self._data.group_sums(name).sum(axis=1).cumsum() for name in REGRET_SUMS])


def total_lift(reports: Iterable[Report]) -> Lift | None:
    lifts = [report.whole_lift for report in reports if report.whole_lift]
    return sum_lifts(lifts) if lifts else None


def total_regret(reports: Iterable[Report]) -> CumulativeRegret:
    """The bounds are added, because the errors of a maximum share a sign and do not cancel."""
    regrets = [report.regret for report in reports]
    exact = bool(regrets) and all(regret.kind == "exact" for regret in regrets)
    value = sum(regret.value for regret in regrets)
    low, high = (sum(regret.interval[side] for regret in regrets) for side in (0, 1))
    return CumulativeRegret(value, (low, high), "exact" if exact else "estimated")
