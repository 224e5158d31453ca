"""Opens a table and streams its rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from service.files.tables import cells
from service.files.tables.cells import Conventions
from service.files.tables.header import column_key, find_header, split, width
from service.files.tables.names import FoundNames, KnownNames
from service.files.tables.row import PLAIN_JSON, Places, Row, decoded
from service.files.tables.text import LONGEST_LINE, Source, TableError, open_text

_LOOK_AHEAD = 1000
"""How many rows are searched for a column's decimal mark or order of day and month."""
_NUMERIC = re.compile(r"[+-]?[\d.,]+")
_USUAL = Conventions()
_JSON_LINE = re.compile(r'\s*\{\s*".*\}\s*')
_MOST_REMARKS = 10


class Table:
    """The rows of one file, to be iterated once."""

    columns: list[str]
    """As the file spells them. For JSON Lines, the keys of the first 1,000 rows."""
    separator: str | None = None
    """None for JSON Lines."""
    decoder = PLAIN_JSON
    remarks: list[str]
    """What the user should know of how it was read."""

    def __init__(
        self, source: Source, lines: Iterator[str], required: Sequence[str], given: Conventions
    ) -> None:
        self.source, self._given, self.remarks = source, given, []
        self._marks: dict[str, str | None] = {}
        self.with_points: set[str] = set()
        """The columns whose decimal mark is known to be a point."""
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

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.columns)

    def require(self, columns: Sequence[str], line: int | None = None) -> None:
        if absent := [column for column in columns if not self.has(column)]:
            found = ", ".join(repr(name[:40]) for name in self.columns[:40])
            cause = f"no column is named {' or '.join(map(repr, absent))}; found {found}"
            raise TableError(self.source, line, cause)

    def cell(self, line: int, column: str, value: Any) -> Row:
        """A row of one value that was nested or put aside, to read it as any other."""
        return Row(self, line, Places({column_key(column): 0}), [value, None])

    def remark(self, text: str) -> None:
        if len(self.remarks) < _MOST_REMARKS and text not in self.remarks:
            self.remarks.append(text)

    def known_names(self, names: Iterable[str], usual: str | None = None) -> KnownNames:
        """`usual` stands for `Conventions.names`, where that was not given."""
        loose = (self._given.names or usual) != "exact"
        return KnownNames(names, loose, bool(self.separator), self.remark)

    def found_names(self, usual: str | None = None) -> FoundNames:
        if self._given.names:
            return FoundNames(self._given.names)
        return FoundNames(usual, self.remark)

    def decimal_mark(self, column: str, text: str) -> str | None:
        mark = self._given.decimal if self.separator else "."
        mark = mark or self._convention(self._marks, cells.decimal_mark_of, column, text)
        if mark == ".":
            self.with_points.add(column)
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
        places = Places({key: index for index, key in enumerate(keys)})
        csv.field_size_limit(LONGEST_LINE)
        reader: Any = split(lines, self.separator)
        line = above + 1
        try:
            for values in reader:
                used = len(values) if values and values[-1].strip() else width(values)
                # The header comes again where files were joined end to end.
                is_header = used == len(keys) and values[used - 1].strip() == names[-1]
                if used and not (is_header and list(map(column_key, values[:used])) == keys):
                    if not used <= len(keys) <= len(values):
                        raise TableError(self.source, line, self._misfit(len(values), len(keys)))
                    values.append(None)
                    yield Row(self, line, places, values)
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
        names: list[str] = []
        places = Places({})
        for line, text in enumerate(lines, 1):
            if text.isspace():
                continue
            try:
                record = decoded(decoder := self.decoder, text)
            except (ValueError, RecursionError) as error:
                cause = f"not valid JSON ({getattr(error, 'msg', error)}); write one object a line"
                raise TableError(self.source, line, cause) from None
            if not isinstance(record, dict):
                raise TableError(self.source, line, "each line should be a JSON object")
            if list(record) != names:
                names, by_key = list(record), {column_key(name): name for name in record}
                if len(by_key) < len(record):
                    raise TableError(self.source, line, "two keys differ only in case or spacing")
                places = Places(by_key)
            if (rows := rows + 1) <= _LOOK_AHEAD:
                self.columns.extend(record)
            record[-1] = None
            yield Row(self, line, places, record, text if decoder is PLAIN_JSON else "")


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
