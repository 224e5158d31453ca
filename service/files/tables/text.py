"""Opens a user's file, gzipped or not, and streams its lines."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from service.files.tables.cells import Conventions
from service.files.tables.file_types import file_type_of

FilePath = str | os.PathLike[str]

LONGEST_LINE = 16 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_START = 512
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|\x00?(?:[\t-~]\x00){4}")
_BINARY = re.compile(rb"[\x01-\x06\x10-\x19]")


class FileError(ValueError):
    """A file that cannot be read. The message has the file, the line and the cause."""

    def __init__(self, source: FilePath, line: int | None, cause: str) -> None:
        name = "standard input" if source == "-" else os.fspath(source)
        super().__init__(f"{name}, line {line}: {cause}" if line else f"{name}: {cause}")

    def with_hint(self, hint: str) -> Self:
        self.args = (f"{self} ({hint})",)
        return self


@contextmanager
def open_text(
    source: FilePath,
    encoding: str = Conventions.encoding,
    progress: Callable[[float], None] | None = None,
    wanted: str | None = None,
) -> Iterator[Iterator[str]]:
    """The lines of a file, or of standard input for "-". `progress` is told the share read.

    `wanted` is the advice for a file that is not text. By default the advice assumes a table.
    """
    with ExitStack() as stack:
        try:
            file: Any = (
                sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
            )
        except OSError as error:
            raise FileError(source, None, error.strerror or str(error)) from None
        buffered = file if hasattr(file, "peek") else io.BufferedReader(file)
        if buffered.peek(2).startswith(_GZIP_MAGIC):
            buffered = stack.enter_context(gzip.open(buffered))
        text = io.TextIOWrapper(buffered, encoding, newline="")
        stack.callback(text.detach)
        size = os.path.getsize(source) if source != "-" and os.path.isfile(source) else 0

        def lines() -> Iterator[str]:
            count = 0
            try:
                _check_is_text(source, buffered, encoding, wanted)
                while line := text.readline(LONGEST_LINE):
                    count += 1
                    if len(line) == LONGEST_LINE:
                        raise FileError(source, count, "the line is longer than 16 MiB")
                    if "\0" in line:
                        cause = "this line has a NUL byte, which is not text; remove it"
                        raise FileError(source, count, cause)
                    if progress and size and count % 4096 == 0:
                        progress(file.tell() / size)
                    yield line
            except UnicodeError as error:
                # Text is decoded in blocks, so the fault may be some lines past `count`.
                if isinstance(error, UnicodeDecodeError):
                    count += error.object[: error.start].count(b"\n") + 1
                name = encoding.upper().removesuffix("-SIG")
                other = ' (in Excel, "CSV UTF-8"), or name its --encoding, such as cp1252'
                cause = f"this is not {name} text; save it as UTF-8{'' if wanted else other}"
                raise FileError(source, count, cause) from None
            except (OSError, EOFError, zlib.error) as error:
                cause = f"the file is damaged or cut short ({error})"
                raise FileError(source, count + 1, cause) from None

        yield lines()


def _check_is_text(
    source: FilePath, file: io.BufferedReader, encoding: str, wanted: str | None
) -> None:
    start = file.peek(_START)[:_START]
    if file_type := file_type_of(start, file.read):
        fix = (wanted or file_type.fix) if file_type.fix else "unpack it, and give the file inside"
        raise FileError(source, None, f"this is {file_type.name}; {fix}")
    if codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        return
    if _UTF_16.match(start):
        other = "" if wanted else ", or pass --encoding utf-16"
        cause = f"this is not UTF-8 text, but looks like UTF-16; save it as UTF-8{other}"
        raise FileError(source, 1, cause)
    if len(_BINARY.findall(start)) > 1:
        fix = wanted or "give CSV or JSON Lines"
        raise FileError(source, None, f"this is a binary file, not text; {fix}")
