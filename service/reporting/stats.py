"""The stats and history of one experiment, and the totals of several."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Floats
from policies.core.totals import COUNT, SQUARES, SUM
from policies.estimators.intervals import mean_interval
from policies.estimators.lifetime_lift import measured_like_latest
from policies.estimators.lift import Lift
from policies.estimators.report import CumulativeRegret, Report, total_lift, total_regret
from service.reporting import schemas
from service.reporting.figures import Figures
from service.state.state import IGNORED_CONTEXT
from service.state.worker_metrics import STATUSES

_ARMS_IN_HISTORY = 10


def stats_of(figures: Figures, rows: list[int] | None = None) -> schemas.Stats:
    """With `rows`, only those arms are described."""
    experiment, report, tallies = figures.experiment, figures.report, figures.state.tallies
    slots, counts = tallies["longest_slate"], figures.counts
    stats: schemas.Stats = {
        "experiment": experiment.name,
        "policy": experiment.definition.policy.name,
        "decisions": counts["decisions"],
        "observations": counts["observations"],
        "pending": counts["pending"],
        "unconfirmed": tallies["unconfirmed"],
        "imported": tallies["imported"],
        "arms": _arms(figures, slice(None) if rows is None else rows),
        "regret": regret_of(report.regret),
        "lift": lift_of(figures),
        "winner": winner_of(figures),
        "feedback": feedback_of(figures),
        "ignored_context": {
            name.removeprefix(IGNORED_CONTEXT): count
            for name, count in tallies.items()
            if name.startswith(IGNORED_CONTEXT)
        },
        "slot_effects": figures.learned.exposure.known_effects(slots),
        "beliefs": _beliefs(figures),
    }
    if figures.items is not None:
        stats["items"] = figures.items
    return stats


def history_of(figures: Figures) -> schemas.History:
    """Arm shares and regret over time, small enough to draw with any number of arms."""
    history, arms = figures.report.history, figures.experiment.arms
    traffic = np.diff(history.decisions, prepend=0.0)
    served = history.shares * traffic[:, None]
    # Both the arms that lead now and those that once did belong in the picture.
    weight = np.maximum(figures.report.share, served.sum(axis=0) / max(traffic.sum(), 1.0))
    shown = np.sort(np.argsort(-weight, kind="stable")[:_ARMS_IN_HISTORY])
    kept = traffic > 0
    if len(kept) > 1 and traffic[-1] < traffic[-2] / 4:
        # The shares of a period that has only just begun are mostly chance.
        served[-1] += served[-2]
        traffic[-1] += traffic[-2]
        kept[-1], kept[-2] = True, False
    shares = served[kept][:, shown] / traffic[kept, None]
    return {
        "start": figures.learned.windows.first_time if kept.any() else None,
        "time": history.time[kept].tolist(),
        "decisions": history.decisions[kept].round().astype(np.int64).tolist(),
        "shares": [
            {"arm": arms[row].name, "share": share}
            for row, share in zip(shown.tolist(), shares.T.tolist(), strict=True)
        ],
        "other_share": np.maximum(1 - shares.sum(axis=1), 0.0).round(9).tolist(),
        "regret": history.regret[kept].tolist(),
        "regret_interval": history.regret_interval[kept].tolist(),
    }


def summary_of(figures: Figures) -> schemas.Summary:
    experiment = figures.experiment
    policy, arms = experiment.definition.policy.name, len(experiment.listed)
    return {"name": experiment.name, "policy": policy, "arms": arms, **figures.counts}


def total_of(prefix: str, parts: Sequence[tuple[schemas.Counts, Report]]) -> schemas.TotalStats:
    reports = [report for _, report in parts]
    lift = total_lift(reports)
    return {
        "prefix": prefix,
        "experiments": len(parts),
        "decisions": sum(counts["decisions"] for counts, _ in parts),
        "observations": sum(counts["observations"] for counts, _ in parts),
        "pending": sum(counts["pending"] for counts, _ in parts),
        "regret": regret_of(total_regret(reports)),
        "lift": _lift_figures(lift, lift) if lift and lift.decisions else None,
    }


def winner_of(figures: Figures) -> str | None:
    winner = figures.report.winner
    return None if winner is None else figures.experiment.arms[winner].name


def _arms(figures: Figures, wanted: list[int] | slice) -> dict[str, schemas.ArmStats]:
    experiment, totals, report = figures.experiment, figures.totals, figures.report
    settled, extent = figures.learned.totals[0], figures.state.extent
    own = mean_interval(totals[:, COUNT], totals[:, SUM], totals[:, SQUARES], *extent)
    columns: dict[str, NDArray[Any]] = {
        "decisions": figures.decisions.round().astype(np.int64),
        "observations": _whole_where_possible(settled[:, COUNT]),
        "pending": figures.learned.windows.pending.round().astype(np.int64),
        "reward_sum": settled[:, SUM],
        "mean": _known(figures.means),
        "interval": figures.intervals,
        "comparable": figures.comparable,
        "observed_mean": _known(figures.observed_means),
        "observed_interval": own,
        "share": report.share,
        "probability_best": _known(report.probability_best),
        "status": np.select(
            [experiment.available, figures.state.report_settings.listed],
            ["active", "paused"],
            "removed",
        ),
    }
    if experiment.margins is not None:
        columns["margin"] = experiment.margins
    if experiment.price_rules:
        columns["multiplier"] = np.array([arm.multiplier for arm in experiment.arms])
    names = np.array(list(experiment.row_of), dtype=object)[wanted].tolist()
    rows = zip(*(column[wanted].tolist() for column in columns.values()), strict=True)
    arms = {
        name: cast(schemas.ArmStats, dict(zip(columns, row, strict=True)))
        for name, row in zip(names, rows, strict=True)
    }
    return {name: arms[name] for name in experiment.listed if name in arms} | arms


def regret_of(regret: CumulativeRegret) -> schemas.RegretStats:
    return {"value": regret.value, "interval": regret.interval, "kind": regret.kind}


def lift_of(figures: Figures) -> schemas.LiftStats | None:
    report, arms = figures.report, figures.experiment.arms
    if report.lift is None or report.whole_lift is None:
        return None

    def name(column: int | None) -> str:
        if column is None:
            return "uniform"
        return arms[column].name if 0 <= column < len(arms) else "a forgotten control"

    last = report.lift.against
    columns = dict.fromkeys(lift.against for lift in measured_like_latest(report.lifts))
    earlier = [name(each) for each in columns if each in range(len(arms)) and each != last]
    return {
        "against": name(last),
        "earlier_controls": earlier,
        "method": report.lift.method,
        **_lift_figures(report.lift, report.whole_lift),
    }


def _lift_figures(lift: Lift, whole: Lift) -> schemas.TotalLiftStats:
    return {
        "relative": lift.relative,
        "per_decision": lift.per_decision,
        "interval": lift.interval,
        "decisions": lift.decisions,
        "total": whole.total,
        "total_interval": whole.total_interval,
    }


def feedback_of(figures: Figures) -> schemas.FeedbackStats:
    edges, counts = figures.learned.windows.delays.histogram()
    reached = counts.cumsum().searchsorted(counts.sum() * np.array([0.5, 0.9, 0.99]))
    p50, p90, p99 = edges[reached].tolist() if counts.any() else [None] * 3
    histogram = [(edge, round(n)) for edge, n in zip(edges.tolist(), counts, strict=True) if n]
    delay = {"p50": p50, "p90": p90, "p99": p99, "histogram": histogram}
    by_result = {name: figures.state.tallies[name] for name in (*STATUSES, "clipped")}
    return cast(schemas.FeedbackStats, {**by_result, "delay": delay})


def _beliefs(figures: Figures) -> dict[str, float | None]:
    if figures.state.pricing:
        return figures.state.pricing.fit().beliefs()
    problem, (tables, _) = figures.experiment.problem, figures.learned.weighted_state(figures.now)
    return {
        name: problem.worst + value * (problem.best - problem.worst)
        if value is not None and name.endswith("_rate")
        else value
        for name, value in figures.experiment.policy.beliefs(problem, tables).items()
    }


def _known(values: Floats) -> NDArray[np.object_]:
    """None in place of NaN."""
    return np.where(np.isnan(values), np.array(None), values)


def _whole_where_possible(counts: Floats) -> NDArray[np.object_]:
    """An import may count a fraction of an observation."""
    return np.array([round(n) if n.is_integer() else n for n in counts.tolist()], dtype=object)
