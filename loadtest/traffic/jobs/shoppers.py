"""A shop's visitors. They view several products, some come back, and some orders are refunded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, count
from random import Random
from typing import NamedTuple

from policies.core.problem import Floats

MOST_UNITS = 5
KEENNESS = (0.2, 0.5, 1.0, 2.3)
"""What multiplies a visitor's chance of buying. The mean is 1."""
_ORDERS = {1: 0.6, 2: 0.25, 3: 0.14, 40: 0.01}
"""The share of orders of each size. The last is a reseller's, and is clipped."""
_SECOND_ORDERS, _REFUNDS = 0.05, 0.08
_RETURNING, _LOOKS_AGAIN = 0.4, 0.4
"""The share of visits that are by someone who came before, and of their views that are repeats."""
_MOST_VIEWS, _REMEMBERED = 5, 2000


class Shown(NamedTuple):
    """The decision that a visitor last got for a product."""

    decision_id: str
    price: float
    list_price: float
    ordered: bool


@dataclass
class Shopper:
    """One person. `viewed` has None for a product whose answer has not come."""

    unit: str
    keenness: float
    held_out: bool | None = None
    viewed: dict[int, Shown | None] = field(default_factory=dict)


def views(popularity: Floats, draw: Random) -> Iterator[tuple[Shopper, int]]:
    """An endless stream of visitors, each with the number of a product that they want to see."""
    products, weights = range(len(popularity)), list(accumulate(popularity.tolist()))
    known: list[Shopper] = []
    for number in count(1):
        if known and draw.random() < _RETURNING:
            shopper = draw.choice(known)
        else:
            shopper = Shopper(f"visitor-{number}", draw.choice(KEENNESS))
        # Each visit makes another more likely, so a few people become regulars.
        if len(known) < _REMEMBERED:
            known.append(shopper)
        else:
            known[draw.randrange(_REMEMBERED)] = shopper
        before = list(shopper.viewed)
        for product in draw.choices(products, cum_weights=weights, k=draw.randint(1, _MOST_VIEWS)):
            again = before and draw.random() < _LOOKS_AGAIN
            yield shopper, draw.choice(before) if again else product


def purchase(luck: Random) -> dict[str, int]:
    """The events of one buyer, in order, with their units."""
    events = {"order": luck.choices(list(_ORDERS), list(_ORDERS.values()))[0]}
    if luck.random() < _REFUNDS:
        events["refund"] = -events["order"]
    if luck.random() < _SECOND_ORDERS:
        events["second-order"] = 1
    return events


def units_kept() -> float:
    """The mean number of units that a `purchase` counts as."""
    first = [(min(units, MOST_UNITS), share * (1 - _REFUNDS)) for units, share in _ORDERS.items()]
    return sum(
        share * ((1 - _SECOND_ORDERS) * units + _SECOND_ORDERS * min(units + 1, MOST_UNITS))
        for units, share in [*first, (0, _REFUNDS)]
    )
