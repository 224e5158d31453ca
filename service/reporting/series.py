"""One experiment's series, as lines of Prometheus's text format.

They are written here, and not by prometheus-client, so that they can be kept between scrapes.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from policies.core.totals import COUNT, SUM
from policies.estimators.report import Report
from service.reporting.figures import Figures
from service.reporting.stats import feedback_of
from service.state.worker_metrics import STATUSES

ARMS_SHOWN = 50
REST = ""
"""The `arm` label of the arms that are not shown. No real name is empty."""


class Family(NamedTuple):
    """A metric: all the series with one name."""

    name: str
    help: str

    @property
    def header(self) -> str:
        kind = "counter" if self.name.endswith("_total") else "gauge"
        return f"# HELP {self.name} {self.help}\n# TYPE {self.name} {kind}\n"


Lines = dict[Family, str]

_INFO = Family("manyarms_experiment_info", "Always 1; its labels describe the experiment")
_DECISIONS = Family("manyarms_decisions_total", "Decisions stored, by arm")
_SHARE = Family("manyarms_arm_share", "The arm's share of recent decisions")
_MEAN = Family("manyarms_reward_mean", "The arm's mean reward, on the traffic that it got")
_TRAFFIC = Family("manyarms_experiment_decisions_total", "Decisions stored, over all arms")
_PENDING = Family("manyarms_pending_decisions", "Decisions that still wait for feedback")
_OBSERVED = Family("manyarms_observations", "Decisions that have a reward or a default")
_OUTCOMES = Family("manyarms_experiment_feedback_total", "Feedback answered by all replicas")
_CLIPPED = Family("manyarms_clipped_rewards_total", "Rewards that were clipped to the range")
_DELAY = Family("manyarms_feedback_delay_seconds", "From a decision to its first reward")
_REGRET = Family("manyarms_regret", "Reward lost so far against always serving the best arm")
_REGRET_BOUND = Family("manyarms_regret_bound", "An end of the regret's 95% interval")
_LIFT = Family("manyarms_lift", "Gain per decision over the control, else over an even split")
_LIFT_BOUND = Family("manyarms_lift_bound", "An end of the lift's 95% interval")
_LIFT_RATIO = Family("manyarms_lift_ratio", "Lift as a share of what the baseline would earn")

FAMILIES = (
    *(_INFO, _DECISIONS, _SHARE, _MEAN, _TRAFFIC, _PENDING, _OBSERVED, _OUTCOMES, _CLIPPED, _DELAY),
    *(_REGRET, _REGRET_BOUND, _LIFT, _LIFT_BOUND, _LIFT_RATIO),
)

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_Samples = dict[Family, Iterable[tuple[str, float | None]]]
"""For each family: the labels that follow `experiment`, and the value if there is one."""


def count_lines(figures: Figures) -> Lines:
    counts, tallies, delay = figures.counts, figures.state.tallies, feedback_of(figures)["delay"]
    # A decision that is voided leaves the stats, but a counter must not fall.
    traffic = counts["decisions"] + tallies["voided"]
    percentiles = {"50": delay["p50"], "90": delay["p90"], "99": delay["p99"]}
    samples: _Samples = {
        _INFO: [(_label("policy", figures.experiment.policy.name), 1)],
        _TRAFFIC: [("", traffic)],
        _PENDING: [("", counts["pending"])],
        _OBSERVED: [("", counts["observations"])],
        _OUTCOMES: [(f',status="{status}"', tallies[status]) for status in STATUSES],
        _CLIPPED: [("", tallies["clipped"])],
        _DELAY: [(f',percentile="{name}"', value) for name, value in percentiles.items()],
    }
    return _lines(figures.experiment.name, samples | _arm_samples(figures, traffic))


def estimate_lines(experiment: str, report: Report) -> Lines:
    regret, lift, bounds = report.regret, report.lift, (',bound="lower"', ',bound="upper"')
    samples: _Samples = {
        _REGRET: [("", regret.value)],
        _REGRET_BOUND: zip(bounds, regret.interval, strict=True),
    }
    if lift is not None:
        samples[_LIFT] = [("", lift.per_decision)]
        samples[_LIFT_BOUND] = zip(bounds, lift.interval, strict=True)
        samples[_LIFT_RATIO] = [("", lift.relative)]
    return _lines(experiment, samples)


def _arm_samples(figures: Figures, traffic: int) -> _Samples:
    """The arms shown are those with the highest counters. One is displaced only by another that
    has caught up with it, so the counter of the rest never falls."""
    arms, share = figures.experiment.arms, figures.report.share
    counters = (figures.decisions + figures.state.voided).round().astype(np.int64)
    ranked = np.argsort(-counters, kind="stable")
    shown, rest = np.sort(ranked[:ARMS_SHOWN]), ranked[ARMS_SHOWN:]
    labels = [_label("arm", arms[row].name) for row in shown.tolist()]
    decisions, shares, means = (
        each[shown].tolist() for each in (counters, share, figures.observed_means)
    )
    if len(rest):
        pooled = figures.totals[rest].sum(axis=0)
        labels.append(_label("arm", REST))
        # This takes in the arms that were removed so long ago that they are forgotten.
        decisions.append(traffic - sum(decisions))
        shares.append(float(share[rest].sum()))
        means.append(float(pooled[SUM] / pooled[COUNT]) if pooled[COUNT] > 1e-9 else None)
    columns = {_DECISIONS: decisions, _SHARE: shares, _MEAN: means}
    return {family: zip(labels, values, strict=True) for family, values in columns.items()}


def _lines(experiment: str, samples: _Samples) -> Lines:
    first = "{" + _label("experiment", experiment)[1:]
    return {
        family: "".join(
            [
                f"{family.name}{first}{labels}}} {_number(value)}\n"
                for labels, value in series
                if value is not None and math.isfinite(value)
            ]
        )
        for family, series in samples.items()
    }


def _label(name: str, value: str) -> str:
    return f',{name}="{value.translate(_ESCAPES)}"'


def _number(value: float) -> str:
    """Workers add the same numbers in different orders, so their last digits differ."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.8g}" if abs(value) > 1e-13 else "0"
