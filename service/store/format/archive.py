"""The backup file: gzipped MessagePack records, each a kind and its content."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgpack

from service.domain.errors import ServiceError
from service.files.whole_file import NO_SPACE, whole_file
from service.store.format.records import FORMAT

Record = tuple[str, Any]
Write = Callable[[str, Any], object]

EXPERIMENT, LOG, KEPT_SINCE, EVENTS, ARMS = "experiment", "log", "kept_since", "events", "arms"
ITEMS = "items"
_MAGIC, _END = "manyarms-backup", "end"
_LARGEST_RECORD = 2**30


class BadBackup(ServiceError):
    """A backup file cannot be read or written."""


class SavedExperiment(NamedTuple):
    """The content of an `EXPERIMENT` record, and the records that follow it."""

    name: str
    secret: bytes
    snapshot: bytes
    records: Iterator[Record]


@contextmanager
def part(file: IO[bytes]) -> Iterator[Write]:
    """Records that are taken back if the block fails. Each part is a gzip member."""
    start = file.tell()
    try:
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as zipped:
            yield lambda kind, content: zipped.write(msgpack.packb((kind, content)))
    except ServiceError:
        file.seek(start)
        file.truncate()
        raise


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """The file appears only once it is whole, and only its owner can read it: it holds secrets."""
    try:
        with whole_file(path) as partial:
            partial.touch(0o600)
            with partial.open("wb") as file:
                with part(file) as write:
                    write(_MAGIC, FORMAT)
                yield file
                with part(file) as write:
                    write(_END, None)
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        hint = "; name a file on another disk" if error.errno in NO_SPACE else ""
        raise BadBackup(f"{path} cannot be written ({error.strerror}){hint}.") from None


def records(path: Path, progress: Callable[[float], None] = lambda share: None) -> Iterator[Record]:
    """Raises BadBackup, at the latest after the last record, unless the file is whole."""
    with path.open("rb") as file, gzip.open(file) as zipped:
        size, kind = os.fstat(file.fileno()).st_size, None
        try:
            unpacker = msgpack.Unpacker(zipped, max_buffer_size=_LARGEST_RECORD)
            _check_header(path, next(unpacker, None))
            for kind, content in unpacker:
                progress(file.tell() / size)
                if kind != _END:
                    yield kind, content
        except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, TypeError) as error:
            raise BadBackup(f"{path} is damaged, or is not a manyarms backup: {error}") from None
        if kind != _END:
            raise BadBackup(f"{path} is cut short.")


def by_experiment(records: Iterable[Record]) -> Iterator[SavedExperiment]:
    started = 0

    def experiments_so_far(record: Record) -> int:
        nonlocal started
        kind, _ = record
        started += kind == EXPERIMENT
        return started

    for _, group in groupby(records, experiments_so_far):
        _, (name, secret, snapshot) = next(group)
        yield SavedExperiment(name, secret, snapshot, group)  # noqa: B031


def _check_header(path: Path, header: object) -> None:
    match header:
        case [str(magic), int(version)] if magic == _MAGIC:
            if version > FORMAT:
                raise BadBackup(
                    f"{path} is in format {version}, and this version of manyarms reads up to "
                    f"{FORMAT}. Upgrade manyarms."
                )
        case _:
            raise BadBackup(f"{path} is not a manyarms backup.")
