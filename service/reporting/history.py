"""An experiment's arm shares and regret over time, small enough to draw with any number of arms."""

import numpy as np

from service.reporting import schemas
from service.reporting.figures import Figures

ARMS_SHOWN = 10


def history_of(figures: Figures) -> schemas.History:
    history, arms = figures.report.history, figures.experiment.arms
    traffic = np.diff(history.decisions, prepend=0.0)
    served = history.shares * traffic[:, None]
    # Both the arms that lead now and those that once did belong in the picture.
    weight = np.maximum(figures.report.share, served.sum(axis=0) / max(traffic.sum(), 1.0))
    shown = np.sort(np.argsort(-weight, kind="stable")[:ARMS_SHOWN])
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
