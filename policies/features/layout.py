"""Which columns each context feature gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

from policies.core.base import Table
from policies.core.problem import Problem, Resolution
from policies.features.categories import shared_of


class _Budget(NamedTuple):
    """The columns to share out for up to so many arms. An arm's state grows with their square."""

    arms: float
    numbers: int
    texts: int


_BUDGETS = (
    _Budget(16, 84, 384),
    _Budget(64, 84, 160),
    _Budget(512, 36, 36),
    _Budget(float("inf"), 12, 12),
)
"""An experiment that has data keeps its layout as arms are added, for as long as that fits."""
_LEAST_KNOTS, _MOST_KNOTS = 2, 7
_LEAST_WORDS = 2
_WORDS_BY_TEXTS = {1: 48, 2: 32, 3: 24}
_WORDS_OTHERWISE = 16


@dataclass(frozen=True)
class ColumnLayout:
    """A context's columns: a constant, then the numbers, the categories and their pairs."""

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
    def of(problem: Problem) -> "ColumnLayout":
        if problem.resolution is None:
            return ColumnLayout.usual(problem)
        return _layout(problem.resolution, problem.numbers, problem.categories)

    @staticmethod
    def usual(problem: Problem) -> "ColumnLayout":
        """The layout for this number of arms, when nothing has been learned yet."""
        room = next(room for room in _BUDGETS if problem.arms <= room.arms)
        given = problem.numbers, problem.categories
        return _layout(_resolution(room, *given), *given)

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.knots, self.sizes[self.texts[0]] if self.texts else 0, self.budget)

    def can_become(self, other: "ColumnLayout") -> bool:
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

    def columns_of(self, number: int) -> slice:
        return slice(1 + number * self.knots, 1 + (number + 1) * self.knots)

    @cached_property
    def cell_columns(self) -> list[range]:
        """The columns of each category, then of each pair. A row sets at most one of each."""
        crossed = (self.sizes[one] * self.sizes[other] for one, other in self.pairs)
        edges = accumulate([*self.sizes, *crossed], initial=self.number_columns.stop)
        return [range(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def width(self) -> int:
        return 1 + self.numbers * self.knots + sum(map(len, self.cell_columns))

    def tables(self) -> dict[str, Table]:
        return {
            "knots": Table((self.numbers, self.knots), per_arm=False, summed=False),
            "knot_traffic": Table((self.numbers, self.knots), per_arm=False, summed=False),
            "words": Table((len(self.texts), self.resolution.words), per_arm=False, summed=False),
        }


def coarser(resolution: Resolution, problem: Problem) -> Iterator[Resolution]:
    """The lower resolutions that sums of this one can be carried over to, finest first."""
    last = resolution
    for room in _BUDGETS:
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
def _resolution(room: _Budget, numbers: int, categories: tuple[int | None, ...]) -> Resolution:
    texts = categories.count(None)
    knots = min(max(room.numbers // numbers, _LEAST_KNOTS), _MOST_KNOTS) if numbers else 0
    wanted = _WORDS_BY_TEXTS.get(texts, _WORDS_OTHERWISE)
    words = max(min(wanted, room.texts // texts), _LEAST_WORDS) if texts else 0
    return Resolution(knots, words, room.numbers)


@lru_cache(maxsize=1024)
def _layout(
    resolution: Resolution, numbers: int, categories: tuple[int | None, ...]
) -> ColumnLayout:
    knots, words, budget = resolution
    texts = tuple(feature for feature, listed in enumerate(categories) if listed is None)
    sizes = tuple(listed or words for listed in categories)
    pairs = tuple(combinations([at for at, n in enumerate(categories) if n and n > 1], 2))
    if 2 * sum(sizes[one] * sizes[other] for one, other in pairs) > budget:
        pairs = ()
    return ColumnLayout(numbers, knots, sizes, texts, pairs, budget)
