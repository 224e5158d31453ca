"""Turns a table of logged decisions into the arrays that off-policy evaluation needs."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from policies.core.problem import MISSING, Contexts, Floats, Ints, Problem
from policies.estimators.offpolicy.log import Log
from service.domain import limits
from service.files.decision_log import (
    SHARED_FIELDS,
    LogOptions,
    LogReader,
    columns_of,
    is_export,
    json_in,
    required_columns,
)
from service.files.tables.cells import MISSING_WORDS, text_of
from service.files.tables.header import column_key
from service.files.tables.names import FoundNames
from service.files.tables.row import Row
from service.files.tables.table import TableReader

FIELDS = (*SHARED_FIELDS, "probability", "eligible", "price", "unit_cost", "least_probability")
NOT_FOR_CATALOGUES = (
    "a catalogue's log cannot be evaluated. Arms that came to the same price for an item were "
    "served as one, and the log does not say which, so the estimates would be biased. "
    "`manyarms stats` has the lift over list prices, and `manyarms items` each item's gain"
)
_MOST_LISTED = 50
"""A category with more values than this is given to a policy as free text."""
_LARGEST = 1e50
_SLOT = ""
"""The position's name as a context feature, which no column can have."""

_Details = tuple[str, float, tuple[float, float] | None, bool, int, dict[str, str | float]]
"""The arm, its probability, its price and cost, whether some arm had no chance, the index of the
list of eligible arms, and the context."""


@dataclass(frozen=True)
class EvaluationOptions(LogOptions):
    """How to read a log for `evaluate`."""

    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    """This and `categories` name the columns that hold context."""
    minimize: bool = False
    range: tuple[float, float] | None = None
    arms: Sequence[Mapping[str, Any]] = ()
    """As the definition lists them, when there is one."""
    category_keys: Sequence[str] = ()
    """Keys of the context that are categories, even if their values look like numbers."""

    @property
    def required(self) -> list[str]:
        needed = required_columns(("arm", "reward", "probability"), self.renamed)
        return [*needed, *self.categories, *self.numbers]

    def for_experiment(self, definition: Mapping[str, Any], now: float) -> Self:
        """Fills in what the definition says, for reading the experiment's own log."""
        reward, features = definition["reward"], definition.get("context") or {}
        seconds_open = definition["sticky"] + reward["window"]
        return replace(
            self,
            first_position=1,
            default=reward["default"] if self.default is None else self.default,
            needs_default=False,
            open_since=None if reward["aggregate"] == "first" else now - seconds_open,
            minimize=reward["goal"] == "minimize",
            range=(reward["min"], reward["max"]),
            arms=definition["arms"],
            category_keys=[key for key, kind in features.items() if kind != "number"],
        )


def read_log(table: TableReader, options: EvaluationOptions) -> tuple[Log, Counter[str]]:
    """The log, and how many rows were skipped or filled in, by cause."""
    if is_export(table) and table.has("list_price"):
        raise table.error(NOT_FOR_CATALOGUES)
    columns = columns_of(table, FIELDS, options.renamed)
    if options.only_position and "position" not in columns:
        table.require([options.renamed.get("position", "position")])
    # In our own logs, a lower slot's probability depends on the slots above it, so use the top.
    if is_export(table) and "position" in columns:
        options = replace(options, only_position=options.only_position or 1)
    parser = _Parser(table, columns, options)
    reader = LogReader[_Details](table, columns, options, parser.details)
    builder = _Builder(options, parser, "position" in columns and not options.only_position)
    for position, reward, details in reader:
        builder.add(position, reward or 0.0, details)
    if not builder.rows:
        raise reader.nothing_left("there are no decisions to use")
    return builder.log(), reader.notes


