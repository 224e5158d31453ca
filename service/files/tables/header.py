"""Finds the header and the separator of a delimited file, below any title lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from statistics import median_low
from unicodedata import normalize

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 30
_ROWS_COMPARED = 20


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Reward Sum`, `reward-sum` and `rewardSum` all name the column `reward_sum`."""
    return re.sub(r"[\s_\u200b\ufeff-]+", "", normalize("NFC", name)).casefold()


@dataclass(frozen=True)
class Header:
    """The line of column names in a delimited file."""

    lines_above: int
    separator: str
    names: list[str]


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def width(cells: Sequence[str]) -> int:
    """The number of cells, less the empty ones that spreadsheets add on the right."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def find_header(lines: Sequence[str], required: Sequence[str]) -> Header:
    """The first line with the required columns, else the first that is as wide as the rows."""
    wanted = {column_key(name) for name in required}
    named: list[Header] = []
    shaped: list[Header] = []
    for above in range(min(len(lines), _MOST_TITLE_LINES)):
        for separator in _SEPARATORS:
            if not lines[above].strip(f'\r\n "{_SEPARATORS}'):
                break
            names, *rows = _first_rows(lines[above:], separator) or [[]]
            header = Header(above, separator, [name.strip() for name in names[: width(names)]])
            if wanted and wanted <= {column_key(name) for name in names}:
                named.append(header)
            if _fits_rows(names, rows):
                shaped.append(header)
        if named or (shaped and not wanted):
            return max(named or shaped, key=lambda header: len(header.names))
    if shaped:
        return shaped[0]
    above = next(index for index, line in enumerate(lines) if line.strip())
    widest = max(_SEPARATORS, key=lines[above].count)
    names = next(csv.reader([lines[above]], delimiter=widest))
    return Header(above, widest, [name.strip() for name in names[: width(names)]])


def _first_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):  # the wrong separator, or a fault that reading will report
        for cells in split(lines, separator):
            if width(cells):
                rows.append(cells)
            if len(rows) > _ROWS_COMPARED:
                break
    return rows


def _fits_rows(names: list[str], rows: list[list[str]]) -> bool:
    if not rows or sum(bool(name.strip()) for name in names) < 2:
        return False
    return median_low(map(width, rows)) <= width(names) <= median_low(map(len, rows))
