"""Which columns of the state each context feature gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

from policies.core.base import Table
from policies.core.problem import Problem, Resolution
from policies.features.categories import shared_of


class _Room(NamedTuple):
    """Columns to share out. An arm's state grows with their square, so more arms get fewer."""

    arms: float
    numbers: int
    texts: int


_ROOMS = (_Room(16, 84, 384), _Room(64, 84, 160), _Room(512, 36, 36), _Room(float("inf"), 12, 12))
"""An experiment that has data keeps its layout across these steps, while that fits."""
_LEAST_KNOTS, _MOST_KNOTS = 2, 7
_LEAST_WORDS = 2
_WORDS_BY_TEXTS = {1: 48, 2: 32, 3: 24}
_WORDS_OTHERWISE = 16


@dataclass(frozen=True)
class Layout:
    """Column 0 is constant, then come the numbers, the categories, and pairs of categories."""

    numbers: int
    knots: int
    """The columns of each number."""
    sizes: tuple[int, ...]
    """The columns of each category."""
    texts: tuple[int, ...]
    """Which categories take any text."""
    pairs: tuple[tuple[int, int], ...]
    """The listed categories that get a column for each combination of their values."""
    budget: int

    @staticmethod
    def of(problem: Problem) -> "Layout":
        if problem.resolution is None:
            return Layout.usual(problem)
        return _layout(problem.resolution, problem.numbers, problem.categories)

    @staticmethod
    def usual(problem: Problem) -> "Layout":
        """For so many arms, when nothing has been learned yet."""
        room = next(room for room in _ROOMS if problem.arms <= room.arms)
        given = problem.numbers, problem.categories
        return _layout(_resolution(room, *given), *given)

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.knots, self.sizes[self.texts[0]] if self.texts else 0, self.budget)

    def can_become(self, other: "Layout") -> bool:
        """Whether the other's columns can all be worked out from these."""
        mine, its = self.resolution, other.resolution
        return (
            its.knots <= mine.knots
            and _words_can_become(mine.words, its.words)
            and len(other.pairs) <= len(self.pairs)
        )

    @property
    def number_columns(self) -> slice:
        return slice(1, 1 + self.numbers * self.knots)

    @cached_property
    def cell_columns(self) -> list[range]:
        """Of each category, then of each pair. A row sets at most one column of each."""
        crossed = (self.sizes[one] * self.sizes[other] for one, other in self.pairs)
        edges = accumulate([*self.sizes, *crossed], initial=self.number_columns.stop)
        return [range(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def width(self) -> int:
        return 1 + self.numbers * self.knots + sum(map(len, self.cell_columns))

    @property
    def has_room_for_two(self) -> bool:
        """Two tables of products take about as much as one that spends the whole budget."""
        return 4 * self.width <= 3 * self.budget

    def tables(self) -> dict[str, Table]:
        with_reward, words = self.width + 1, self.resolution.words
        return {
            "products": Table((with_reward * (with_reward + 1) // 2,)),
            "knots": Table((self.numbers, self.knots), per_arm=False, summed=False),
            "knot_traffic": Table((self.numbers, self.knots), per_arm=False, summed=False),
            "words": Table((len(self.texts), words), per_arm=False, summed=False),
        }


def coarser(resolution: Resolution, problem: Problem) -> Iterator[Resolution]:
    """Ever fewer columns, to each of which sums of this resolution can be carried over."""
    last = resolution
    for room in _ROOMS:
        knots, words, budget = map(
            min, resolution, _resolution(room, problem.numbers, problem.categories)
        )
        while not _words_can_become(resolution.words, words):
            words -= 1
        if (knots, words, budget) != last:
            yield (last := Resolution(knots, words, budget))


def _words_can_become(columns: int, fewer: int) -> bool:
    shared, then_shared = shared_of(columns), shared_of(fewer)
    return fewer - then_shared <= columns - shared and shared % then_shared == 0


@lru_cache(maxsize=1024)
def _resolution(room: _Room, numbers: int, categories: tuple[int | None, ...]) -> Resolution:
    texts = categories.count(None)
    knots = min(max(room.numbers // numbers, _LEAST_KNOTS), _MOST_KNOTS) if numbers else 0
    wanted = _WORDS_BY_TEXTS.get(texts, _WORDS_OTHERWISE)
    words = max(min(wanted, room.texts // texts), _LEAST_WORDS) if texts else 0
    return Resolution(knots, words, room.numbers)


@lru_cache(maxsize=1024)
def _layout(resolution: Resolution, numbers: int, categories: tuple[int | None, ...]) -> Layout:
    knots, words, budget = resolution
    texts = tuple(feature for feature, listed in enumerate(categories) if listed is None)
    sizes = tuple(listed or words for listed in categories)
    pairs = tuple(combinations([at for at, n in enumerate(categories) if n and n > 1], 2))
    if 2 * sum(sizes[one] * sizes[other] for one, other in pairs) > budget:
        pairs = ()
    return Layout(numbers, knots, sizes, texts, pairs, budget)
