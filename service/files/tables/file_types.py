"""Tells from a file's first bytes what it is, when it is not plain text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

_SEARCHED = 2**20
"""Bytes of a zip archive that are searched for the names of its members."""
_ZIP = rb"PK(?:\x03\x04|\x05\x06|\x07\x08)"
_MEMBER = rb"PK(?:.*PK)?\x03\x04.{26}"
_SAVE = 'save it as CSV (in Excel, "CSV UTF-8")'
_EXPORT = "export the table as CSV or JSON Lines"
_PLAIN = "save the data as plain text, in CSV or JSON Lines"


@dataclass(frozen=True)
class FileType:
    """A type of file, known by a regular expression for its first bytes."""

    name: str
    fix: str | None
    """How to get a table out of it. None for an archive, which may hold a file of any use."""
    signature: bytes


# Each signature has a byte that is not text, or is too long to be a column's name by chance.
_FILE_TYPES = (
    FileType("an Excel workbook (xlsx)", _SAVE, _MEMBER + rb"xl/"),
    FileType("a Word document", _PLAIN, _MEMBER + rb"word/"),
    FileType("an Apple Numbers or Pages document", _EXPORT, _MEMBER + rb"Index(?:/\w+\.iwa|\.zip)"),
    FileType("an OpenDocument spreadsheet (ods)", _SAVE, _ZIP + rb".*opendocument\.spreadsheet"),
    FileType("an OpenDocument file", _PLAIN, _ZIP + rb".*vnd\.oasis\.opendocument"),
    FileType("a zip archive", None, _ZIP),
    FileType("an Excel workbook (xls) or another Office file", _SAVE, rb"\xd0\xcf\x11\xe0"),
    FileType("a Parquet file", _EXPORT, rb"PAR1[\x00-\x08\x15]|PARE[^ -~]"),
    FileType("an Arrow or Feather file", _EXPORT, rb"ARROW1\x00|FEA1\x00"),
    FileType("an Avro file", _EXPORT, rb"Obj\x01"),
    FileType("an SQLite database", _EXPORT, rb"SQLite format 3\x00"),
    FileType("a Python pickle", _EXPORT, rb"\x80[\x04\x05]\x95"),
    FileType("a PDF document", f"from the program that made it, {_EXPORT}", rb"%PDF-\d"),
    FileType("a rich text (RTF) document", _PLAIN, rb"\{\\rtf\d"),
    FileType(
        "an HTML or XML document",
        _PLAIN,
        rb"(?i:(?:\xef\xbb\xbf)?\s*<(?:\?xml\s|!doctype html|html[\s>]|table[\s>]))",
    ),
    FileType("an image", _PLAIN, rb"\x89PNG|\xff\xd8\xff"),
    FileType("a manyarms backup", "load it with `manyarms restore`", rb"\x92\xafmanyarms-backup"),
    FileType("a gzip archive", None, rb"\x1f\x8b"),
    FileType("a bzip2 archive", None, rb"BZh\d1AY&SY"),
    FileType("an xz archive", None, rb"\xfd7zXZ\x00"),
    FileType("a Zstandard archive", None, rb"\x28\xb5\x2f\xfd"),
    FileType("a 7z archive", None, rb"7z\xbc\xaf"),
    FileType("a RAR archive", None, rb"Rar!\x1a"),
    FileType("a tar archive", None, rb".{257}ustar(?:\x00|  \x00)"),
)


def file_type_of(start: bytes, read: Callable[[int], bytes]) -> FileType | None:
    """`read` gives the file from its beginning. It is called only for a zip archive."""
    if re.match(_ZIP, start):
        start = read(_SEARCHED)
    return next((each for each in _FILE_TYPES if re.match(each.signature, start, re.DOTALL)), None)
