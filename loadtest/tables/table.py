"""Opens a table and streams its rows."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from loadtest.tables import cells
from loadtest.tables.cells import Conventions, WrittenNumber
from loadtest.tables.layout import column_key, find_layout, split, width
from loadtest.tables.text import LONGEST_LINE, Source, TableError, open_text

T = TypeVar("T")

_LOOK_AHEAD = 1000
"""How many rows are searched for a column's decimal mark or order of day and month."""
_GUARDED_FORMULA = re.compile(r"'+[=+\-@\t\r]")
_NUMERIC = re.compile(r"[+-]?[\d.,]+")
_USUAL = Conventions()
_JSON = json.JSONDecoder(parse_float=WrittenNumber)


class Row:
    """Columns are matched whatever their case and spacing. An absent one reads as empty."""

    __slots__ = ("_cells", "_table", "line")

    def __init__(self, table: "Table", line: int, cells: dict[str, Any]) -> None:
        self._table, self.line, self._cells = table, line, cells

    def error(self, cause: str) -> TableError:
        """For the caller's own checks: `raise row.error("the probability is above 1")`."""
        return TableError(self._table.source, self.line, cause)

    def raw(self, column: str) -> Any:
        """Text from a delimited file, any JSON value from JSON Lines; None if absent."""
        return self._cells.get(column_key(column))

    def optional_text(self, column: str) -> str | None:
        value = self.raw(column)
        if not isinstance(value, str):
            if isinstance(value, list | dict):
                raise self.error(f"{column} should be a single value, not a list or an object")
            if value is None:
                return None
            return json.dumps(value) if isinstance(value, bool) else str(value)
        if self._table.separator:
            value = value.strip()
            # Exports put a quote before what a spreadsheet would run as a formula.
            value = value[1:] if _GUARDED_FORMULA.match(value) else value
        return value or None

    def optional_number(self, column: str) -> float | None:
        """A finite number. True and false are 1 and 0."""
        return self._parse(column, cells.parse_number, self._table.decimal_mark)

    def optional_time(self, column: str) -> float | None:
        """Seconds since 1970."""
        return self._parse(column, cells.parse_time, self._table.date_order)

    def optional_json(self, column: str) -> Any:
        """A list or an object: nested in JSON Lines, written as JSON in a delimited file."""
        value = self.raw(column)
        if not isinstance(value, str):
            return value
        try:
            return _JSON.decode(value) if value.strip() else None
        except (ValueError, RecursionError):
            raise self.error(f"{column} {value[:60]!r} is not valid JSON") from None

    def text(self, column: str) -> str:
        return self._present(column, self.optional_text(column))

    def number(self, column: str) -> float:
        return self._present(column, self.optional_number(column))

    def time(self, column: str) -> float:
        return self._present(column, self.optional_time(column))

    def integer(self, column: str) -> int:
        marks = self._table.whole_number_mark
        number = self._present(column, self._parse(column, cells.parse_number, marks))
        if not number.is_integer():
            raise self.error(f"{column} {self.text(column)!r} should be a whole number")
        return int(number)

    def _present(self, column: str, value: T | None) -> T:
        if value is None:
            raise self.error(f"{column} has no value")
        return value

    def _parse(
        self,
        column: str,
        parse: Callable[[str, str | None], float],
        convention: Callable[[str, str], str | None],
    ) -> float | None:
        text = self.optional_text(column)
        if text is None or text.lower() in cells.MISSING:
            return None
        try:
            return parse(text, convention(column, text))
        except ValueError as error:
            raise self.error(f"{column} {text[:60]!r} {error}") from None


