"""The state of `auto`: for each arm, sums over eras that are longer the older they are.

An era's edges depend only on the number of decisions made, and eras only ever merge. So the age of
an observation always leads to the era that holds it, and it can be subtracted again exactly.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.auto.constants import Guards, StoredFormat
from policies.core.base import State, Table
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Observations
from policies.core.reward_transform import RewardTransform

ERAS = len(StoredFormat.era_lengths) + 1
"""The last era has no limit: it holds all that came before the others."""

TABLES = {
    "eras": Table((ERAS, 6)),
    "overall": Table((4,)),
    "clock": Table((1,), per_arm=False, summed=False),
}


@dataclass(frozen=True)
class EraSums:
    """The columns of `TABLES` by name. The first six are (eras, R, K), newest era first."""

    count: Floats
    total: Floats
    square: Floats
    level: Floats
    """The sum of the trend's level, as noted with each decision."""
    ipw_count: Floats
    ipw_total: Floats
    """The sum of reward minus level. Inverse probability weighting (IPW) makes every moment count
    about the same for every arm, whatever share of the traffic the arm had then."""
    lifetime: Floats
    """(4, R, K): the first four, summed over the eras."""
    nonzero: Floats
    """(R, K), as are the next three: how many rewards were not zero."""
    overlap: Floats
    """How many observations were made while other arms had traffic too."""
    level_squared: Floats
    level_by_reward: Floats
    edges: Floats
    """(eras + 1,): the ages between which the eras lie, up to the age of the experiment."""

    @classmethod
    def of(cls, state: State) -> Self:
        eras = state["eras"].transpose(3, 2, 0, 1).copy()
        eras *= eras[0] > NO_WEIGHT
        eras[::4] += Guards.tiny  # Both counts.
        clock = state["clock"][0]
        edges = np.minimum([0.0, *_edge_ages(clock), clock], clock)
        lifetime, overall = eras[:4].sum(axis=1), state["overall"].transpose(2, 0, 1).copy()
        return cls(*eras, lifetime, *overall, edges)  # type: ignore[call-arg]


def add(state: State, seen: Observations) -> None:
    weight, reward, level = seen.weight, seen.reward, seen.note
    cell = seen.layer * state["eras"].shape[1] + seen.arm
    era = _edge_ages(state["clock"][0]).searchsorted(seen.age, side="right")
    total, levels = weight * reward, weight * level
    ipw = weight * StoredFormat.ipw_scale / (StoredFormat.ipw_offset + seen.probability)
    columns = [weight, total, weight * seen.square, levels, ipw, ipw * (reward - level)]
    _add_rows(state["eras"], cell * ERAS + era, columns)

    # This is 1 for a nonzero reward. It is also right for a row that averages many decisions.
    nonzero = weight * np.maximum(reward * reward / np.maximum(seen.square, 1e-300), reward)
    overlap = weight * (1 - seen.probability)
    _add_rows(state["overall"], cell, [nonzero, overlap, levels * level, levels * reward])


def advance(state: State, decisions: int) -> None:
    """Move the clock on, and merge the eras that now lie between the same two edges."""
    before, shortest = state["clock"][0], StoredFormat.era_lengths[0]
    # A new array, since copies of a state share the tables that are not summed.
    state["clock"] = np.array([before + decisions])
    if (before - 1) // shortest == (before + decisions - 1) // shortest:
        return
    moved_to = _edge_ages(before + decisions).searchsorted(_edge_ages(before) + decisions)
    eras = state["eras"]
    for era, target in reversed(list(enumerate(moved_to.tolist()))):
        if target != era:
            eras[:, :, target] += eras[:, :, era]
            eras[:, :, era] = 0.0


def transformed(state: State, change: RewardTransform) -> State:
    """A level is a difference between rewards, so it takes the scale and not the shift."""
    moments, scale = change.moments(state["eras"][..., :3]), change.scale
    level, ipw, ipw_total = np.moveaxis(state["eras"][..., 3:], -1, 0)
    nonzero, overlap, level_squared, level_by_reward = np.moveaxis(state["overall"], -1, 0)
    if change.shift:
        # A shift changes which rewards are zero. None is, if the range has grown at that end.
        count, total, square = np.moveaxis(moments.sum(axis=2), -1, 0)
        nonzero = count if change.shift > 0 else total**2 / np.maximum(square, NO_WEIGHT)
    levels = [scale * change.weights(level), change.weights(ipw), change.totals(ipw, ipw_total)]
    overall = [
        *(nonzero, change.weights(overlap), scale**2 * change.weights(level_squared)),
        scale * change.totals(level.sum(axis=2), level_by_reward),
    ]
    eras = np.concatenate([moments, np.stack(levels, axis=-1)], axis=-1)
    return state | {"eras": eras, "overall": np.stack(overall, axis=-1)}


def _edge_ages(clock: float) -> Floats:
    """How many decisions ago each era but the last began."""
    start, ages = int(clock), []
    for length in StoredFormat.era_lengths:
        start = (start - 1) // length * length
        ages.append(clock - start)
    return np.array(ages)


def _add_rows(table: Floats, rows: Ints, columns: list[Floats]) -> None:
    cells = rows * len(columns) + np.arange(len(columns))[:, None]
    np.add.at(table.reshape(-1), cells.ravel(), np.concatenate(columns))
