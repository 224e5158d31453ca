"""How often the intervals cover the truth, how wide they are, and who is named the winner."""

from dataclasses import dataclass

import numpy as np

from loadtest.calibration.traces import Traces
from policies.core.problem import Floats


@dataclass(frozen=True)
class Coverage:
    """How often an interval covered the truth; the mean truth and estimate; the median width."""

    truth: float
    estimate: float
    width: float
    covered: float


def coverage(traces: Traces) -> dict[str, Coverage]:
    """The coverage of regret, of lift against an even split, and of lift against the first arm."""
    runs, rounds = traces.arm.shape
    regret, against_even, against_first = np.full((3, runs, 3), np.nan)
    for run in range(runs):
        for lifts, control in ((against_even, None), (against_first, 0)):
            report = next(traces.reports(run, rounds, control))
            if lift := report.lift:
                lifts[run] = np.array([lift.per_decision, *lift.interval]) * lift.decisions
        regret[run] = report.regret.value, *report.regret.interval
    return {
        "regret": _score(regret, traces.forgone.max(axis=1, initial=0.0)),
        "lift against uniform": _score(against_even, -traces.forgone.mean(axis=1)),
        "lift against a control": _score(against_first, -traces.forgone[:, 0]),
    }


def _score(found: Floats, truth: Floats) -> Coverage:
    value, low, high = found.T
    rounding = 1e-9
    return Coverage(
        truth=float(truth.mean()),
        estimate=float(np.nanmean(value)),
        width=float(np.nanmedian(high - low)),
        covered=float(np.mean((low <= truth + rounding) & (truth - rounding <= high))),
    )


def first_winners(traces: Traces, every: int) -> list[tuple[int, int]]:
    """For each run that ever names a winner: the first one, and after how many decisions."""
    named = []
    for run in range(len(traces.arm)):
        for look, report in enumerate(traces.reports(run, every), 1):
            if report.winner is not None:
                named.append((report.winner, look * every))
                break
    return named


def share_sure(traces: Traces) -> float:
    """The share of runs that end with some arm's probability of being best over 99%."""
    runs, rounds = traces.arm.shape
    chances = [next(traces.reports(run, rounds)).probability_best for run in range(runs)]
    return float(np.mean(np.max(chances, axis=1) > 0.99))
