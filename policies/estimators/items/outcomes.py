"""What a batch of events changes in the decisions that count, and in the units that they sold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Bools, Floats
from policies.learning.events import Events


class Outcomes(NamedTuple):
    """One row for each event. The first three are changes, and so may be negative."""

    decisions: Floats
    units: Floats
    squares: Floats
    """Of the units."""
    margin: Floats
    held_out: Bools
    notes: NDArray[np.void]

    @classmethod
    def of(cls, events: Events, notes: NDArray[np.void]) -> "Outcomes":
        """An unanswered decision counts as its default, or not at all if it has none."""
        rewards = np.array([events.default, events.before, events.after])
        missing = np.isnan(rewards)
        rewards[missing] = 0.0
        default, before, after = rewards
        silent = events.unanswered_change * ~missing[0]
        assumed, revision = silent * default, after - before
        return cls(
            silent + events.first_answer,
            assumed + revision,
            assumed * default + revision * (after + before),
            events.margin,
            events.held_out,
            notes,
        )

    def take(self, rows: Bools) -> "Outcomes":
        return Outcomes._make(column[rows] for column in self)

    def sizes(self, square_margin: Floats) -> list[float]:
        """The sums that `one_sale` needs."""
        units, squares = self.units.sum(), self.squares.sum()
        return [self.decisions.sum(), units, squares, float(self.decisions @ square_margin)]


def one_sale(sizes: Floats) -> float:
    """The square of the money in one sale, of an item picked at random from the traffic.

    Variances allow for one more sale than was seen. Otherwise an interval would have no width
    before the first sale, and would overlook dear items until one of them had sold.
    """
    decisions, units, squares, square_margin = sizes.tolist()
    quantity = squares / units if units >= 1 else 1.0
    return float(max(square_margin, 0.0) / decisions * quantity**2)
