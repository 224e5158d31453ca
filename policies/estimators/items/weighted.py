"""Lift without a holdout, by augmented inverse probability weighting.

A decision's gain is estimated as (1 - served control / its probability) x (money - forecast). The
first factor averages zero over the draw, so a poor forecast widens the interval but adds no bias.
Every price is drawn afresh, so the errors are uncorrelated even when people come back.
"""

from math import sqrt

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import Z
from policies.estimators.items.outcomes import Outcomes, one_sale
from policies.estimators.lift import Lift

_SIZES, _TOTALS, _MOMENTS = slice(0, 4), slice(4, 7), slice(7, 16)


class WeightedSums:
    """The weighted totals of money and forecast, and three sets of their second moments.

    The sets are the variance from other prices, that from the control's price, and the latter again
    as all sales imply it. Each has money squared, money x forecast, and forecast squared.
    """

    def __init__(self, sums: Floats | None = None) -> None:
        self.sums = np.zeros(_MOMENTS.stop) if sums is None else sums

    def add(self, outcomes: Outcomes) -> None:
        decisions, units, squares, margin, _, notes = outcomes
        served = notes["served_control"]
        chance, control_margin, expected, relative = (
            notes[name].astype(np.float64)
            for name in ("control_probability", "control_margin", "control_units", "relative")
        )
        weight = 1 - served / chance
        money, forecast = units * margin, control_margin * expected
        counted = decisions * forecast
        moments = np.array([squares * margin * margin, money * forecast, counted * forecast])
        # The variance of the units sold is taken to be in proportion to demand.
        implied = np.array(
            [squares / relative, units * expected, decisions * expected**2 * relative]
        )
        odds = (1 - chance) / chance * control_margin * control_margin
        self.sums += np.concatenate(
            [
                outcomes.sizes(odds),
                [money.sum(), weight @ money, weight @ counted],
                moments @ ~served,
                moments @ (served * weight * weight),
                implied @ (odds * (1 - chance)),
            ]
        )

    def lift(self, against: int) -> Lift | None:
        sizes = self.sums[_SIZES]
        if (decisions := float(sizes[0])) < 1:
            return None
        earned, money, forecast = self.sums[_TOTALS].tolist()
        others, control, implied = self.sums[_MOMENTS].reshape(3, 3)
        # Forecasts are of all orders, some of which have yet to arrive. So their scale is fitted.
        _, product, square = (others + implied).tolist()
        scale = max(product / square, 0.0) if square > 0 else 0.0
        residual = np.array([1, -2 * scale, scale**2])
        # A control that happens to have sold little would understate its own variance.
        variance = others @ residual + max(control @ residual, implied @ residual)
        reach = Z * sqrt(max(variance, 0.0) + one_sale(sizes)) / decisions
        gain = (money - scale * forecast) / decisions
        baseline = earned / decisions - gain
        return Lift(against, gain, (gain - reach, gain + reach), decisions, baseline, "weighted")
