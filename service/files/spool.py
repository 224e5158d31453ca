"""A sequence that may be too long to hold in memory."""

import pickle
import weakref
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Generic, TypeVar

T = TypeVar("T")

_BYTES_IN_MEMORY = 2**22


class Spool(Generic[T]):
    """Keeps items in a temporary file. Append them all, then iterate as often as needed."""

    def __init__(self, batch_size: int = 2000) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batch_size, self._batches_written = batch_size, 0
        self._batch: list[T] = []

    def append(self, item: T) -> None:
        self._batch.append(item)
        if len(self._batch) == self._batch_size:
            pickle.dump(self._batch, self._file)
            self._batch, self._batches_written = [], self._batches_written + 1

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        for _ in range(self._batches_written):
            yield from pickle.load(self._file)
        yield from self._batch
