"""Reads past decisions for `import` and `evaluate`: which rows count, and what they have in common.

Whether a row counts can depend on rows further down, and a pipe can be read only once. So the
checked rows wait in a temporary file.
"""

import pickle
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import repeat
from tempfile import SpooledTemporaryFile
from typing import Any, Generic, TypeVar

from service.files.open_windows import CLOSED, MISS, PENDING, REPEAT, SUCCESS, open_rows
from service.files.tables import (
    KnownNames,
    Row,
    Table,
    TableError,
    column_key,
    parse_time,
    remembering,
    text_of,
)

T = TypeVar("T")
Details = Callable[[Row, float | None], T | str]
"""From a row and its reward, what else a command needs of it, or why to skip it."""

SHARED_FIELDS = ("arm", "reward", "position", "context", "reason", "status", "time")
LABELS = ("experiment", "reason", "status", "position")
_UNLEARNED = ("forced", "fallback")
_UNSEEN = ("void", "unconfirmed")
_STATES = {"pending": PENDING, "defaulted": CLOSED, "silent": CLOSED}
_AWAITED = "skipped: pending"
_AS_RECENT = "skipped: as recent as the pending ones"
_BATCH = 2000
_SPOOL_IN_MEMORY = 2**22


@dataclass(frozen=True)
class Rules:
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Each field's column, where it has another name. An empty one: do not read the field."""
    first_position: int = 1
    default: float | None = None
    """What a missing reward counts as."""
    needs_default: bool = False
    """Without a default, a missing reward is a fault and not a row to skip."""
    experiment: str | None = None
    """Skip the rows of others."""
    only_position: int | None = None
    include_pending: bool = False
    open_since: float | None = None
    """From this time on, even a decision that was answered may yet earn more."""
    keep_repeats: bool = False
    """Whether `unfiltered` will be asked for."""


def required_columns(fields: Collection[str], renamed: Mapping[str, str]) -> list[str]:
    others = [column for name, column in renamed.items() if column and name not in fields]
    return [*(renamed.get(name, name) for name in fields), *others]


