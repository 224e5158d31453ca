"""How much the quantities that visits buy vary, for imports that do not say."""

from policies.core.problem import Floats
from policies.core.totals import COUNT, SQUARES, SUM

_USUAL_DISPERSION, _USUAL_UNITS = 2.0, 20.0
"""Until more units than this are sold, orders are taken to be for about two each."""


def likely_squared_units(known: Floats, visits: Floats, units: Floats) -> Floats:
    """Sums of squares for rows of totals, with the variance over mean of the (4,) `known` totals.

    Orders come at random, so that is at least 1 however alike the known ones were.
    """
    variation = known[SQUARES] - known[SUM] ** 2 / max(known[COUNT], 1.0)
    dispersion = (variation + _USUAL_DISPERSION * _USUAL_UNITS) / (known[SUM] + _USUAL_UNITS)
    squares: Floats = max(dispersion, 1.0) * units + units**2 / visits
    return squares
