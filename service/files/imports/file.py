"""What every table to import has: rewards or totals, context, and rows that are skipped."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

from service.domain.reward_sums import possible_sum
from service.files.decision_log import (
    LABELS,
    SHARED_FIELDS,
    LogOptions,
    LogReader,
    Record,
    columns_of,
    is_export,
)
from service.files.imports.features import FeatureReader
from service.files.tables.row import Row, memoized
from service.files.tables.table import TableReader

_OUTCOMES = ("reward", "reward_sum", "reward_mean")

Json = dict[str, Any]
Served = TypeVar("Served")
Details = tuple[Served, Json | None, Json, Json]
"""What was served, its totals (None in a log), the context as written, and corrections to that."""


class ImportFile(ABC, Generic[Served]):
    """A table to import. Each row is checked against the definition, so a fault has its line."""

    fields: ClassVar[Sequence[str]] = (
        *SHARED_FIELDS,
        *("count", "reward_sum", "reward_mean", "reward_squares", "experiment"),
    )

    def __init__(
        self,
        table: TableReader,
        definition: Mapping[str, Any],
        options: LogOptions,
        skip_unknown: bool,
    ) -> None:
        self._table, self._skip_unknown, self._reward = table, skip_unknown, definition["reward"]
        self._arms = table.known_names(
            (arm["name"] for arm in definition["arms"]), "exact" if is_export(table) else None
        )
        renamed = self._renamed = options.renamed
        features = [*(definition.get("context") or ()), *definition.get("items", ())]
        if unknown := renamed.keys() - {*self.fields, *features}:
            known = ", ".join([*self.fields, *features])
            raise table.error(f"--column takes {known}; not {min(unknown)!r}")
        # A feature named `position`, say, takes that column from the field. In an export it does
        # not, because an export keeps its features in `context`.
        self._flat = [name for name in features if name in renamed or not is_export(table)]
        taken = {*LABELS, "time"}.intersection(self._flat)
        self._columns = columns_of(table, [f for f in self.fields if f not in taken], renamed)
        self._prepare(definition)
        self._arm_of = memoized([self._columns.get("arm", "arm")], self._arm)
        self._outcome = self._find_outcome(renamed)
        if self._outcome != "reward":
            self._columns.pop("reward", None)
        self._contexts = self._feature_reader(definition.get("context"), "context")
        options = replace(options, default=self._reward["default"], keep_repeats=True)
        self.log = LogReader[Details[Served]](table, self._columns, options, self._details)
        if self._contexts:
            self._contexts.remark_on_unseen()
        self.rows_used = self.observations = 0

    @abstractmethod
    def entries(self) -> Iterator[Json]:
        """The rows to send. Iterating them fills in `rows_used`, `observations` and `summary`."""

    @abstractmethod
    def summary(self) -> Json:
        """The totals to show the user."""

    @abstractmethod
    def _prepare(self, definition: Mapping[str, Any]) -> None:
        """Called once the columns are known, and before any row is read."""

    @abstractmethod
    def _served(self, row: Row) -> Served | None:
        """What the row's decisions served. None skips it, for an arm that is unknown."""

    def _feature_reader(self, features: Json | None, nested: str) -> FeatureReader | None:
        if not features:
            return None
        flat = [name for name in features if name in self._flat]
        columns = columns_of(self._table, flat, self._renamed)
        return FeatureReader(self._table, features, columns, self._columns.get(nested))

    def _counted(self) -> Iterator[Record[Details[Served]]]:
        for record in self.log:
            _, _, (_, _, context, corrected) = record
            self.rows_used += 1
            if self._contexts and not (context or corrected):
                self.log.notes["without any context feature"] += 1
            yield record

    def _clipped(self, reward: float | None) -> float:
        assert reward is not None
        low, high = self._reward["min"], self._reward["max"]
        return reward if low <= reward <= high else float(min(max(reward, low), high))

    def _find_outcome(self, renamed: Mapping[str, str]) -> str:
        """The field that holds the rewards. One that `--column` names comes first."""
        named = [field for field in _OUTCOMES if renamed.get(field)]
        outcome = next((field for field in (*named, *_OUTCOMES) if field in self._columns), None)
        if outcome is None:
            cause = (
                "no column holds rewards. A log has `reward`; totals have `count` and `reward_sum`."
                " Name yours like --column count=impressions --column reward_sum=clicks."
                f" Found {', '.join(map(repr, self._table.columns[:40]))}"
            )
        elif outcome == "reward" and "count" in self._columns:
            reward = self._columns["reward"]
            cause = (
                f"beside a count, {reward!r} could be a sum or a mean; pass "
                f"--column reward_sum={reward} or --column reward_mean={reward}"
            )
        elif outcome != "reward" and "count" not in self._columns:
            cause = f"{outcome} needs a `count` column; name yours like --column count=impressions"
        else:
            return outcome
        raise self._table.error(cause)

    def _details(self, row: Row, reward: float | None) -> Details[Served] | str:
        if (served := self._served(row)) is None:
            return "skipped: of an unknown arm"
        totals = None if self._outcome == "reward" else self._totals(row)
        if isinstance(totals, str):
            return totals
        rules = self._reward
        if not (reward is None or rules["min"] <= reward <= rules["max"] or rules["clip"]):
            raise row.error(f"the reward {reward:g} is outside {self._range()}")
        context, corrected = self._contexts.read(row) if self._contexts else ({}, {})
        return served, totals, context, corrected

    def _arm(self, row: Row) -> str | None:
        text = row.text(self._columns["arm"])
        arm = row.name("the arm", text, self._arms.find)
        if arm is None and not self._skip_unknown:
            near = self._arms.suggestion(text)
            raise row.error(f"the experiment has no arm {text!r}{near}; add it, or --skip-unknown")
        return arm

    def _totals(self, row: Row) -> Json | str:
        count = row.integer(self._columns["count"])
        if count < 0:
            raise row.error(f"the count {count} is negative")
        if count == 0 and not row.optional_number(self._columns[self._outcome]):
            return "skipped: with a count of 0"
        total = row.number(self._columns[self._outcome])
        total *= count if self._outcome == "reward_mean" else 1
        reward_sum = possible_sum(total, count, self._reward["min"], self._reward["max"])
        if not count or reward_sum is None:
            rewards = "1 reward" if count == 1 else f"{count:,} rewards"
            raise row.error(f"{rewards} in {self._range()} cannot add up to {total:g}")
        entry = {"count": count, "reward_sum": reward_sum}
        column = self._columns.get("reward_squares")
        if column and (squares := row.optional_number(column)) is not None:
            if squares < total * total / count * (1 - 1e-6):
                raise row.error(f"reward_squares {squares:g} is too small for that sum")
            entry["reward_squares"] = squares
        return entry

    def _range(self) -> str:
        return f"the experiment's range of {self._reward['min']:g} to {self._reward['max']:g}"
