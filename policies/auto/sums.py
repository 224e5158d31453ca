"""The state of `auto`: for each arm, sums over eras that are longer the older they are.

An era's edges depend only on the number of decisions made, and eras only ever merge. So a row's
age always leads to the era that holds it, and taking it back is exact.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.auto.noise import TINY
from policies.core.base import State, Table
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Observations
from policies.core.reward_transform import RewardTransform

_LONGEST = tuple(2**power for power in (5, *range(7, 16), 17, 19))
"""The most decisions in each era, newest first. One more era holds all that came before."""
ERAS = len(_LONGEST) + 1
_SMALL_SHARE, _EVEN_SHARE = 0.05, 0.17
"""For the even sums, a row weighs the second over the sum of the first and its probability."""

TABLES = {
    "eras": Table((ERAS, 6)),
    "overall": Table((4,)),
    "clock": Table((1,), per_arm=False, summed=False),
}


def ages_of_edges(clock: float) -> Floats:
    """How many decisions ago each era began, but for the last."""
    start, ages = int(clock), []
    for longest in _LONGEST:
        start = (start - 1) // longest * longest
        ages.append(clock - start)
    return np.array(ages)


def add(state: State, seen: Observations) -> None:
    weight, reward, level = seen.weight, seen.reward, seen.note
    cell = seen.layer * state["eras"].shape[1] + seen.arm
    era = ages_of_edges(state["clock"][0]).searchsorted(seen.age, side="right")
    total, shift = weight * reward, weight * level
    even = weight * _EVEN_SHARE / (_SMALL_SHARE + seen.probability)
    moments = [weight, total, weight * seen.square, shift, even, even * (reward - level)]
    _add_rows(state["eras"], cell * ERAS + era, moments)

    # One for a reward that is not zero; also right for a row that stands for many, or a low slot.
    orders = weight * np.maximum(reward * reward / np.maximum(seen.square, 1e-300), reward)
    company = weight * (1 - seen.probability)
    _add_rows(state["overall"], cell, [orders, company, shift * level, shift * reward])


def _add_rows(table: Floats, rows: Ints, columns: list[Floats]) -> None:
    cells = rows * len(columns) + np.arange(len(columns))[:, None]
    np.add.at(table.reshape(-1), cells.ravel(), np.concatenate(columns))


def transformed(state: State, change: RewardTransform) -> State:
    """A level is a difference between rewards, so it takes the scale and not the shift."""
    moments, scale = change.moments(state["eras"][..., :3]), change.scale
    shift, even, even_total = np.moveaxis(state["eras"][..., 3:], -1, 0)
    orders, company, level_squared, level_by_reward = np.moveaxis(state["overall"], -1, 0)
    if change.shift:
        # Which rewards are zero has changed. None is if the range has grown at that end.
        count, total, square = np.moveaxis(moments.sum(axis=2), -1, 0)
        orders = count if change.shift > 0 else total**2 / np.maximum(square, NO_WEIGHT)
    levels = [scale * change.weights(shift), change.weights(even), change.totals(even, even_total)]
    overall = [
        *(orders, change.weights(company), scale**2 * change.weights(level_squared)),
        scale * change.totals(shift.sum(axis=2), level_by_reward),
    ]
    eras = np.concatenate([moments, np.stack(levels, axis=-1)], axis=-1)
    return state | {"eras": eras, "overall": np.stack(overall, axis=-1)}


def age(state: State, decisions: int) -> None:
    before = state["clock"][0]
    # A new array, since copies of a state share the tables that are not summed.
    state["clock"] = np.array([before + decisions])
    if (before - 1) // _LONGEST[0] == (before + decisions - 1) // _LONGEST[0]:
        return
    moved_to = ages_of_edges(before + decisions).searchsorted(ages_of_edges(before) + decisions)
    eras = state["eras"]
    for era, target in reversed(list(enumerate(moved_to.tolist()))):
        if target != era:
            eras[:, :, target] += eras[:, :, era]
            eras[:, :, era] = 0.0


@dataclass(frozen=True)
class Sums:
    """The first six are (eras, R, K), newest first."""

    count: Floats
    total: Floats
    square: Floats
    shift: Floats
    """The summed level of the tide at each decision."""
    even_count: Floats
    even_total: Floats
    """Of rewards less the level. The even sums weigh rows by inverse probability, so that every
    moment counts about the same for every arm, whatever share it had then."""
    ever: Floats
    """(4, R, K): the first four, over all eras."""
    orders: Floats
    """(R, K), as are the next three: how many rewards were not zero."""
    company: Floats
    """How many observations were made while other arms had the traffic too."""
    level_squared: Floats
    level_by_reward: Floats
    edges: Floats
    """(eras + 1,): the ages between which the eras lie, up to the age of the experiment."""

    @classmethod
    def of(cls, state: State) -> Self:
        eras = state["eras"].transpose(3, 2, 0, 1).copy()
        eras *= eras[0] > NO_WEIGHT
        eras[::4] += TINY
        clock = state["clock"][0]
        edges = np.minimum([0.0, *ages_of_edges(clock), clock], clock)
        ever, overall = eras[:4].sum(axis=1), state["overall"].transpose(2, 0, 1).copy()
        return cls(*eras, ever, *overall, edges)  # type: ignore[call-arg]
