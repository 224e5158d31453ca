"""From a forecast to the prices that are offered. The service and the simulator both use this."""

import numpy as np

from policies.core.problem import Bools, Floats
from policies.core.sampler import Draws, Mixing, draw_for_units
from policies.items.demand import Forecast
from policies.items.visits import Visits

_LEAST_FOR_CONTROL = 0.02
"""Without a holdout, lift is weighted by 1 / the control's probability, which must stay bounded."""


def draw_prices(
    forecast: Forecast, visits: Visits, held_out: Bools, rng: np.random.Generator, mixing: Mixing
) -> tuple[Draws, Floats]:
    """An arm for each visit, and the (n, K) probabilities that they were drawn with."""
    shares, control = forecast.shares, mixing.control
    if control is not None and not mixing.holdout:
        own = np.minimum(shares[:, control], _LEAST_FOR_CONTROL)
        moved = (_LEAST_FOR_CONTROL - own) / (1 - own) * visits.eligible[:, control]
        shares = shares * (1 - moved[:, None])
        shares[:, control] += moved
    return draw_for_units(shares, visits.eligible, held_out, rng, mixing)
