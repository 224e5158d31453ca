"""Which sums of rewards an import may state. The service and `manyarms import` both check this."""

import math


def possible_sum(
    total: float, count: float, low: float, high: float, clip: bool = False
) -> float | None:
    """The sum to store, or None if `count` rewards from `low` to `high` cannot add up to `total`.

    A sum that is out of range only by a rounding error is moved into range. With `clip`, so is
    a single reward. A sum of several cannot be clipped, because its terms are unknown.
    """
    nearest = float(min(max(total, count * low), count * high))
    return nearest if math.isclose(nearest, total) or (clip and count == 1) else None
