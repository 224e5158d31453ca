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
class Kind:
    name: str
    fix: str | None
    """How to get a table out of it. None for an archive, which may hold a file of any use."""
    signature: bytes


# Each signature has a byte that is not text, or is too long for a column to be named so.
_KINDS = (
    Kind("an Excel workbook (xlsx)", _SAVE, _MEMBER + rb"xl/"),
    Kind("a Word document", _PLAIN, _MEMBER + rb"word/"),
    Kind("an Apple Numbers or Pages document", _EXPORT, _MEMBER + rb"Index(?:/\w+\.iwa|\.zip)"),
    Kind("an OpenDocument spreadsheet (ods)", _SAVE, _ZIP + rb".*opendocument\.spreadsheet"),
    Kind("an OpenDocument file", _PLAIN, _ZIP + rb".*vnd\.oasis\.opendocument"),
    Kind("a zip archive", None, _ZIP),
    Kind("an Excel workbook (xls) or another Office file", _SAVE, rb"\xd0\xcf\x11\xe0"),
    Kind("a Parquet file", _EXPORT, rb"PAR1[\x00-\x08\x15]|PARE[^ -~]"),
    Kind("an Arrow or Feather file", _EXPORT, rb"ARROW1\x00|FEA1\x00"),
    Kind("an Avro file", _EXPORT, rb"Obj\x01"),
    Kind("an SQLite database", _EXPORT, rb"SQLite format 3\x00"),
    Kind("a Python pickle", _EXPORT, rb"\x80[\x04\x05]\x95"),
    Kind("a PDF document", f"from the program that made it, {_EXPORT}", rb"%PDF-\d"),
    Kind("a rich text (RTF) document", _PLAIN, rb"\{\\rtf\d"),
    Kind(
        "an HTML or XML document",
        _PLAIN,
        rb"(?i:(?:\xef\xbb\xbf)?\s*<(?:\?xml\s|!doctype html|html[\s>]|table[\s>]))",
    ),
    Kind("an image", _PLAIN, rb"\x89PNG|\xff\xd8\xff"),
    Kind("a manyarms backup", "load it with `manyarms restore`", rb"\x92\xafmanyarms-backup"),
    Kind("a gzip archive", None, rb"\x1f\x8b"),
    Kind("a bzip2 archive", None, rb"BZh\d1AY&SY"),
    Kind("an xz archive", None, rb"\xfd7zXZ\x00"),
    Kind("a Zstandard archive", None, rb"\x28\xb5\x2f\xfd"),
    Kind("a 7z archive", None, rb"7z\xbc\xaf"),
    Kind("a RAR archive", None, rb"Rar!\x1a"),
    Kind("a tar archive", None, rb".{257}ustar(?:\x00|  \x00)"),
)


def kind_of(start: bytes, read: Callable[[int], bytes]) -> Kind | None:
    """`read` gives the file from its beginning. It is called only for a zip archive."""
    if re.match(_ZIP, start):
        start = read(_SEARCHED)
    return next((kind for kind in _KINDS if re.match(kind.signature, start, re.DOTALL)), None)