def columns_of(table: Table, fields: Collection[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """The column of each field that the table has."""
    taken = set(map(column_key, renamed.values()))
    return {
        name: renamed.get(name, name)
        for name in fields
        if renamed.get(name, table.has(name) and column_key(name) not in taken)
    }


def is_export(table: Table) -> bool:
    """The service wrote it, so its names are spelled as they were served."""
    return table.has("least_probability")


def json_in(row: Row, column: str | None, kind: type) -> Any:
    value = row.optional_json(column) if column else None
    if value is not None and not isinstance(value, kind):
        wanted = "list" if kind is list else "object"
        raise row.error(f"{column} should be a JSON {wanted}, not {text_of(value)[:60]}")
    return value


class DecisionLog(Generic[T]):
    """Iterating gives the (position, reward, details) of each row that counts, in the file's order.

    The reward is None in a table of totals, which has no `reward` among its `columns`.
    """

    def __init__(self, table: Table, columns: Mapping[str, str], rules: Rules) -> None:
        self._table, self._columns, self._rules = table, columns, rules
        self._spool = SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115
        self._batches = 0
        self._states = bytearray()
        self._open: list[bool] | None = None
        self._ours = table.known_names([rules.experiment or ""], usual="exact")
        self._nearly_ours = KnownNames([rules.experiment or ""])
        self.notes: Counter[str] = Counter()
        """How many rows were skipped or filled in, by cause. Whole once it has been iterated."""

    def __enter__(self) -> "DecisionLog[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def read(self, details: Details[T]) -> None:
        """Checks every row."""
        columns, misses = self._columns, (None, self._rules.default or 0)
        labels = remembering([columns[name] for name in LABELS if name in columns], self._labels)
        time = columns.get("time") if "status" in columns else None
        times: list[tuple[int, str | None]] = []
        records: list[Any] = []
        for row in self._table:
            cause, state, position = labels(row)
            record = None
            if state == REPEAT:
                record = self._repeat(row, details)
            elif state is not None and not cause:
                record = self._record(row, position, state, details)
                if isinstance(record, str):
                    cause, record = record, None
                elif state == SUCCESS and record[1] in misses:
                    state = MISS
            if cause:
                self.notes[cause] += 1
                # A skipped row may still tell which windows were open.
                if state is None or state == SUCCESS:
                    continue
            assert state is not None
            self._states.append(state)
            records.append(record)
            if time:
                times.append((row.line, row.optional_text(time)))
            if len(records) == _BATCH:
                self._store(times, records)
        self._store(times, records)
        since = self._rules.open_since if time else None
        if not self._rules.include_pending and (since or PENDING in self._states):
            self._find_open(time, since)

    def __iter__(self) -> Iterator[tuple[int, float | None, T]]:
        default, has_rewards = self._rules.default, "reward" in self._columns
        for record, state, is_open in zip(
            self._records(), self._states, self._open or repeat(False), strict=False
        ):
            if record is None or state == REPEAT:
                continue
            if is_open:
                self.notes[_AS_RECENT] += 1
            elif record[1] is None and has_rewards:
                what = "still awaiting feedback" if state == PENDING else "without a reward"
                self.notes[f"{what}, counted as {default:g}"] += 1
                yield record[0], default, record[2]
            else:
                yield record

    def unfiltered(self) -> Iterator[tuple[int, float | None, T]]:
        """With sticky repeats and recent answers, and with every row in the top slot."""
        default = self._rules.default if "reward" in self._columns else None
        for record, state in zip(self._records(), self._states, strict=True):
            if record and state != PENDING:
                yield 1, default if record[1] is None else record[1], record[2]

    def nothing_left(self, cause: str) -> TableError:
        cause += "".join(f"; {count:,} {note}" for note, count in self.notes.items())
        if self.notes[_AWAITED] or self.notes[_AS_RECENT]:
            cause += (
                ".\nThese decisions may still get feedback, and what has come so far is not a fair "
                "sample. Wait until their windows have closed, or pass --include-pending to count "
                "silence as the default."
            )
        return TableError(self._table.source, None, cause)

    def _record(self, row: Row, position: int, state: int, details: Details[T]) -> Any:
        """As iterating gives it, or else why it is skipped."""
        reward, rules = None, self._rules
        if column := self._columns.get("reward"):
            reward = row.optional_number(column)
            if reward is None and rules.default is None:
                if rules.needs_default and state != CLOSED:
                    fix = "say what that counts as, like --default 0"
                    raise row.error(f"{column} has no value; {fix}")
                return "skipped: without a reward"
        found = details(row, reward)
        return found if isinstance(found, str) else (position, reward, found)

    def _repeat(self, row: Row, details: Details[T]) -> Any:
        """It does not count, so a fault in it does not matter."""
        with suppress(TableError):
            if not isinstance(record := self._record(row, 1, REPEAT, details), str):
                return record
        return None

    def _labels(self, row: Row) -> tuple[str | None, int | None, int]:
        """Why the row is skipped, if it is; its state, if it bears on the others; its position."""
        columns, rules = self._columns, self._rules
        if "experiment" in columns and self._is_of_another(row):
            return "skipped: of another experiment", None, 1
        reason, status = (
            (row.optional_text(columns[name]) or "").lower() if name in columns else ""
            for name in ("reason", "status")
        )
        if reason in _UNLEARNED or status in _UNSEEN:
            return f"skipped: {reason if reason in _UNLEARNED else status}", None, 1
        state = _STATES.get(status, SUCCESS)
        if reason == "sticky":
            return "skipped: sticky", REPEAT if rules.keep_repeats and state != PENDING else None, 1
        if state == PENDING and not rules.include_pending:
            return _AWAITED, state, 1
        position = self._position(row) if "position" in columns else 1
        if rules.only_position and position != rules.only_position:
            return f"skipped: not in position {rules.only_position}", state, position
        return None, state, position

    def _is_of_another(self, row: Row) -> bool:
        name = row.optional_text(self._columns["experiment"])
        if name is None or self._ours.find(name):
            return False
        if self._nearly_ours.find(name):
            self._table.remark(f"{name!r} is read as another experiment, unless --names is loose")
        return True

    def _position(self, row: Row) -> int:
        column, first = self._columns["position"], self._rules.first_position
        ignore = "if this column is not the slot of a slate, pass --column position="
        try:
            number = row.optional_number(column)
        except TableError as error:
            error.args = (f"{error} ({ignore})",)
            raise
        if number is None:
            return 1
        if number == 0 < first:
            fix = "if this file's count from 0, pass --first-position 0"
            raise row.error(f"{column} is 0, but slots count from 1; {fix}")
        if number < first or not number.is_integer():
            raise row.error(f"{column} {number:g} should be a whole number from {first} ({ignore})")
        return int(number) + 1 - first

    def _find_open(self, time: str | None, since: float | None) -> None:
        moments = array("d", self._moments(time) if time else range(len(self._states)))
        self._open = open_rows(moments, self._states, since)
        if not time:
            if CLOSED in self._states[self._states.find(PENDING) :]:
                self._table.remark(
                    "pending rows come before closed ones, and no column is named `time`; "
                    "unless the rows are in order of time, name one with --column time=COLUMN"
                )
        elif any(self._open):
            first = min(at for at, is_open in zip(moments, self._open, strict=True) if is_open)
            with suppress(ValueError, OverflowError):
                start = datetime.fromtimestamp(first, UTC).isoformat().replace("+00:00", "Z")
                self._table.remark(
                    f"windows were still open from {start}, so those rows are left out"
                )

    def _moments(self, column: str) -> Iterator[float]:
        last, moment = "", 0.0
        for times, _ in self._stored():
            for line, text in times:
                if text != last:
                    try:
                        last, moment = text, parse_time(text or "")
                    except ValueError:  # the column's other values may settle it
                        last = text
                        moment = self._table.cell(line, column, text).time(column)
                yield moment

    def _store(self, times: list[Any], records: list[Any]) -> None:
        pickle.dump((times, pickle.dumps(records)), self._spool)
        self._batches += 1
        times.clear()
        records.clear()

    def _stored(self) -> Iterator[tuple[list[Any], bytes]]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._batches))

    def _records(self) -> Iterator[Any]:
        for _, records in self._stored():
            yield from pickle.loads(records)
