"""Turns a table of past counts, or a log of past decisions, into rows for the import endpoint."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from service.domain import limits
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
from service.files.import_context import ContextReader
from service.files.tables.row import Row, memoized
from service.files.tables.table import TableReader

FIELDS = (*SHARED_FIELDS, "count", "reward_sum", "reward_mean", "reward_squares", "experiment")
_OUTCOMES = ("reward", "reward_sum", "reward_mean")

Json = dict[str, Any]
_Details = tuple[str, Json | None, Json, Json]
"""The arm, its totals (None in a log), the context as written, and corrections to the context."""


class ImportFile:
    """A table to import. Each row is checked against the definition, so a fault has its line."""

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
        features, renamed = definition.get("context") or {}, options.renamed
        if unknown := renamed.keys() - {*FIELDS, *features}:
            known = ", ".join([*FIELDS, *features])
            raise table.error(f"--column takes {known}; not {min(unknown)!r}")
        # A feature named `position`, say, takes that column from the field. In an export it does
        # not, because an export keeps its features in `context`.
        flat = [name for name in features if name in renamed or not is_export(table)]
        fields = [name for name in FIELDS if name not in (*LABELS, "time") or name not in flat]
        self._columns = columns_of(table, fields, renamed)
        self._arm_of = memoized([self._columns["arm"]], self._arm)
        self._outcome = self._find_outcome(renamed)
        if self._outcome != "reward":
            self._columns.pop("reward", None)
        self._contexts = features and ContextReader(
            table, features, columns_of(table, flat, renamed), self._columns.get("context")
        )
        options = replace(options, default=self._reward["default"], keep_repeats=True)
        self.log = LogReader[_Details](table, self._columns, options, self._details)
        if self._contexts:
            self._contexts.remark_on_unseen()
        self.rows_used = 0
        self.counts: Counter[str] = Counter()
        self.reward_sums: dict[str, float] = {}

    def entries(self) -> Iterator[Json]:
        """The rows to send. Iterating them fills in `rows_used`, `counts` and `reward_sums`."""
        for entry in self._grouped(self._counted()):
            arm = entry["arm"]
            self.counts[arm] += entry["count"]
            self.reward_sums[arm] = self.reward_sums.get(arm, 0.0) + entry["reward_sum"]
            yield entry

    def former_entries(self) -> Iterator[Json]:
        """What version 0.1.0 sent for the same file, which the service may have on record."""
        return self._grouped(
            (position, reward, (arm, totals, context, {}))
            for position, reward, (arm, totals, context, _) in self.log.unfiltered()
        )

    def _counted(self) -> Iterator[Record[_Details]]:
        for record in self.log:
            _, _, (_, _, context, corrected) = record
            self.rows_used += 1
            if self._contexts and not (context or corrected):
                self.log.notes["without any context feature"] += 1
            yield record

    def _grouped(self, records: Iterable[Record[_Details]]) -> Iterator[Json]:
        low, high = self._reward["min"], self._reward["max"]
        sums: dict[tuple[str, int], tuple[int, float, float]] = {}
        for position, reward, (arm, totals, context, corrected) in records:
            # The service has one estimate for all slots from this limit on.
            slot = position if position < limits.SLATE else limits.SLATE
            if totals is None:
                assert reward is not None
                if not low <= reward <= high:
                    reward = float(min(max(reward, low), high))
                if not self._contexts:
                    # Without context, three sums say all that a log does, and fit in one call.
                    count, total, squares = sums.get((arm, slot), (0, 0.0, 0.0))
                    sums[arm, slot] = count + 1, total + reward, squares + reward * reward
                    continue
                totals = {"count": 1, "reward_sum": reward}
            if self._contexts:
                totals = totals | {"context": context | corrected}
            yield _entry(arm, slot, totals)
        for (arm, slot), (count, total, squares) in sums.items():
            yield _entry(
                arm, slot, {"count": count, "reward_sum": total, "reward_squares": squares}
            )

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

    def _details(self, row: Row, reward: float | None) -> _Details | str:
        if (arm := self._arm_of(row)) is None:
            return "skipped: of an unknown arm"
        totals = None if self._outcome == "reward" else self._totals(row)
        if isinstance(totals, str):
            return totals
        rules = self._reward
        if not (reward is None or rules["min"] <= reward <= rules["max"] or rules["clip"]):
            raise row.error(f"the reward {reward:g} is outside {self._range()}")
        context, corrected = self._contexts.read(row) if self._contexts else ({}, {})
        return arm, totals, context, corrected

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


def _entry(arm: str, slot: int, totals: Json) -> Json:
    return {"arm": arm, **totals} if slot == 1 else {"arm": arm, **totals, "position": slot}
