"""What pricing earned over several shops of one kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from policies.simulation.catalogue.pricing import Earnings
from policies.simulation.simulator import mean_and_error

_NO_GAIN = 0.001
"""Below this, a share of the possible gain means nothing."""


@dataclass(frozen=True)
class Score:
    """Means over the shops. Profits are over that of list prices: 0.1 is 10% more."""

    best: float
    served: float
    won: float | None
    """The share of the possible gain that was won while learning."""
    won_error: float | None
    """Its standard error."""
    worst: float
    """What was served in the shop that did worst."""
    shipped: float
    shipped_share: float | None
    regret_held: float
    """The share of shops whose true regret was within the reported bounds."""
    gain_held: float | None
    """The share of recommendations whose true gain was within their interval."""

    @classmethod
    def of(cls, shops: Sequence[Earnings]) -> Self:
        best, served, best_at_end, shipped, regret, lost, covered = map(
            np.array, zip(*shops, strict=True)
        )
        won = _share(served.mean(), best.mean())
        error = mean_and_error(served - (won or 0) * best)[1]
        held, recommended = covered.sum(axis=0).tolist()
        return cls(
            best=float(best.mean()),
            served=float(served.mean()),
            won=won,
            won_error=_share(float(error), best.mean()),
            worst=float(served.min()),
            shipped=float(shipped.mean()),
            shipped_share=_share(shipped.mean(), best_at_end.mean()),
            regret_held=float(np.mean((regret[:, 1] <= lost) & (lost <= regret[:, 2]))),
            gain_held=held / recommended if recommended else None,
        )


def _share(gain: float, possible: float) -> float | None:
    return float(gain / possible) if possible > _NO_GAIN else None
