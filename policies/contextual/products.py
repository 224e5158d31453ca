"""The state of a linear policy: sums of outer products of (columns, reward).

There is one for each layer and arm, kept as a packed triangle.
"""

from functools import lru_cache

import numpy as np

from policies.core.problem import Floats, Ints, Observations
from policies.core.reward_transform import RewardTransform


@lru_cache(maxsize=64)
def _places(size: int) -> Ints:
    """Where each entry of a symmetric matrix lies in BLAS's packed upper triangle."""
    rows, columns = np.indices((size, size))
    far = np.maximum(rows, columns)
    places: Ints = far * (far + 1) // 2 + np.minimum(rows, columns)
    return places


def add(table: Floats, columns: Floats, seen: Observations) -> None:
    """Add (n, D) encoded contexts and their rewards to an (L, K, packed) table."""
    from scipy.linalg.blas import dspr

    rows = np.column_stack([columns, seen.reward])
    size = rows.shape[1]
    each = zip(seen.layer.tolist(), seen.arm.tolist(), seen.weight.tolist(), rows, strict=True)
    for layer, arm, weight, row in each:
        # The last argument lets it write in place. Keywords would double the cost of the call.
        dspr(size, weight, row, table[layer, arm], 1, 0, 0, 1)
    np.add.at(table[..., -1], (seen.layer, seen.arm), seen.weight * (seen.square - seen.reward**2))


def unpack(packed: Floats, width: int) -> Floats:
    """(..., D + 1, D + 1) matrices, with the reward last."""
    return packed.take(_places(width + 1), axis=-1)


def first_row(packed: Floats, width: int) -> Floats:
    """(..., D + 1) plain sums of the columns and the reward, since column 0 is constant."""
    return packed[..., _places(width + 1)[0]]


def rebase(table: Floats, width: int, block: slice, change: Floats) -> None:
    """Make the sums what they would be had each row's `block` been `change @ block`."""
    places = _places(width + 1)[block]
    layers, arms = (index[:, None, None] for index in np.nonzero(table[..., 0]))
    rows = change @ table[layers, arms, places]
    rows[..., block] = rows[..., block] @ change.T
    table[layers, arms, places] = rows


def mapped(table: Floats, change: Floats) -> Floats:
    """The sums as they would be had each row's columns been `change @ columns`."""
    from scipy.linalg import block_diag

    whole = block_diag(change, np.ones((1, 1)))
    far, near = _triangle(len(whole))
    result = np.zeros((*table.shape[:2], len(far)))
    for layer, sums in zip(result, table, strict=True):
        used = sums.any(axis=1)
        layer[used] = (whole @ unpack(sums[used], change.shape[1]) @ whole.T)[:, far, near]
    return result


def transformed(table: Floats, width: int, change: RewardTransform) -> Floats:
    with_one, with_reward = _places(width + 1)[[0, -1]]
    result = change.weights(table)
    result[..., with_reward] = change.totals(table[..., with_one], table[..., with_reward])
    result[..., -1] = change.moments(table[..., [0, with_reward[0], -1]])[..., -1]
    return result


def pairs(rows: Floats) -> Floats:
    """Each row's packed outer product with itself."""
    far, near = _triangle(rows.shape[1])
    return rows[:, far] * rows[:, near]


def quadratic_form(matrices: Floats) -> Floats:
    """For (K, D, D) symmetric matrices, the (packed, K) weights that turn `pairs(x)` into x'Mx."""
    far, near = _triangle(matrices.shape[1])
    return np.ascontiguousarray((matrices[:, far, near] * np.where(far == near, 1.0, 2.0)).T)


_triangle = lru_cache(maxsize=64)(np.tril_indices)
