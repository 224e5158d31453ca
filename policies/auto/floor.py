"""The least weight of each arm, so that one that looks poor is still retried now and then.

The floor rises while an arm does well, so a provider that was down at first wins its traffic back.
It also rises when rewards fall sharply: only other arms can show whether just the leader failed.
"""

import numpy as np

from policies.auto.constants import Guards, Tuned
from policies.auto.noise import Noise
from policies.auto.sums import ERAS
from policies.auto.trend import Trend
from policies.core.problem import Floats

_CUMULATIVE = np.tri(ERAS)


def floor_weights(trend: Trend, mean: Floats, gap: Floats, noise: Noise, decisions: int) -> Floats:
    """(R, K): about 1 / decisions, raised by any evidence that a mean has just risen by `gap`."""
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
