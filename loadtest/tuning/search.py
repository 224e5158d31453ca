"""A seeded search over `Tuned`, by a small evolution strategy.

Regret is noisy and there are dozens of constants, so picking the best candidate would mostly pick
luck. Each generation instead tries opposite pairs of random changes on a new seed, and moves by
their average, weighted by which of each pair did better.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from unittest.mock import patch

import numpy as np

from policies.auto.constants import Tuned

Values = dict[str, float]

_STEP = 0.2
"""The standard deviation of a change, in the log of each constant. So no constant changes sign."""


def current_values() -> Values:
    return {name: value for name, value in vars(Tuned).items() if not name.startswith("_")}


def using(values: Values) -> AbstractContextManager[object]:
    """While this is entered, `auto` has these constants."""
    return patch.multiple(Tuned, **values)  # type: ignore[call-overload,no-any-return]


def search(
    start: Values, loss: Callable[[Values, int], float], pairs: int, rng: np.random.Generator
) -> Iterator[Values]:
    """The values after each generation, without end. `loss` is given values and a seed."""

    def scaled(log_factors: np.ndarray) -> Values:
        return dict(zip(start, (np.exp(log_factors) * list(start.values())).tolist(), strict=True))

    centre = np.zeros(len(start))
    while True:
        # Far above any seed that a user would pick, so the search never meets the held-out one.
        seed = int(rng.integers(2**32, 2**63))
        steps = rng.normal(0, _STEP, (pairs, len(start)))
        gains = np.array(
            [
                loss(scaled(centre - step), seed) - loss(scaled(centre + step), seed)
                for step in steps
            ]
        )
        centre = centre + gains @ steps / (np.abs(gains).sum() or 1.0)
        yield scaled(centre)
