"""The folder in which the private Redis keeps its files."""

import fcntl
import os
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import quote

from platformdirs import user_data_path
from pydantic import ValidationError

from service.files.whole_file import NO_SPACE
from service.process import StartError
from service.process.redis_program import Release
from service.process.scratch import scratch_folder
from service.settings import Settings
from service.store.connections.urls import PRIVATE

SOCKET, _LOCK = "redis.sock", "lock"
_WRITER = "server.json"  # names the release of Redis that last wrote the folder
_LONGEST_SOCKET_PATH = 100
_LOCK_SECONDS = 2.0  # the Redis of a service that was just killed holds the lock for a moment


class DataFolder:
    """Its lock, its socket, its free space, and the record of which server wrote it."""

    def __init__(self, settings: Settings) -> None:
        self.path = (settings.data_dir or user_data_path("manyarms")).expanduser().absolute()

    @contextmanager
    def locked(self) -> Iterator[IO[str]]:
        """Creates the folder if need be, and yields its lock file."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.path / _LOCK).open("a") as lock:
            self._acquire(lock)
            yield lock

    def _acquire(self, lock: IO[str]) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        raise StartError(
            f"the data folder {self.path} is in use by another manyarms; stop that one first"
        )

    def is_locked(self) -> bool:
        try:
            with (self.path / _LOCK).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def writer(self) -> Release | None:
        try:
            return Release.model_validate_json((self.path / _WRITER).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise StartError(
                f"{self.path / _WRITER} is damaged. It only names the server that wrote the "
                "folder: delete it to try the one on PATH"
            ) from None

    def record_writer(self, release: Release) -> None:
        with (self.path / f"{_WRITER}.new").open("w") as record:
            record.write(release.model_dump_json())
            record.flush()
            os.fsync(record)
        os.replace(record.name, self.path / _WRITER)

    @contextmanager
    def socket_url(self) -> Iterator[str]:
        """A socket's path has a length limit, so a long one is reached through a short link."""
        path = self.path / SOCKET
        with ExitStack() as stack:
            if len(bytes(path)) > _LONGEST_SOCKET_PATH:
                path = stack.enter_context(scratch_folder("/tmp")) / SOCKET
                path.symlink_to(self.path / SOCKET)
            yield f"unix://{quote(bytes(path))}{PRIVATE}"

    def lack_of_space(self, needed: int, try_writing: bool) -> str | None:
        """Why files cannot grow by `needed` bytes, or None. Only a write reveals a quota."""
        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        try:
            if (free := shutil.disk_usage(self.path).free) < needed:
                return f"{free:,} bytes are free"
            if limit != resource.RLIM_INFINITY:
                sizes = (file.stat().st_size for file in self.path.glob("*/*.incr.aof"))
                if max(sizes, default=0) + needed > limit:
                    return f"files are limited to {limit:,} bytes"
            if try_writing:
                with TemporaryFile(dir=self.path) as probe:
                    probe.write(bytes(needed))
        except OSError as error:
            return error.strerror if error.errno in NO_SPACE else None
        return None