class _Parser:
    """Checks each row as it is read, so that a fault is reported with its line."""

    def __init__(
        self, table: TableReader, columns: Mapping[str, str], options: EvaluationOptions
    ) -> None:
        self._columns, self._options = columns, options
        rule = "exact" if is_export(table) else None
        # The cells of a CSV have lost their outer spaces, so the names in its lists must too.
        self._trim = str.strip if table.separator else str
        # The log of a running experiment needs no remarks on how its names are spelled.
        found: Callable[..., FoundNames] = FoundNames if options.arms else table.found_names
        self._names = found(rule)
        # Joining two categories by mistake costs the model a little, and biases no estimate.
        self._values: dict[str, FoundNames] = defaultdict(lambda: found(rule or "loose"))
        spelled: dict[str, str] = {}
        self.feature = cache(
            lambda key: key if rule else spelled.setdefault(column_key(key) or key, key)
        )
        """Gives each feature one name, however its key or column is spelled."""
        self._arms: set[str] = set()
        self._features: set[str] = set()
        self._priced: bool | None = None
        self._index_of_list: dict[tuple[str, ...], int] = {}
        self.eligible_lists: list[dict[str, None]] = [{}]
        """The lists of eligible arms. The first stands for all arms."""

    def details(self, row: Row, reward: float | None) -> _Details:
        columns = self._columns
        arm = self._arm(row, row.text(columns["arm"]))
        probability = row.number(columns["probability"])
        if not 1 / _LARGEST <= probability <= 1:
            raise row.error(f"the probability {probability:g} should be above 0 and at most 1")
        if reward and abs(reward) > _LARGEST:
            raise row.error(f"the reward {reward:g} is too large to be summed")
        price = self._number(row, "price")
        if self._priced == (price is None):
            raise row.error("some decisions have a price and some have none")
        self._priced = price is not None
        pricing = None if price is None else (price, self._number(row, "unit_cost") or 0.0)
        has_zeros = self._number(row, "least_probability") == 0
        return arm, probability, pricing, has_zeros, self._eligible(row, arm), self._context(row)

    def _arm(self, row: Row, text: str) -> str:
        name = row.name("the arm", text, self._names.find)
        if name not in self._arms:
            if not name:
                raise row.error("an arm's name is empty")
            if len(self._arms) >= limits.ARMS + len(self._options.arms):
                cause = f"there are more than {limits.ARMS:,} arms; is that the arm's column?"
                raise row.error(cause)
            self._arms.add(name)
        return name

    def _eligible(self, row: Row, arm: str) -> int:
        listed = json_in(row, self._columns.get("eligible"), list)
        if listed is None:
            return 0
        if set(map(type, listed)) != {str}:
            listed = map(text_of, row.optional_json(self._columns["eligible"], spelled=True))
        texts = tuple(listed)
        if not (number := self._index_of_list.get(texts)):
            number = self._index_of_list[texts] = len(self.eligible_lists)
            self.eligible_lists.append({self._arm(row, self._trim(text)): None for text in texts})
        if arm not in self.eligible_lists[number]:
            raise row.error(f"the arm {arm[:60]!r} is not among the eligible ones")
        return number

    def _context(self, row: Row) -> dict[str, str | float]:
        given = json_in(row, self._columns.get("context"), dict) or {}
        if self._options.categories or self._options.numbers:
            given = given | {name: row.optional_text(name) for name in self._options.categories}
            given |= {name: row.optional_number(name) for name in self._options.numbers}
        context: dict[str, str | float] = {}
        for key, value in given.items():
            name = self.feature(key)
            if type(value) is str:
                if text := self._values[name].find(value):
                    context[name] = text
            elif value is not None:
                context[name] = value if type(value) is float else text_of(value)
        self._features.update(context)
        if len(self._features) > limits.CONTEXT_DIMENSIONS:
            raise row.error(f"there are more than {limits.CONTEXT_DIMENSIONS} context features")
        return context

    def _number(self, row: Row, name: str) -> float | None:
        return row.optional_number(self._columns[name]) if name in self._columns else None


