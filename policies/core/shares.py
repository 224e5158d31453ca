"""Turning scores into a distribution over arms."""

import numpy as np

from policies.core.problem import Bools, Floats, Ints

CONTENDERS_PER_DRAW = 8
"""With M draws of each arm, those outside the 8M with the best draws win under e^-8 in all."""

_NEWCOMERS = 0.3
"""The most traffic that little-known arms get together."""

_TIE = 1e-12
"""Scores this close differ only by the order in which their rewards were added."""


def win_shares(draws: Floats, eligible: Bools) -> Floats:
    """How often each eligible arm has the top score among (rows, M, K) posterior draws."""
    arms = draws.shape[2]
    if not eligible.all():
        draws = np.where(eligible[:, None, :], draws, -np.inf)
    winners = draws.argmax(axis=2)
    cells = winners + arms * np.arange(len(winners))[:, None]
    return normalized(np.bincount(cells.ravel(), minlength=len(winners) * arms).reshape(-1, arms))


def independent_win_shares(draws: Floats, eligible: Bools) -> Floats:
    """`win_shares` for arms whose draws are independent, counted over all M^K ways to mix them.

    That has the same expectation and is far finer: an arm keeps a share as long as its best draw
    beats every other arm's worst. The draws are (rows, K, M), each arm's in descending order.
    """
    arms, samples = draws.shape[1:]
    rows = max(len(draws), len(eligible))
    row = np.arange(rows)[:, None]
    contenders = np.broadcast_to(np.arange(arms), (rows, arms))
    if arms > (kept := CONTENDERS_PER_DRAW * samples):
        best_draws = np.where(eligible, draws[..., 0], -np.inf)
        contenders = best_draws.argpartition(-kept, axis=1)[:, -kept:]
        draws, eligible = (
            draws[row % len(draws), contenders],
            eligible[row % len(eligible), contenders],
        )
    order = (-draws).reshape(len(draws), -1).argsort(axis=1)
    contender, rank = np.divmod(order, samples)
    # Going down through all the draws, each is its arm's with this chance if no higher one was.
    chance = eligible[row % len(eligible), contender] / (samples - rank)
    chance[:, 1:] *= (1 - chance[:, :-1]).cumprod(axis=1)
    cells = contenders[row, contender] + arms * row
    return normalized(np.bincount(cells.ravel(), chance.ravel(), rows * arms).reshape(rows, arms))


def top_shares(scores: Floats, eligible: Bools, tie: float = _TIE) -> Floats:
    """An even split among the eligible arms that tie for the top score."""
    scores = np.where(eligible, scores, -np.inf)
    return normalized(scores >= scores.max(axis=1, keepdims=True) - tie)


def normalized(weights: Floats | Ints | Bools) -> Floats:
    shares: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares


def with_few_newcomers(shares: Floats, newness: Floats, value: Floats, eligible: Bools) -> Floats:
    """Limit the traffic of little-known arms, and give the rest to the best eligible value.

    `newness` is from 0 to 1. Arms count as new only as far as they are newer than that best one.
    """
    newcomers = np.vecdot(shares, newness)[:, None]
    if newcomers.max() <= _NEWCOMERS:
        return shares
    best = top_shares(value, eligible, tie=0.0)
    newcomers -= np.vecdot(best, newness)[:, None]
    kept = _NEWCOMERS / np.maximum(newcomers, _NEWCOMERS)
    limited: Floats = kept * shares + (1 - kept) * best
    return limited


def softmin(costs: Floats, eligible: Bools) -> Floats:
    """Shares in proportion to exp(-cost), shifted so that no weight overflows."""
    costs = np.where(eligible, costs, np.inf)
    return normalized(np.exp(costs.min(axis=1, keepdims=True) - costs))


def places(keys: Ints) -> Ints:
    """For each key, how many equal ones come before it."""
    order = keys.argsort(kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return place
