"""Reads a log of past decisions for `import` and `evaluate`, and decides which rows count.

Whether a row counts can depend on rows further down, and a pipe can be read only once. So the
checked rows are kept in a temporary file until the whole log has been read.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress, repeat
from typing import Any, Generic, TypeVar

from service.files.open_windows import CLOSED, MISS, PENDING, REPEAT, SUCCESS, open_rows
from service.files.spool import Spool
from service.files.tables.cells import parse_time, text_of
from service.files.tables.header import column_key
from service.files.tables.names import KnownNames
from service.files.tables.row import Row, memoized
from service.files.tables.table import TableReader
from service.files.tables.text import FileError

T = TypeVar("T")
Record = tuple[int, float | None, T]
"""A row's position, reward and details. Plain tuples are several times quicker to spool."""

SHARED_FIELDS = ("arm", "reward", "position", "context", "reason", "status", "time")
LABELS = ("experiment", "reason", "status", "position")
"""The fields that decide whether a row is skipped."""
_SKIPPED_REASONS = ("forced", "fallback")
_SKIPPED_STATUSES = ("void", "unconfirmed")
_KIND_OF_STATUS = {"pending": PENDING, "defaulted": CLOSED, "silent": CLOSED}
_PENDING_NOTE = "skipped: pending"
_RECENT_NOTE = "skipped: as recent as the pending ones"