class _Builder:
    """Collects the rows that count into a `Log`. Skipped rows add no arm and no feature."""

    def __init__(self, options: EvaluationOptions, parser: _Parser, slot_is_context: bool) -> None:
        self._options, self._slot_is_context = options, slot_is_context
        self._eligible_lists = parser.eligible_lists
        self._arms = {arm["name"]: row for row, arm in enumerate(options.arms)}
        self._prices = {
            row: (arm["price"], arm.get("unit_cost") or 0.0)
            for row, arm in enumerate(options.arms)
            if arm.get("price") is not None
        }
        self._eligible_sets: dict[frozenset[int] | None, int] = {None: 0}
        self._set_of_list = {0: 0}
        self._features: dict[str, _Feature] = {}
        self._categories = {_SLOT, *map(parser.feature, options.categories), *options.category_keys}
        self._values = array("d")
        self._has_zeros = False
        self.rows = 0

    def add(self, position: int, reward: float, details: _Details) -> None:
        name, probability, pricing, has_zeros, listed, context = details
        arm, margin = self._arm(name), 1.0
        if pricing:
            price, unit_cost = self._prices[arm] = pricing
            margin = price - unit_cost
        if listed not in self._set_of_list:
            arms = frozenset(map(self._arm, self._eligible_lists[listed]))
            index = self._eligible_sets.setdefault(arms, len(self._eligible_sets))
            self._set_of_list[listed] = index
        self._has_zeros |= has_zeros
        self._values.extend((arm, probability, reward, margin, self._set_of_list[listed]))
        if self._slot_is_context:
            context[_SLOT] = str(position)
        for key, value in context.items():
            if key not in self._features:
                self._features[key] = _Feature(key in self._categories)
            self._features[key].add(self.rows, value)
        self.rows += 1

    def log(self) -> Log:
        arm, probability, reward, margin, eligible = np.array(self._values).reshape(-1, 5).T
        numbers = [f.numbers(self.rows) for f in self._features.values() if f.is_number]
        categories = [f for f in self._features.values() if not f.is_number]
        contexts = Contexts(
            np.array(numbers).reshape(-1, self.rows).T,
            np.array([f.codes(self.rows) for f in categories], np.int64).reshape(-1, self.rows).T,
        )
        sizes = tuple(len(f.seen) if len(f.seen) <= _MOST_LISTED else None for f in categories)
        return Log(
            self._problem(reward, len(numbers), sizes),
            arm.astype(np.int64),
            probability,
            reward,
            margin,
            contexts if self._features else None,
            tuple(None if arms is None else np.array(list(arms)) for arms in self._eligible_sets),
            eligible.astype(np.int64),
            self._has_zeros,
        )

    def _arm(self, name: str) -> int:
        return self._arms.setdefault(name, len(self._arms))

    def _problem(self, reward: Floats, numbers: int, categories: tuple[int | None, ...]) -> Problem:
        low, high = self._options.range or (0.0, float(reward.max() <= 1))
        low, high = min(low, float(reward.min())), max(high, float(reward.max()))
        high = high if high > low else low + 1
        prices = margins = None
        if self._prices:
            known = [self._prices.get(arm, (0.0, 0.0)) for arm in range(len(self._arms))]
            prices, costs = np.array(known).T
            margins = prices - costs
        described = [arm.get("features") or {} for arm in self._options.arms]
        described += [{}] * (len(self._arms) - len(described))
        names = sorted({name for features in described for name in features})
        features = np.array([[each.get(name, math.nan) for name in names] for each in described])
        return Problem(
            len(self._arms),
            prices,
            margins=margins,
            low=low,
            high=high,
            minimize=self._options.minimize,
            features=features if names else None,
            numbers=numbers,
            categories=categories,
            names=tuple(self._arms),
        )


class _Feature:
    """One context feature's values: a number if all of them are, and otherwise a category."""

    def __init__(self, is_category: bool) -> None:
        self._is_category = is_category
        self.seen: dict[float | str, int] = {}
        self._rows, self._codes = array("q"), array("q")

    def add(self, row: int, value: str | float) -> None:
        if (code := self.seen.get(value)) is None:
            key: float | str = str(value)
            with suppress(ValueError):
                if not self._is_category and abs(number := float(value)) <= _LARGEST:
                    key = number
            code = self.seen.setdefault(key, len(self.seen))
        self._rows.append(row)
        self._codes.append(code)

    @property
    def is_number(self) -> bool:
        texts = [value for value in self.seen if isinstance(value, str)]
        return len(texts) < len(self.seen) and all(t.lower() in MISSING_WORDS for t in texts)

    def codes(self, rows: int) -> Ints:
        codes = np.full(rows, MISSING)
        codes[np.asarray(self._rows)] = self._codes
        return codes

    def numbers(self, rows: int) -> Floats:
        values = [math.nan if isinstance(value, str) else value for value in self.seen]
        return np.array([*values, math.nan]).take(self.codes(rows))
