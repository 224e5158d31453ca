"""Each arm's probability of being best, and the sequential test that names a winner."""

from math import log

import numpy as np

from policies.core.problem import Bools, Floats
from policies.estimators.intervals import ratio
from policies.estimators.means import ArmMeans
from policies.estimators.model.arm_model import ArmModel
from policies.estimators.model.regimes import since_arms_moved
from policies.estimators.period_data import PeriodData
from policies.estimators.periods import NEARLY_ALL
from policies.estimators.population import posterior

_FALSE_WINNERS = 0.05
_BETS = 3 * 0.5 ** np.arange(10.0)[:, None, None]
"""The sizes of the test's bets; for clicks, log odds ratios. Small bets find small gaps."""
_GRID = np.linspace(-4.0, 4.0, 41)


def contenders(data: PeriodData) -> Bools:
    """(K,): the arms that can win. A paused one can, if it was ever served."""
    settings = data.settings
    served = data.served[:, : len(settings.listed)].any(axis=0)
    contending: Bools = settings.available | (settings.listed & served)
    return contending


def probability_best(data: PeriodData, rates: ArmMeans) -> Floats:
    """(K,), at today's margins. NaN for an arm that is no contender, and if nothing is known."""
    from scipy.special import log_ndtr

    rows, chances = np.flatnonzero(contenders(data)), np.full(len(rates.mean), np.nan)
    mean, count = rates.mean[rows], rates.count[rows]
    if not count.any():
        return chances
    centre, spread = posterior(mean, count, *data.value_scale(data.margins_now[rows]), 1.0)
    floor, ceiling = (centre - 4 * spread).max(), (centre + 6 * spread).max()
    leaders = np.argsort(spread - centre)[:3, None]
    grid = np.union1d(np.linspace(floor, ceiling, 40), centre[leaders] + spread[leaders] * _GRID)
    near = centre + 6 * spread > floor
    # Each step of the maximum's distribution is shared out by how much each arm adds to it.
    below = log_ndtr((grid[grid >= floor, None] - centre[near]) / spread[near])
    steps = np.diff(below, axis=0)
    shares = ratio(np.diff(np.exp(below.sum(axis=1))), steps.sum(axis=1)) @ steps
    chances[rows] = 0.0
    chances[rows[near]] = shares / shares.sum()
    return chances


def winner(model: ArmModel) -> int | None:
    """The arm shown to be better than every other contender, however often one looks."""
    data = model.data
    rows = np.flatnonzero(contenders(data))
    if len(rows) < 2:
        return None
    mean, count = data.side_by_side
    # Where periods have merged across a change of arms, some arms saw only part of the traffic.
    count = count * (data.sums("listed") >= NEARLY_ALL * data.traffic)
    columns, periods = data.served.shape[1], slice(None)
    if len(model.regimes) > 1:
        periods = since_arms_moved(model.mean[:, :columns], model.count[:, :columns])
    mean, count = mean[periods, rows], count[periods, rows]
    offset, slope = data.value_scale(data.margins_now[rows])
    leader = _leader(offset + slope * mean, count)
    evidence = _log_e_values(mean, count, offset, slope, data.dispersion[rows], leader)
    evidence[leader] = np.inf
    return int(rows[leader]) if evidence.min() > log(len(rows) / _FALSE_WINNERS) else None


def _leader(value: Floats, count: Floats) -> int:
    """The arm that is ahead of every other in the periods that the two share, if any is."""
    leader, rivals = int(count.sum(axis=0).argmax()), np.ones(count.shape[1], dtype=np.bool_)
    while True:
        shared = ratio(count[:, [leader]] * count, count[:, [leader]] + count)
        ahead = ratio((shared * (value - value[:, [leader]])).sum(axis=0), shared.sum(axis=0))
        rivals &= ahead > 0
        if not rivals.any():
            return leader
        leader = int(np.where(rivals, ahead, 0.0).argmax())


def _log_e_values(
    mean: Floats, count: Floats, offset: Floats, slope: Floats, dispersion: Floats, leader: int
) -> Floats:
    """(K,): the log of an e-value against "this arm is as good as the leader".

    The lead is summed over periods as in the Mantel-Haenszel test, so a moving base rate cancels.
    The e-value is a mixture of exponential bets on the lead, each divided by its expected return
    under a tie. For that return, a reward is modelled as all or nothing, with its mean and
    variance.
    """
    value, pair = offset + slope * mean, [leader]
    both = count[:, pair] + count
    leaders_part = ratio(count[:, pair], both)
    lead = (leaders_part * count * (value[:, pair] - value)).sum(axis=0)
    tied = leaders_part * value[:, pair] + (1 - leaders_part) * value
    typical = ratio((mean * count).sum(axis=0), count.sum(axis=0))
    steps = np.abs(slope) * (typical + dispersion * (1 - typical))
    bets = _BETS * ratio(np.ones(1), np.maximum(steps[pair], steps))

    def charge(columns: list[int] | slice, part: Floats) -> Floats:
        """The log of what one arm's observations would multiply the stake by, on average."""
        rate = ratio((tied - offset[columns]) * slope[columns], slope[columns] ** 2).clip(0, 1)
        size = rate + dispersion[columns] * (1 - rate)
        chance, stake = rate / size, (bets * (part * slope[columns] * size)).clip(-30, 30)
        charged: Floats = count[:, columns] * (np.log1p(chance * np.expm1(stake)) - chance * stake)
        return charged

    # A rate taken from the pair's own few observations understates the variance.
    charges = charge(pair, 1 - leaders_part) + charge(slice(None), -leaders_part)
    wealth = bets[:, 0] * lead - (charges * (both / np.maximum(both - 1, 1.0))).sum(axis=1)
    evidence: Floats = np.logaddexp.reduce(wealth, axis=0) - log(len(_BETS))
    return evidence
