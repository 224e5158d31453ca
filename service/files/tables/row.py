"""One row of a table, and the ways to read its cells."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from service.files.tables import cells
from service.files.tables.cells import AmbiguousError, WrittenNumber
from service.files.tables.header import column_key
from service.files.tables.text import FileError

if TYPE_CHECKING:
    from service.files.tables.table import TableReader

T = TypeVar("T")

_GUARDED_FORMULA = re.compile(r"'+[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]+)?").fullmatch
"""Matches the usual spelling of a number, which can skip the slower `parse_number`."""
PLAIN_JSON = json.JSONDecoder()
_SPELLED_JSON = json.JSONDecoder(parse_float=WrittenNumber)
"""Slower, so it is used only once a number has turned out to be a name."""
_MOST_REMEMBERED = 10_000
_EXACT = (str, int, type(None))


class ColumnIndex(dict[str, int | str]):
    """Each column's index or JSON key in a row. An absent column is at -1, which holds None."""

    def __init__(self, by_key: Mapping[str, int | str]) -> None:
        self._by_key = by_key

    def __missing__(self, column: str) -> int | str:
        return self.setdefault(column, self._by_key.get(column_key(column), -1))


class Row:
    """One row. Columns match whatever their case and spacing, and an absent one is empty."""

    __slots__ = ("_cells", "_index_of", "_json", "_table", "line")

    def __init__(
        self, table: "TableReader", line: int, index_of: ColumnIndex, cells: Any, json: str = ""
    ) -> None:
        """`json` is the text of the line, kept in case the spelling of its numbers is needed."""
        self._table, self.line, self._index_of = table, line, index_of
        self._cells, self._json = cells, json

    def error(self, cause: str) -> FileError:
        """For the caller's own checks: `raise row.error("the probability is above 1")`."""
        return self._table.error(cause, self.line)

    def raw(self, column: str) -> Any:
        """Text from a delimited file, any JSON value from JSON Lines; None if absent."""
        return self._cells[self._index_of[column]]

    def optional_text(self, column: str) -> str | None:
        value = self._cells[self._index_of[column]]
        if not isinstance(value, str):
            if value is None:
                return None
            if isinstance(value, list | dict):
                raise self.error(f"{column} should be a single value, not a list or an object")
            return cells.text_of(self._spelled(column) if type(value) is float else value)
        if self._table.separator:
            value = value.strip()
            # Exports put a quote before what a spreadsheet would run as a formula.
            if "'" in value and _GUARDED_FORMULA.match(value):
                value = value[1:]
        return value or None

    def optional_number(self, column: str) -> float | None:
        """A finite number. True and false are 1 and 0."""
        value = self._cells[self._index_of[column]]
        if value is None or value == "":
            return None
        if type(value) is str:
            if _PLAIN_NUMBER(value) and ("." not in value or column in self._table.point_columns):
                return float(value)
        elif (isinstance(value, float) and math.isfinite(value)) or value in (0, 1):
            return float(value)
        return self._parse(column, cells.parse_number, self._table.decimal_mark)

    def optional_json(self, column: str, spelled: bool = False) -> Any:
        """A list or an object: nested in JSON Lines, written as JSON in a delimited file.

        With `spelled`, its numbers are `WrittenNumber`s.
        """
        value = self._cells[self._index_of[column]]
        if not isinstance(value, str):
            return self._spelled(column) if spelled else value
        try:
            return decoded(_SPELLED_JSON if spelled else PLAIN_JSON, value) if value else None
        except (ValueError, RecursionError):
            if value.strip().lower() in cells.MISSING_WORDS:
                return None
            raise self.error(f"{column} {value[:60]!r} is not valid JSON") from None

    def name(self, what: str, text: str, find: Callable[[str], T]) -> T:
        """Calls the `find` of a `KnownNames` or a `FoundNames`, and adds the line to its error."""
        try:
            return find(text)
        except AmbiguousError as error:
            raise self.error(f"{what} {text[:60]!r} {error}") from None

    def text(self, column: str) -> str:
        return self._present(column, self.optional_text(column))

    def number(self, column: str) -> float:
        return self._present(column, self.optional_number(column))

    def time(self, column: str) -> float:
        """Seconds since 1970."""
        return self._present(column, self._parse(column, cells.parse_time, self._table.date_order))

    def integer(self, column: str) -> int:
        marks = self._table.whole_number_mark
        number = self._present(column, self._parse(column, cells.parse_number, marks))
        if not number.is_integer():
            raise self.error(f"{column} {self.text(column)!r} should be a whole number")
        return int(number)

    def _spelled(self, column: str) -> Any:
        if self._json:
            self._table.decoder = _SPELLED_JSON
            self._cells |= _SPELLED_JSON.decode(self._json)
            self._json = ""
        return self.raw(column)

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
        if text is None or text.lower() in cells.MISSING_WORDS:
            return None
        try:
            return parse(text, convention(column, text))
        except ValueError as error:
            raise self.error(f"{column} {text[:60]!r} {error}") from None


def decoded(decoder: json.JSONDecoder, text: str) -> Any:
    """A quicker `decoder.decode`, which skips its two searches for white space."""
    value, end = decoder.raw_decode(text := text.strip())
    return value if end == len(text) else decoder.decode(text)


def memoized(columns: Sequence[str], read: Callable[[Row], T]) -> Callable[[Row], T]:
    """Caches `read` by the values in `columns`. It must not look at any other column."""
    known: dict[tuple[Any, ...], T] = {}
    index_of, get = None, itemgetter(-1, -1)

    def remembered(row: Row) -> T:
        nonlocal index_of, get
        if row._index_of is not index_of:
            index_of = row._index_of
            get = itemgetter(-1, -1, *(index_of[column] for column in columns))
        try:
            return known[values := get(row._cells)]
        except (KeyError, TypeError):
            found = read(row)
        # Floats are not cached: 1.10 equals 1.1, but they are different names.
        if len(known) < _MOST_REMEMBERED and all(type(v) in _EXACT for v in values):
            known[values] = found
        return found

    return remembered