@dataclass(frozen=True)
class LogOptions:
    """How to read a log, and which of its rows to use."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    """The column of each field that has another name. An empty name leaves the field unread."""
    first_position: int = 1
    default: float | None = None
    """What a missing reward counts as."""
    needs_default: bool = False
    """With no default, refuse a missing reward instead of skipping its row."""
    experiment: str | None = None
    """Skip the rows of any other experiment."""
    only_position: int | None = None
    include_pending: bool = False
    open_since: float | None = None
    """From this time on, even an answered decision may still get more feedback."""
    keep_repeats: bool = False
    """Keep sticky repeats for `LogReader.unfiltered`."""


def required_columns(fields: Collection[str], renamed: Mapping[str, str]) -> list[str]:
    others = [column for name, column in renamed.items() if column and name not in fields]
    return [*(renamed.get(name, name) for name in fields), *others]


def columns_of(
    table: TableReader, fields: Collection[str], renamed: Mapping[str, str]
) -> dict[str, str]:
    """The column of each field that the table has."""
    taken = set(map(column_key, renamed.values()))
    return {
        name: renamed.get(name, name)
        for name in fields
        if renamed.get(name, table.has(name) and column_key(name) not in taken)
    }


def is_export(table: TableReader) -> bool:
    """Whether the service wrote the table. If so, its names are spelled as they were served."""
    return table.has("least_probability")


def json_in(row: Row, column: str | None, kind: type) -> Any:
    value = row.optional_json(column) if column else None
    if value is not None and not isinstance(value, kind):
        wanted = "list" if kind is list else "object"
        raise row.error(f"{column} should be a JSON {wanted}, not {text_of(value)[:60]}")
    return value


class LogReader(Generic[T]):
    """Checks every row of a log. Iterating then gives the rows that count, in the file's order.

    `parse` takes a row and its reward. It returns the details that the caller needs, or a string
    that says why the row is skipped. The reward is None if `columns` has no `reward`.
    """

    def __init__(
        self,
        table: TableReader,
        columns: Mapping[str, str],
        options: LogOptions,
        parse: Callable[[Row, float | None], T | str],
    ) -> None:
        self._table, self._columns, self._options, self._parse = table, columns, options, parse
        self._experiment = table.known_names([options.experiment or ""], "exact")
        self._similar_experiment = KnownNames([options.experiment or ""])
        self._time_column = columns.get("time") if "status" in columns else None
        # These three have an item for each row that counts or that shows which windows were open.
        self._kinds = bytearray()
        self._records = Spool[Record[T] | None]()
        self._times = Spool[tuple[int, str | None]]()
        self.notes: Counter[str] = Counter()
        """How many rows were skipped or filled in, by cause. Iterating completes it."""
        self._read()
        self._open = self._find_open()

    def __iter__(self) -> Iterator[Record[T]]:
        default, has_rewards = self._options.default, "reward" in self._columns
        for record, kind, is_open in zip(self._records, self._kinds, self._open, strict=False):
            if record is None or kind == REPEAT:
                continue
            position, reward, details = record
            if is_open:
                self.notes[_RECENT_NOTE] += 1
            elif reward is None and has_rewards:
                what = "still awaiting feedback" if kind == PENDING else "without a reward"
                self.notes[f"{what}, counted as {default:g}"] += 1
                yield position, default, details
            else:
                yield record

    def unfiltered(self) -> Iterator[Record[T]]:
        """Also gives sticky repeats and recent answers, and puts every row in the top slot."""
        default = self._options.default if "reward" in self._columns else None
        for record, kind in zip(self._records, self._kinds, strict=True):
            if record and kind != PENDING:
                _, reward, details = record
                yield 1, default if reward is None else reward, details

    def nothing_left(self, cause: str) -> FileError:
        """The error for a log in which no row counts. It lists what was skipped."""
        cause += "".join(f"; {count:,} {note}" for note, count in self.notes.items())
        if self.notes[_PENDING_NOTE] or self.notes[_RECENT_NOTE]:
            cause += (
                ".\nThese decisions may still get feedback, and what has come so far is not a fair "
                "sample. Wait until their windows have closed, or pass --include-pending to count "
                "silence as the default."
            )
        return self._table.error(cause)

    def _read(self) -> None:
        columns, misses = self._columns, (None, self._options.default or 0)
        classify = memoized([columns[name] for name in LABELS if name in columns], self._classify)
        for row in self._table:
            skipped, kind, position = classify(row)
            record = None
            if kind == REPEAT:
                with suppress(FileError):  # it does not count, so its faults do not matter
                    record, _ = self._record(row, position, kind)
            elif not skipped:
                record, skipped = self._record(row, position, kind)
            if skipped:
                self.notes[skipped] += 1
            if kind == SUCCESS and record:
                _, reward, _ = record
                kind = MISS if reward in misses else SUCCESS
            # A skipped row is kept if it can show which windows were open.
            if kind is not None and (record or kind != SUCCESS):
                self._kinds.append(kind)
                self._records.append(record)
                if self._time_column:
                    self._times.append((row.line, row.optional_text(self._time_column)))

    def _record(
        self, row: Row, position: int, kind: int | None
    ) -> tuple[Record[T] | None, str | None]:
        """The row's record, or else why it is skipped."""
        reward = None
        if column := self._columns.get("reward"):
            reward = row.optional_number(column)
            if reward is None and self._options.default is None:
                if self._options.needs_default and kind != CLOSED:
                    fix = "say what that counts as, like --default 0"
                    raise row.error(f"{column} has no value; {fix}")
                return None, "skipped: without a reward"
        details = self._parse(row, reward)
        return (None, details) if isinstance(details, str) else ((position, reward, details), None)

    def _classify(self, row: Row) -> tuple[str | None, int | None, int]:
        """Why the row is skipped, if it is; its kind, if other rows depend on it; its position."""
        columns, options = self._columns, self._options
        if "experiment" in columns and self._is_of_another(row):
            return "skipped: of another experiment", None, 1
        reason, status = (
            (row.optional_text(columns[name]) or "").lower() if name in columns else ""
            for name in ("reason", "status")
        )
        if reason in _SKIPPED_REASONS or status in _SKIPPED_STATUSES:
            return f"skipped: {reason if reason in _SKIPPED_REASONS else status}", None, 1
        kind = _KIND_OF_STATUS.get(status, SUCCESS)
        if reason == "sticky":
            is_kept = options.keep_repeats and kind != PENDING
            return "skipped: sticky", REPEAT if is_kept else None, 1
        if kind == PENDING and not options.include_pending:
            return _PENDING_NOTE, kind, 1
        position = self._position(row) if "position" in columns else 1
        if options.only_position and position != options.only_position:
            return f"skipped: not in position {options.only_position}", kind, position
        return None, kind, position

    def _is_of_another(self, row: Row) -> bool:
        name = row.optional_text(self._columns["experiment"])
        if name is None or self._experiment.find(name):
            return False
        if self._similar_experiment.find(name):
            self._table.remark(f"{name!r} is read as another experiment, unless --names is loose")
        return True

    def _position(self, row: Row) -> int:
        column, first = self._columns["position"], self._options.first_position
        ignore = "if this column is not the slot of a slate, pass --column position="
        try:
            number = row.optional_number(column)
        except FileError as error:
            raise error.with_hint(ignore) from None
        if number is None:
            return 1
        if number == 0 < first:
            fix = "if this file's count from 0, pass --first-position 0"
            raise row.error(f"{column} is 0, but slots count from 1; {fix}")
        if number < first or not number.is_integer():
            raise row.error(f"{column} {number:g} should be a whole number from {first} ({ignore})")
        return int(number) + 1 - first

    def _find_open(self) -> Iterable[bool]:
        """For each kept row, whether to leave it out because windows were still open."""
        column, kinds = self._time_column, self._kinds
        since = self._options.open_since if column else None
        if self._options.include_pending or not (since or PENDING in kinds):
            return repeat(False)
        times = array("d", self._parsed_times(column) if column else range(len(kinds)))
        found = open_rows(times, kinds, since)
        if not column and CLOSED in kinds[kinds.find(PENDING) :]:
            self._table.remark(
                "pending rows come before closed ones, and no column is named `time`; "
                "unless the rows are in order of time, name one with --column time=COLUMN"
            )
        elif column and any(found):
            with suppress(ValueError, OverflowError):
                first = datetime.fromtimestamp(min(compress(times, found)), UTC)
                start = first.isoformat().replace("+00:00", "Z")
                self._table.remark(
                    f"windows were still open from {start}, so those rows are left out"
                )
        return found

    def _parsed_times(self, column: str) -> Iterator[float]:
        previous: str | None = ""
        time = 0.0
        for line, text in self._times:
            if text != previous:
                previous = text
                try:
                    time = parse_time(text or "")
                except ValueError:  # the column's other values may settle how to read it
                    time = self._table.cell(line, column, text).time(column)
            yield time