class Table:
    """The rows of one file, to be iterated once."""

    columns: list[str]
    """As the file spells them. For JSON Lines, the keys of the first 1,000 rows."""
    separator: str | None = None
    """None for JSON Lines."""

    def __init__(
        self, source: Source, lines: Iterator[str], required: Sequence[str], given: Conventions
    ) -> None:
        self.source, self._given = source, given
        self._marks: dict[str, str | None] = {}
        self._whole_marks: dict[str, str | None] = {}
        self._orders: dict[str, str | None] = {}
        head = list(islice(lines, _LOOK_AHEAD))
        first = next((line.strip() for line in head if line.strip()), None)
        if first is None:
            raise TableError(source, None, "the file is empty")
        if re.match(r"\[\s*(\{|\]|$)|\{$", first):
            cause = "this is one JSON document; write one object a line, as `jq -c '.[]'` does"
            raise TableError(source, None, cause)
        self.columns = []
        if first.startswith("{"):
            self._rows = self._json_rows(chain(head, lines))
        else:
            layout = find_layout(head, required)
            self.separator = layout.separator
            self.columns = [name for name in layout.names if name]
            self._check_header(layout.lines_above + 1, required)
            below = chain(head[layout.lines_above :], lines)
            self._rows = self._delimited_rows(below, layout.lines_above, layout.names)
        self._head = list(islice(self._rows, _LOOK_AHEAD))
        self.columns = list(dict.fromkeys(self.columns))
        self.require(required)

    def __iter__(self) -> Iterator[Row]:
        return chain(self._head, self._rows)

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.columns)

    def require(self, columns: Sequence[str], line: int | None = None) -> None:
        if absent := [column for column in columns if not self.has(column)]:
            found = ", ".join(repr(name[:40]) for name in self.columns[:40])
            cause = f"no column is named {' or '.join(map(repr, absent))}; found {found}"
            raise TableError(self.source, line, cause)

    def decimal_mark(self, column: str, text: str) -> str | None:
        if self._given.decimal or not self.separator:
            return self._given.decimal if self.separator else "."
        mark = self._convention(self._marks, cells.decimal_mark_of, column, text)
        # Only those who write decimal commas separate with semicolons, and they may group by dots.
        return mark or ("." if self.separator != ";" and "," not in text else None)

    def whole_number_mark(self, column: str, text: str) -> str | None:
        return self.decimal_mark(column, text) or self._convention(
            self._whole_marks, cells.whole_number_mark_of, column, text
        )

    def date_order(self, column: str, text: str) -> str | None:
        return self._given.dates or self._convention(
            self._orders, cells.date_order_of, column, text
        )

    def _convention(
        self,
        known: dict[str, str | None],
        find: Callable[[Iterator[str]], str | None],
        column: str,
        text: str,
    ) -> str | None:
        if column not in known:
            known[column] = find(str(row.raw(column)).strip() for row in self._head)
        if known[column] is None and not text.isdigit():
            known[column] = find(iter([text]))
        return known[column]

    def _check_header(self, line: int, required: Sequence[str]) -> None:
        self.require(required, line)
        seen = set()
        for name in self.columns:
            if column_key(name) in seen and not _NUMERIC.fullmatch(name):
                raise TableError(self.source, line, f"two columns are named {name!r}; rename one")
            seen.add(column_key(name))
        counted = self.columns == [str(index) for index in range(len(self.columns))]
        numeric = all(map(_NUMERIC.fullmatch, self.columns)) and not (required or counted)
        if numeric or len(seen) < len(self.columns):
            raise TableError(self.source, line, "this looks like data; add a line of column names")

    def _delimited_rows(self, lines: Iterator[str], above: int, names: list[str]) -> Iterator[Row]:
        assert self.separator
        keys = [column_key(name) for name in names]
        csv.field_size_limit(LONGEST_LINE)
        reader: Any = split(lines, self.separator)
        line = above + 1
        try:
            for values in reader:
                used = width(values)
                # The header comes again where files were joined end to end.
                is_header = used == len(keys) and values[used - 1].strip() == names[-1]
                if used and not (is_header and list(map(column_key, values[:used])) == keys):
                    if not used <= len(keys) <= len(values):
                        raise TableError(self.source, line, self._misfit(len(values), len(keys)))
                    yield Row(self, line, dict(zip(keys, values, strict=False)))
                line = above + reader.line_num + 1
        except csv.Error as error:
            cause = f'a quote is unclosed or misplaced ({error}); inside quotes, write it as ""'
            raise TableError(self.source, line, cause) from None

    def _misfit(self, found: int, expected: int) -> str:
        quote = f"put quotes around values that hold {self.separator!r}"
        fix = quote if found > expected else "complete the row or remove it"
        columns = "column" if expected == 1 else "columns"
        return f"the header has {expected} {columns} but this row has {found}; {fix}"

    def _json_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        rows = 0
        for line, text in enumerate(lines, 1):
            if not text.strip():
                continue
            try:
                record = _JSON.decode(text)
            except (ValueError, RecursionError) as error:
                cause = f"not valid JSON ({getattr(error, 'msg', error)}); write one object a line"
                raise TableError(self.source, line, cause) from None
            if not isinstance(record, dict):
                raise TableError(self.source, line, "each line should be a JSON object")
            values = {column_key(name): value for name, value in record.items()}
            if len(values) < len(record):
                raise TableError(self.source, line, "two keys differ only in case or spacing")
            if (rows := rows + 1) <= _LOOK_AHEAD:
                self.columns.extend(record)
            yield Row(self, line, values)


@contextmanager
def open_table(
    source: Source,
    required: Sequence[str] = (),
    conventions: Conventions = _USUAL,
    progress: Callable[[float], None] | None = None,
) -> Iterator[Table]:
    """Name the `required` columns where you can: they tell the header from a title for certain."""
    with open_text(source, conventions.encoding, progress) as lines:
        yield Table(source, lines, required, conventions)
