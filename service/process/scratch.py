"""A private temporary folder that lasts as long as the service does."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

_NEEDED_BYTES = 2**20
_IN_MEMORY = "/dev/shm"


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    parent = _with_room(parent)
    with TemporaryDirectory(prefix="manyarms-", dir=parent, ignore_cleanup_errors=True) as folder:
        handle = os.open(folder, os.O_RDONLY)
        try:
            # systemd-tmpfiles deletes old temporary files, unless their folder is locked.
            fcntl.flock(handle, fcntl.LOCK_SH)
            yield Path(folder)
        finally:
            os.close(handle)


def _with_room(parent: str | None) -> str | None:
    """Falls back to memory, so that a full disk stops neither a start nor a backup."""
    with suppress(OSError):
        if shutil.disk_usage(parent or gettempdir()).free > _NEEDED_BYTES:
            return parent
    return _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else parent
