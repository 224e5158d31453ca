"""The one reader of users' tables: CSV, TSV or JSON Lines, gzipped or not, from a file or stdin.

    with open_table(path, required=["arm", "reward"]) as table:
        for row in table:
            arm, reward = row.text("arm"), row.number("reward")

Rows stream. Whatever cannot be read with certainty is a `FileError` with the line and the cause.
"""

from service.files.tables.cells import (
    MISSING,
    AmbiguousError,
    Conventions,
    parse_time,
    text_of,
)
from service.files.tables.header import column_key
from service.files.tables.names import FoundNames, KnownNames, tidy
from service.files.tables.row import Row, memoized
from service.files.tables.table import TableReader, open_table
from service.files.tables.text import FileError, open_text

__all__ = [
    "MISSING",
    "AmbiguousError",
    "Conventions",
    "FileError",
    "FoundNames",
    "KnownNames",
    "Row",
    "TableReader",
    "column_key",
    "memoized",
    "open_table",
    "open_text",
    "parse_time",
    "text_of",
    "tidy",
]
