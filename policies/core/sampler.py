"""The one place where arms are drawn, so that every logged probability is the true one."""

from dataclasses import dataclass, replace

import numpy as np

from policies.core.base import Strategy
from policies.core.problem import Bools, Floats, Ints, Query
from policies.core.shares import normalized


@dataclass(frozen=True)
class Mixing:
    """The shares of traffic that the policy does not decide: exploration and the holdout."""

    explore: float = 0.0
    holdout: float = 0.0
    control: int | None = None


@dataclass(frozen=True)
class Draws:
    """The arms drawn. Each array is (rows, m), for m repeats of a row or for its m slots."""

    arm: Ints
    """-1 in a slot for which no eligible arm was left."""
    probability: Floats
    least: Floats
    """The least probability of any eligible arm. Where it is zero, inverse weighting is biased."""
    held_out: Bools
    note: Floats


def draw(
    strategy: Strategy,
    query: Query,
    rng: np.random.Generator,
    repeats: int = 1,
    mixing: Mixing = Mixing(),
) -> Draws:
    """Draw each row `repeats` times.

    The repeats are a shuffled systematic sample: each has the stated probabilities, and together
    they match them to within one decision an arm, so a burst is spread as the policy intends.
    """
    own = _explored(strategy, query, mixing)
    rows = max(len(own), len(query.contexts.numbers) if query.contexts else 1)
    points = rng.random((rows, 1))
    if repeats > 1:
        points = rng.permuted((points + np.arange(repeats)) / repeats, axis=1)
    held_out = points < mixing.holdout
    if mixing.holdout:
        others = (points - mixing.holdout) / max(1 - mixing.holdout, _TINY)
        points = np.where(held_out, points / mixing.holdout, others)
    return _pick(strategy, query, own, points, held_out, mixing, mixing.holdout)


def draw_slates(
    strategy: Strategy,
    query: Query,
    rng: np.random.Generator,
    rows: int,
    slots: int,
    mixing: Mixing = Mixing(),
) -> Draws:
    """Draw up to `slots` distinct arms for each row. A slate is held out whole, or not at all."""
    each_row = np.arange(rows)
    held_out = rng.random((rows, 1)) < mixing.holdout
    # The chance that a slate is held out, given the arms in the slots filled so far.
    holdout: Floats | float = mixing.holdout
    filled = np.minimum(np.broadcast_to(query.eligible.sum(axis=1), rows), slots)
    columns: list[Draws] = []
    for slot in range(int(filled.max())):
        own = _explored(strategy, query, mixing)
        drawn = _pick(strategy, query, own, rng.random((rows, 1)), held_out, mixing, holdout)
        if mixing.holdout:
            held = _at(_held_shares(query.eligible, mixing), drawn.arm)
            holdout = np.minimum(holdout * held / np.maximum(drawn.probability, _TINY), 1.0)
        # A row's last arm stays eligible, so that the policy is never asked to choose from none.
        eligible = np.array(np.broadcast_to(query.eligible, (rows, query.eligible.shape[1])))
        eligible[each_row, drawn.arm[:, 0]] = filled <= slot + 1
        query = replace(query, eligible=eligible)
        drawn.arm[filled <= slot] = -1
        columns.append(drawn)
    return Draws(*map(np.hstack, zip(*(vars(each).values() for each in columns), strict=True)))


def draw_for_units(
    shares: Floats, eligible: Bools, held_out: Bools, rng: np.random.Generator, mixing: Mixing
) -> tuple[Draws, Floats]:
    """Draw once from each row of (n, K) shares, when its unit says whether it is held out.

    Also returns every arm's probability, over all units.
    """
    strategy, query = Strategy(lambda _: shares), Query(eligible)
    own, points = _explored(strategy, query, mixing), rng.random((len(shares), 1))
    drawn = _pick(strategy, query, own, points, held_out[:, None], mixing, mixing.holdout)
    if mixing.holdout:
        own = (1 - mixing.holdout) * own + mixing.holdout * _held_shares(eligible, mixing)
    return drawn, own


_TINY = 1e-300
_BLOCK = 48


def _explored(strategy: Strategy, query: Query, mixing: Mixing) -> Floats:
    """The distribution of the traffic outside the holdout. `explore` is a share of all traffic."""
    own = strategy.probabilities(query)
    if not mixing.explore:
        return own
    share = min(1.0, mixing.explore / max(1 - mixing.holdout, _TINY))
    return (1 - share) * own + share * normalized(query.eligible)


def _held_shares(eligible: Bools, mixing: Mixing) -> Floats:
    """The holdout gets the control where that is eligible, and otherwise an even split."""
    shares = normalized(eligible)
    if mixing.control is not None:
        shares[eligible[:, mixing.control]] = np.arange(eligible.shape[1]) == mixing.control
    return shares


def _pick(
    strategy: Strategy,
    query: Query,
    own: Floats,
    points: Floats,
    held_out: Bools,
    mixing: Mixing,
    holdout: Floats | float,
) -> Draws:
    arm = _invert(own, points)
    shares = own
    if mixing.holdout:
        held = _held_shares(query.eligible, mixing)
        arm = np.where(held_out, _invert(held, points), arm)
        shares = (1 - holdout) * own + holdout * held
    least = np.where(query.eligible, shares, 1.0).min(axis=1, keepdims=True)
    note = strategy.notes(query, arm) if strategy.notes else np.zeros(arm.shape)
    probability = np.minimum(_at(shares, arm), 1.0)
    return Draws(arm, probability, least + np.zeros(arm.shape), held_out, note)


def _invert(shares: Floats, points: Floats) -> Ints:
    """The arm at each point of [0, 1) on its row's cumulative distribution."""
    if shares.shape[1] > _BLOCK**2 / 4 and len(shares) > 1 and points.shape[1] == 1:
        return _invert_by_blocks(shares, points)
    edges = shares.cumsum(axis=1)
    # Scaled to just under the total, so that rounding never selects an arm with no share.
    points = points * (edges[:, -1:] * (1 - 1e-15))
    if len(edges) == 1:
        arm: Ints = edges[0].searchsorted(points, side="right")
    else:
        arm = np.count_nonzero(edges[:, None, :] <= points[:, :, None], axis=2)
    return arm


def _invert_by_blocks(shares: Floats, points: Floats) -> Ints:
    """A block of arms, then an arm in it: summing long rows is much faster than cumulating them."""
    arms = shares.shape[1]
    totals = np.add.reduceat(shares, np.arange(0, arms, _BLOCK), axis=1)
    block, edges = _invert(totals, points), totals.cumsum(axis=1)
    within = 1 - (_at(edges, block) - points * edges[:, -1:]) / _at(totals, block)
    members = block * _BLOCK + np.arange(_BLOCK)
    own = _at(shares, np.minimum(members, arms - 1)) * (members < arms)
    return block * _BLOCK + _invert(own, within.clip(0.0, 1.0))


def _at(shares: Floats, arm: Ints) -> Floats:
    return shares[0][arm] if len(shares) == 1 else np.take_along_axis(shares, arm, axis=1)
