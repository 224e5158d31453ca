"""Turns a table of past counts, or a log of past decisions, into rows for the import endpoint."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

from loadtest.tables import Row, Table, TableError
from service.cli.output import plural

FIELDS = (
    "arm",
    "reward",
    "count",
    "reward_sum",
    "reward_mean",
    "reward_squares",
    "context",
    "experiment",
    "reason",
    "status",
)
_OUTCOMES = ("reward", "reward_sum", "reward_mean")
_UNLEARNED = ("forced", "fallback")
_UNSETTLED = ("pending", "unconfirmed", "void")
_ROUNDING = 1e-9


def _respelled(text: str, known: Collection[str]) -> str:
    """macOS saves an accent apart from its letter, which looks the same but compares unequal."""
    return text if text in known else normalize("NFC", text)


class History:
    """Checks each row against the definition, so that a fault is reported with its line."""

    def __init__(
        self,
        table: Table,
        experiment: str,
        definition: Mapping[str, Any],
        renamed: Mapping[str, str],
        skip_unknown: bool,
    ) -> None:
        self._table, self._experiment, self._skip_unknown = table, experiment, skip_unknown
        self._reward, self._renamed = definition["reward"], renamed
        self._arms = {arm["name"] for arm in definition["arms"]}
        self._features: dict[str, Any] = definition.get("context") or {}
        if strangers := renamed.keys() - {*FIELDS, *self._features}:
            known = ", ".join([*FIELDS, *self._features])
            raise TableError(table.source, None, f"--column takes {known}; not {min(strangers)!r}")
        self._columns = {
            field: renamed.get(field, field)
            for field in (*FIELDS, *self._features)
            if field in renamed or (table.has(field) and field not in renamed.values())
        }
        self._outcome = self._find_outcome()
        self.rows = 0
        self.counts: Counter[str] = Counter()
        self.reward_sums: dict[str, float] = {}
        self.notes: Counter[str] = Counter()
        """How many rows were skipped or filled in, by cause."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        squares: dict[str, float] = {}
        is_plain_log = self._outcome == "reward" and not self._features
        for row in self._table:
            if (entry := self._entry(row)) is None:
                continue
            arm, total = entry["arm"], entry["reward_sum"]
            self.rows += 1
            self.counts[arm] += entry["count"]
            self.reward_sums[arm] = self.reward_sums.get(arm, 0.0) + total
            if is_plain_log:
                squares[arm] = squares.get(arm, 0.0) + total * total
            else:
                yield entry
        # Without context, three sums an arm say all that a log does, and fit in one call.
        for arm, square in squares.items():
            count, total = self.counts[arm], self.reward_sums[arm]
            yield {"arm": arm, "count": count, "reward_sum": total, "reward_squares": square}

    def _find_outcome(self) -> str:
        found = [field for field in _OUTCOMES if field in self._renamed]
        found = found or [field for field in _OUTCOMES if field in self._columns]
        if not found:
            cause = (
                "no column holds rewards. A log has `reward`; totals have `count` and `reward_sum`."
                " Name yours like --column count=impressions --column reward_sum=clicks."
                f" Found {', '.join(map(repr, self._table.columns[:40]))}"
            )
        elif found[0] == "reward" and "count" in self._columns:
            reward = self._columns["reward"]
            cause = (
                f"beside a count, {reward!r} could be a sum or a mean; pass "
                f"--column reward_sum={reward} or --column reward_mean={reward}"
            )
        elif found[0] != "reward" and "count" not in self._columns:
            cause = f"{found[0]} needs a `count` column; name yours like --column count=impressions"
        else:
            return found[0]
        raise TableError(self._table.source, None, cause)

    def _entry(self, row: Row) -> dict[str, Any] | None:
        if self._label(row, "experiment") not in (None, self._experiment):
            return self._skip("skipped: of another experiment")
        if self._label(row, "reason") in _UNLEARNED:
            return self._skip("skipped: forced or fallback")
        if self._label(row, "status") in _UNSETTLED:
            return self._skip("skipped: pending, unconfirmed or void")
        arm = _respelled(row.text(self._columns["arm"]), self._arms)
        if arm not in self._arms:
            if self._skip_unknown:
                return self._skip("skipped: of an unknown arm")
            near = "".join(f" (is it {name!r}?)" for name in get_close_matches(arm, self._arms, 1))
            raise row.error(f"the experiment has no arm {arm!r}{near}; add it, or --skip-unknown")
        entry = self._single(row) if self._outcome == "reward" else self._totals(row)
        if entry and self._features:
            entry["context"] = self._context(row)
            if not entry["context"]:
                self.notes["without any context feature"] += 1
        return entry and {"arm": arm, **entry}

    def _single(self, row: Row) -> dict[str, Any] | None:
        low, high = self._reward["min"], self._reward["max"]
        reward = row.optional_number(self._columns["reward"])
        if reward is None:
            if self._reward["default"] is None:
                return self._skip("skipped: without a reward")
            reward = self._reward["default"]
            self.notes[f"without a reward, counted as {reward:g}"] += 1
        if not (low <= reward <= high or self._reward["clip"]):
            raise row.error(f"the reward {reward:g} is outside {self._range()}")
        return {"count": 1, "reward_sum": float(min(max(reward, low), high))}

    def _totals(self, row: Row) -> dict[str, Any] | None:
        count = row.integer(self._columns["count"])
        if count < 0:
            raise row.error(f"the count {count} is negative")
        if count == 0 and not row.optional_number(self._columns[self._outcome]):
            return self._skip("skipped: with a count of 0")
        total = row.number(self._columns[self._outcome])
        total *= count if self._outcome == "reward_mean" else 1
        slack = _ROUNDING * abs(total)
        low, high = count * self._reward["min"], count * self._reward["max"]
        if not (count and low - slack <= total <= high + slack):
            raise row.error(
                f"{plural(count, 'reward')} in {self._range()} cannot add up to {total:g}"
            )
        entry = {"count": count, "reward_sum": float(min(max(total, low), high))}
        if "reward_squares" in self._columns:
            squares = row.optional_number(self._columns["reward_squares"])
            if squares is not None:
                if squares < total * total / count * (1 - 1e-6):
                    raise row.error(f"reward_squares {squares:g} is too small for that sum")
                entry["reward_squares"] = squares
        return entry

    def _context(self, row: Row) -> dict[str, Any]:
        nested = row.optional_json(self._columns["context"]) if "context" in self._columns else None
        if not isinstance(nested, dict | None):
            raise row.error(f"the context should be a JSON object, not {json.dumps(nested)[:60]}")
        context = {name: value for name, value in (nested or {}).items() if name in self._features}
        for name, kind in self._features.items():
            if name in self._columns:
                read = row.optional_number if kind == "number" else row.optional_text
                value = read(self._columns[name])
                is_listed = isinstance(kind, list) and value is not None
                if is_listed and (value := _respelled(str(value), kind)) not in kind:
                    raise row.error(f"{name} {value!r} is not one of {', '.join(kind[:20])}")
                context |= {} if value is None else {name: value}
        return context

    def _label(self, row: Row, field: str) -> str | None:
        is_ours = field in self._columns and field not in self._features
        return row.optional_text(self._columns[field]) if is_ours else None

    def _skip(self, note: str) -> dict[str, Any] | None:
        self.notes[note] += 1
        return None

    def _range(self) -> str:
        return f"the experiment's range of {self._reward['min']:g} to {self._reward['max']:g}"
