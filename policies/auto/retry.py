"""An arm that was written off is retried now and then, and sooner each time that it does well.

So a provider that was down when it was first tried wins its traffic back. Retries start afresh when
rewards fall sharply, since only another arm can tell whether the leader has failed or all have.
"""

import numpy as np

from policies.auto.noise import Noise
from policies.auto.sums import ERAS
from policies.auto.tide import Tide
from policies.core.problem import Floats

_RETRIES, _FEWEST, _MOST = 10, 0.3, 0.8
"""The retries that arms share while the experiment grows e times older, and the limits for one."""
_RESTART, _MOST_RESTART = 6.0, 8.0
"""How many times as many follow a fall of one reward's standard deviation, and follow any fall."""
_LATEST = 50.0
"""How many of an arm's observations may speak for it. Longer trends are for `memory`."""
_EAGERNESS = 2.3
"""A power on the likelihood ratio. It costs little, since a streak of mere luck soon ends."""
_HEAVIEST = 0.1
_EDGE = 1e-9
_WITH_NEWER = np.tri(ERAS)


def least_weights(tide: Tide, mean: Floats, behind: Floats, noise: Noise, decisions: int) -> Floats:
    """(R, K): about 1 / decisions, raised by the evidence that an arm has just caught up.

    An arm would lead if its mean rose by `behind`.
    """
    arms = mean.shape[1]
    ages, falls = tide.falls()
    restart = np.minimum(_RESTART * falls, _MOST_RESTART)
    pace = (restart / (ages + 10 * arms)).max(axis=0, initial=1 / (decisions + 10 * arms))
    usual = min(max(_RETRIES / arms, _FEWEST), _MOST) * pace

    old = np.minimum(np.maximum(mean, _EDGE), 1 - _EDGE)
    new = np.minimum(np.maximum(mean + behind, _EDGE), 1 - _EDGE)
    failure = np.log((1 - new) / (1 - old))
    log_ratio = tide.total / tide.count * (np.log(new / old) - failure) + failure
    heeded = np.minimum(_WITH_NEWER @ tide.count.reshape(ERAS, -1), _LATEST)
    heeded[1:] = heeded[1:] - heeded[:-1]
    evidence = (_WITH_NEWER @ (heeded * log_ratio.reshape(ERAS, -1))).max(axis=0, initial=0.0)
    boost = evidence.reshape(mean.shape) * (_EAGERNESS / noise.pooled_dispersion)
    weights: Floats = usual * np.exp(np.minimum(boost, np.log(_HEAVIEST / usual)))
    return weights
