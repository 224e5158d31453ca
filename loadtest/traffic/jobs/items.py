"""The carousel's items. Each day the oldest leave, as many arrive, and a few are out of stock."""

from dataclasses import dataclass

import numpy as np

from loadtest.traffic.totals import Json
from policies.core.problem import Contexts, Floats, Ints
from policies.simulation.worlds.visitors import Catalogue

SEGMENTS = ("new", "regular", "member")
DEPARTMENTS = 10
"""An item's department is its number's last digit."""
_FEATURES = ("rating", "sales", "discount", "age")
_TURNOVER = 0.05
_OUT_OF_STOCK = 101
"""One item in so many."""
_CYCLE = 3
"""After this many whole catalogues, new items repeat the features and rates of old ones."""


@dataclass(frozen=True)
class DailyCatalogue:
    """The items that are on sale on one day."""

    day: int
    numbers: Ints
    paused: Ints
    first_new: int
    share_new: float
    names: list[list[str]]
    """By department."""
    lasting: str
    """An item that is in stock today and tomorrow."""
    worth: dict[tuple[int, int | None], tuple[list[float], float]]
    """By segment and department, if any: the rates from the best down, and their mean."""


class Items:
    """Every item that there will be, with its features and true click rates."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._daily = size, max(1, int(_TURNOVER * size))
        world = Catalogue(_CYCLE * size)
        world.settle(rng)
        assert world.problem.features is not None
        self._features = world.problem.features
        segments = np.arange(len(SEGMENTS))[:, None]
        self._rates = world.means(Contexts(np.empty((len(segments), 0)), segments), 0)

    def rates(self, numbers: Ints | int) -> Floats:
        """(segments, items), in the top slot."""
        return self._rates[:, numbers % len(self._features)]

    @staticmethod
    def number(name: str) -> int:
        return int(name.removeprefix("item-"))

    def arms(self, catalogue: DailyCatalogue) -> list[Json]:
        paused = set(catalogue.paused.tolist())
        features = self._features[catalogue.numbers % len(self._features)].tolist()
        return [
            {
                "name": _name(number),
                "features": dict(zip(_FEATURES, values, strict=True)),
                "paused": number in paused,
            }
            for number, values in zip(catalogue.numbers.tolist(), features, strict=True)
        ]

    def catalogue(self, day: int) -> DailyCatalogue:
        numbers = day * self._daily + np.arange(self._size)
        out, out_tomorrow = (numbers % _OUT_OF_STOCK == (day + n) % _OUT_OF_STOCK for n in (0, 1))
        live = numbers[~out]
        offers: dict[int | None, Ints] = {
            d: live[live % DEPARTMENTS == d] for d in range(DEPARTMENTS)
        }
        names = [[_name(number) for number in offer.tolist()] for offer in offers.values()]
        worth = {
            (segment, department): (sorted(rates.tolist(), reverse=True), float(rates.mean()))
            for department, offer in (offers | {None: live}).items()
            for segment, rates in enumerate(self.rates(offer))
        }
        first_new = int(numbers[-self._daily])
        lasting = _name(numbers[~out & ~out_tomorrow][-1])
        share_new = float((live >= first_new).mean())
        paused = numbers[out]
        return DailyCatalogue(day, numbers, paused, first_new, share_new, names, lasting, worth)


def _name(number: int) -> str:
    return f"item-{number}"
