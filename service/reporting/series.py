"""One experiment's series, as lines of Prometheus's text format.

They are written here, and not by prometheus-client, so that they can be kept between scrapes.
"""

import math
from collections.abc import Iterable

import numpy as np

from policies.core.totals import COUNT, SUM
from policies.estimators.report import Report
from service.reporting.figures import Figures
from service.reporting.stats import feedback_of
from service.state.worker_metrics import STATUSES

ARMS_SHOWN = 50
REST = ""
"""The `arm` label of the arms that are not shown. No real name is empty."""


FAMILIES = {
    "manyarms_experiment_info": "Always 1; its labels describe the experiment",
    "manyarms_decisions_total": "Decisions stored, by arm",
    "manyarms_arm_share": "The arm's share of recent decisions",
    "manyarms_reward_mean": "The arm's mean reward, on the traffic that it got",
    "manyarms_experiment_decisions_total": "Decisions stored, over all arms",
    "manyarms_pending_decisions": "Decisions that still wait for feedback",
    "manyarms_items": "Items that a catalogue knows",
    "manyarms_observations": "Decisions that have a reward or a default",
    "manyarms_experiment_feedback_total": "Feedback answered by all replicas",
    "manyarms_clipped_rewards_total": "Rewards that were clipped to the range",
    "manyarms_feedback_delay_seconds": "From a decision to its first reward",
    "manyarms_regret": "Reward lost so far against always serving the best arm",
    "manyarms_regret_bound": "An end of the regret's 95% interval",
    "manyarms_lift": "Gain per decision over the control, else over an even split",
    "manyarms_lift_bound": "An end of the lift's 95% interval",
    "manyarms_lift_ratio": "Lift as a share of what the baseline would earn",
}
"""Each metric's name and help."""

Lines = dict[str, str]  # by family

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_Samples = dict[str, Iterable[tuple[str, float | None]]]
"""For each family: the labels that follow `experiment`, and the value if there is one."""


def header(family: str, help_: str) -> str:
    kind = "counter" if family.endswith("_total") else "gauge"
    return f"# HELP {family} {help_}\n# TYPE {family} {kind}\n"


def count_lines(figures: Figures) -> Lines:
    counts, tallies, delay = figures.counts, figures.state.tallies, feedback_of(figures)["delay"]
    # A decision that is voided leaves the stats, but a counter must not fall.
    traffic = counts["decisions"] + tallies["voided"]
    delays = {50: delay["p50"], 90: delay["p90"], 99: delay["p99"]}
    policy = figures.experiment.definition.policy
    samples: _Samples = {
        "manyarms_experiment_info": [(_label("policy", policy.name), 1)],
        "manyarms_items": [("", figures.items)],
        "manyarms_experiment_decisions_total": [("", traffic)],
        "manyarms_pending_decisions": [("", counts["pending"])],
        "manyarms_observations": [("", counts["observations"])],
        "manyarms_experiment_feedback_total": [(f',status="{s}"', tallies[s]) for s in STATUSES],
        "manyarms_clipped_rewards_total": [("", tallies["clipped"])],
        "manyarms_feedback_delay_seconds": [(f',percentile="{p}"', s) for p, s in delays.items()],
    }
    return _lines(figures.experiment.name, samples | _arm_samples(figures, traffic))


def estimate_lines(experiment: str, report: Report) -> Lines:
    regret, lift, bounds = report.regret, report.lift, (',bound="lower"', ',bound="upper"')
    samples: _Samples = {
        "manyarms_regret": [("", regret.value)],
        "manyarms_regret_bound": zip(bounds, regret.interval, strict=True),
    }
    if lift is not None:
        samples["manyarms_lift"] = [("", lift.per_decision)]
        samples["manyarms_lift_bound"] = zip(bounds, lift.interval, strict=True)
        samples["manyarms_lift_ratio"] = [("", lift.relative)]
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
    columns = {
        "manyarms_decisions_total": decisions,
        "manyarms_arm_share": shares,
        "manyarms_reward_mean": means,
    }
    return {family: zip(labels, values, strict=True) for family, values in columns.items()}


def _lines(experiment: str, samples: _Samples) -> Lines:
    first = "{" + _label("experiment", experiment)[1:]
    return {
        family: "".join(
            [
                f"{family}{first}{labels}}} {_number(value)}\n"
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
