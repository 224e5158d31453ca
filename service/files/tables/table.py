"""Opens a table and streams its rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from service.domain.times import date_orders
from service.files.tables import cells
from service.files.tables.cells import Conventions
from service.files.tables.header import column_key, find_header, split, width
from service.files.tables.names import FoundNames, KnownNames
from service.files.tables.row import PLAIN_JSON, ColumnIndex, Row, decoded
from service.files.tables.text import LONGEST_LINE, FileError, FilePath, open_text

_LOOK_AHEAD = 1000
"""How many rows are searched for a column's decimal mark or order of day and month."""
_NUMERIC = re.compile(r"[+-]?[\d.,]+")
_NO_OPTIONS = Conventions()
_JSON_LINE = re.compile(r'\s*\{\s*".*\}\s*')
_MOST_REMARKS = 10

_Readings = Callable[[str], Iterable[str]]
"""Gives the conventions under which a text makes sense."""


class TableReader:
    """The rows of one file, to be iterated once."""

    columns: list[str]
    """As the file spells them. For JSON Lines, the keys of the first 1,000 rows."""
    separator: str | None = None
    """None for JSON Lines."""
    decoder = PLAIN_JSON
    remarks: list[str]
    """Notes for the user on how the file was read."""

    def __init__(
        self,
        source: FilePath,
        lines: Iterator[str],
        required: Sequence[str],
        conventions: Conventions,
    ) -> None:
        self.source, self._conventions, self.remarks = source, conventions, []
        self._settled: dict[tuple[str, _Readings], str | None] = {}
        self.point_columns: set[str] = set()
        """The columns whose decimal mark is known to be a point."""
        head = list(islice(lines, _LOOK_AHEAD))
        first = next((line.strip() for line in head if line.strip()), None)
        if first is None:
            raise self.error("the file is empty")
        if re.match(r"\[\s*(\{|\]|$)|\{$", first):
            cause = "this is one JSON document; write one object a line, as `jq -c '.[]'` does"
            raise self.error(cause)
        self.columns = []
        if first.startswith("{") or any(map(_JSON_LINE.fullmatch, head[1:3])):
            self._rows = self._json_rows(chain(head, lines))
        else:
            header = find_header(head, required)
            self.separator = header.separator
            self.columns = [name for name in header.names if name]
            self._check_header(header.lines_above + 1, required)
            below = chain(head[header.lines_above :], lines)
            self._rows = self._delimited_rows(below, header.lines_above, header.names)
        self._head = list(islice(self._rows, _LOOK_AHEAD))
        self.columns = list(dict.fromkeys(self.columns))
        self.require(required)

    def __iter__(self) -> Iterator[Row]:
        return chain(self._head, self._rows)

    def error(self, cause: str, line: int | None = None) -> FileError:
        return FileError(self.source, line, cause)

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.columns)

    def require(self, columns: Sequence[str], line: int | None = None) -> None:
        if absent := [column for column in columns if not self.has(column)]:
            found = ", ".join(repr(name[:40]) for name in self.columns[:40])
            cause = f"no column is named {' or '.join(map(repr, absent))}; found {found}"
            raise self.error(cause, line)

    def cell(self, line: int, column: str, value: Any) -> Row:
        """A row of one cell, for reading a nested or stored value by the rules of its column."""
        return Row(self, line, ColumnIndex({column_key(column): 0}), [value, None])

    def remark(self, text: str) -> None:
        if len(self.remarks) < _MOST_REMARKS and text not in self.remarks:
            self.remarks.append(text)

    def known_names(self, names: Iterable[str], default_rule: str | None = None) -> KnownNames:
        """`default_rule` applies if the user did not give `Conventions.names`."""
        loose = (self._conventions.names or default_rule) != "exact"
        return KnownNames(names, loose, bool(self.separator), self.remark)

    def found_names(self, default_rule: str | None = None) -> FoundNames:
        if self._conventions.names:
            return FoundNames(self._conventions.names)
        return FoundNames(default_rule, self.remark)

    def decimal_mark(self, column: str, text: str) -> str | None:
        mark = self._conventions.decimal if self.separator else "."
        mark = mark or self._settle(column, text, cells.number_readings)
        if mark == ".":
            self.point_columns.add(column)
        # Semicolons suggest decimal commas, so in such a file 1.234 may be a whole number.
        return mark or ("." if self.separator != ";" and "," not in text else None)

    def whole_number_mark(self, column: str, text: str) -> str | None:
        mark = self.decimal_mark(column, text)
        return mark or self._settle(column, text, cells.whole_number_marks)

    def date_order(self, column: str, text: str) -> str | None:
        return self._conventions.dates or self._settle(column, text, date_orders)

    def _settle(self, column: str, text: str, readings: _Readings) -> str | None:
        """The convention of the column's first value that has only one reading.

        We search the first rows, and then each later `text` until one settles it.
        """
        if (key := (column, readings)) not in self._settled:
            texts = (str(row.raw(column)).strip() for row in self._head)
            self._settled[key] = _first_certain(texts, readings)
        if self._settled[key] is None and not text.isdigit():
            self._settled[key] = _first_certain([text], readings)
        return self._settled[key]

    def _check_header(self, line: int, required: Sequence[str]) -> None:
        self.require(required, line)
        seen = set()
        for name in self.columns:
            if column_key(name) in seen and not _NUMERIC.fullmatch(name):
                raise self.error(f"two columns are named {name!r}; rename one", line)
            seen.add(column_key(name))
        counted = self.columns == [str(index) for index in range(len(self.columns))]
        numeric = all(map(_NUMERIC.fullmatch, self.columns)) and not (required or counted)
        if numeric or len(seen) < len(self.columns):
            raise self.error("this looks like data; add a line of column names", line)

    def _delimited_rows(self, lines: Iterator[str], above: int, names: list[str]) -> Iterator[Row]:
        assert self.separator
        keys = [column_key(name) for name in names]
        index_of = ColumnIndex({key: index for index, key in enumerate(keys)})
        csv.field_size_limit(LONGEST_LINE)
        reader: Any = split(lines, self.separator)
        line = above + 1
        try:
            for values in reader:
                used = len(values) if values and values[-1].strip() else width(values)
                # Files that were joined end to end repeat the header.
                is_header = used == len(keys) and values[used - 1].strip() == names[-1]
                if used and not (is_header and list(map(column_key, values[:used])) == keys):
                    if not used <= len(keys) <= len(values):
                        raise self.error(self._wrong_width(len(values), len(keys)), line)
                    values.append(None)
                    yield Row(self, line, index_of, values)
                line = above + reader.line_num + 1
        except csv.Error as error:
            cause = f'a quote is unclosed or misplaced ({error}); inside quotes, write it as ""'
            raise self.error(cause, line) from None

    def _wrong_width(self, found: int, expected: int) -> str:
        quote = f"put quotes around values that hold {self.separator!r}"
        fix = quote if found > expected else "complete the row or remove it"
        columns = "column" if expected == 1 else "columns"
        return f"the header has {expected} {columns} but this row has {found}; {fix}"

    def _json_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        rows = 0
        names: list[str] = []
        index_of = ColumnIndex({})
        for line, text in enumerate(lines, 1):
            if text.isspace():
                continue
            try:
                record = decoded(decoder := self.decoder, text)
            except (ValueError, RecursionError) as error:
                cause = f"not valid JSON ({getattr(error, 'msg', error)}); write one object a line"
                raise self.error(cause, line) from None
            if not isinstance(record, dict):
                raise self.error("each line should be a JSON object", line)
            if list(record) != names:
                names, by_key = list(record), {column_key(name): name for name in record}
                if len(by_key) < len(record):
                    raise self.error("two keys differ only in case or spacing", line)
                index_of = ColumnIndex(by_key)
            if (rows := rows + 1) <= _LOOK_AHEAD:
                self.columns.extend(record)
            record[-1] = None
            yield Row(self, line, index_of, record, text if decoder is PLAIN_JSON else "")


def _first_certain(texts: Iterable[str], readings: _Readings) -> str | None:
    return next((found[0] for text in texts if len(found := list(readings(text))) == 1), None)


@contextmanager
def open_table(
    source: FilePath,
    required: Sequence[str] = (),
    conventions: Conventions = _NO_OPTIONS,
    progress: Callable[[float], None] | None = None,
) -> Iterator[TableReader]:
    """Name the `required` columns where you can: they tell the header from a title for certain."""
    with open_text(source, conventions.encoding, progress) as lines:
        yield TableReader(source, lines, required, conventions)
