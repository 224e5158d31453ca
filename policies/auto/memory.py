"""How much of the past still holds.

Arms are taken to wander. How far they moved at each edge between eras is read from how the two
sides disagree, mostly on the leader, since it has the data. A Kalman filter then discounts older
evidence by that much. It takes much from an arm that had much, and little from one that had little.
"""

import numpy as np

from policies.auto.noise import Noise
from policies.auto.sums import ERAS, Sums
from policies.auto.tide import Tide
from policies.core.empirical_bayes import across_arms
from policies.core.problem import Floats

_SIZES = 6.0 ** -np.arange(1, 6)[:, None, None, None]
"""The variances that a change may have, in units of one reward's."""
_CHANGES_EXPECTED = 0.25
"""The prior odds that the experiment has had a change."""
_HEEDED = 0.25
"""The share of a change that is taken at each edge. Neighbouring edges see the same one."""
_UNSEEN = 0.0045
"""The change allowed for even when none was seen, as a share of the variance between arms."""
_ALONE = 25.0
"""A squared z-score beyond which one arm has changed, whatever the others did."""
_STALE, _YOUNG = 0.16, 7_000
"""The trust that the first data lose in the end, and the decisions by which they lose half that."""

_APART = np.arange(ERAS) - np.arange(1, ERAS)[:, None]
_SIDES = np.array([_APART < 0, (_APART >= 0) * 0.1 ** np.abs(_APART)])
"""(2, edges, eras): all that came after an edge, and the last data that an arm has before it."""


def remembered(sums: Sums, noise: Noise, tide: Tide, scale: Floats) -> tuple[Floats, Floats]:
    """(R, K): how many fresh observations all of an arm's are worth, and their sum of rewards.

    `scale` is how far arms lie from what is expected of them, as a standard deviation.
    """
    surprise, error = _disagreement(sums, noise, tide)
    edges = sums.edges[:, None, None]
    # Imported history makes the experiment that much older.
    reach = (edges[2:] - edges[:-2]) / (2 * np.maximum(noise.observations, edges[-1]))
    seen = _shared_change(surprise, error, noise, reach)
    # Without the limit, rewards that hardly vary would keep next to none of their evidence.
    wander = _HEEDED * seen + _UNSEEN * np.minimum(scale * scale, noise.pooled_variance) * reach
    wander = np.maximum(wander, surprise - _ALONE * error) / noise.variance

    count, total = tide.count[-1], tide.total[-1]
    for era in range(ERAS - 2, -1, -1):
        kept = 1 / (1 + count * wander[era])
        count, total = tide.count[era] + count * kept, tide.total[era] + total * kept
    return count, total


def freshness(sums: Sums) -> Floats:
    """(R, K): the share of trust that an arm's data keep. One left alone may have risen unseen."""
    ages = (sums.edges[:-1] + sums.edges[1:]) / (2 * (sums.edges[-1] + _YOUNG))
    kept: Floats = 1 - _STALE * (sums.count.T @ ages).T / sums.ever[0]
    return kept


def _disagreement(sums: Sums, noise: Noise, tide: Tide) -> tuple[Floats, Floats]:
    """(edges, R, K): the squared gap between the means either side of an edge, and its noise."""
    weight = _weighted(_SIDES, tide.count)
    newer, older = _weighted(_SIDES, tide.total) / weight
    count, total, square = (_weighted(_SIDES, x) for x in (sums.count, sums.total, sums.square))
    # One huge order, or a lone click, is no proof of change, so it counts towards the noise too.
    mean = (total[0] + total[1]) / (count[0] + count[1])
    variance = np.maximum((square - 2 * mean * total) / count + mean * mean, noise.variance)
    error = (variance * _weighted(_SIDES**2, tide.count) / (weight * weight)).sum(axis=0)

    gap, pull = newer - older, tide.lift / error
    shared = across_arms(pull * gap) / across_arms(pull * tide.lift)
    return (gap - tide.probability * shared * tide.lift) ** 2, error


def _weighted(sides: Floats, eras: Floats) -> Floats:
    return (sides.reshape(-1, ERAS) @ eras.reshape(ERAS, -1)).reshape(2, -1, *eras.shape[1:])


def _shared_change(surprise: Floats, error: Floats, noise: Noise, reach: Floats) -> Floats:
    """(edges, R, 1): the variance of the arms' moves, averaged over no change and each size."""
    sizes = _SIZES * noise.pooled_variance
    kept = error / (error + sizes)
    log_ratio = across_arms(surprise / error * (1 - kept) + np.log(kept)) / 2
    odds = np.exp(np.minimum(log_ratio, 200.0)) * (reach * (_CHANGES_EXPECTED / len(_SIZES)))
    # Averaging deviations, not variances, keeps a large but unlikely change from ruling.
    deviation: Floats = (odds * np.sqrt(sizes)).sum(axis=0) / (1 + odds.sum(axis=0))
    return deviation**2
