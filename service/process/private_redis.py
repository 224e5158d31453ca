"""The durable Redis that the service runs in its data folder when it is given no other."""

import fcntl
import logging
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from platformdirs import user_data_path
from pydantic import ValidationError
from redis import Redis, RedisError

from service.files.whole_file import NO_SPACE
from service.process import StartError
from service.process.disk import lack_of_space
from service.process.memory import memory_limit
from service.process.redis_program import Release, find_redis_program
from service.process.scratch import scratch_folder
from service.settings import Settings
from service.store.connections.urls import PRIVATE

log = logging.getLogger(__name__)

_SOCKET, _LOCK, _LOG, _WRITER = "redis.sock", "lock", "redis.log", "server.json"
_LONGEST_SOCKET_PATH = 100
_LOCK_SECONDS = 2.0
"""The Redis of a service that was just killed holds the lock for a moment."""
_RESTART_SECONDS = 1.0
_STOP_SECONDS = 10
_JOIN_SECONDS = 60

_SPARE, _SPARE_BYTES = "spare", 2**16
"""A file that is given up for a start on a full disk, since Redis 8 must write its manifest."""
_RESERVE_BYTES = 2**20
"""With less free on the disk, writes are refused, until there is twice as much."""
_WRITING = {"appendfsync": "always", "min-replicas-to-write": "0"}
_READ_ONLY = {"min-replicas-to-write": "1", "appendfsync": "everysec"}
"""Under `always`, Redis exits when a write fails, and reads end with it. So on a full disk it is
told to refuse writes, and not to insist on its own, which record that keys have expired.
Each is in the order that never lets a write through unsynced."""

_TETHER = 'trap "" XFSZ; exec 3<&0; (read _ <&3; kill -9 0) & exec "$@"'
"""Runs a program, and kills its process group once standard input closes, as it does however we
die. That loses nothing, since Redis syncs each write to disk before it replies."""


class PrivateRedis:
    def __init__(self, folder: Path, lock: IO[str], url: str, memory: int) -> None:
        self.url = url
        self._folder, self._lock, self._memory = folder, lock, memory
        self._program, self._release = find_redis_program(_writer_of(folder))
        self._read_only = False
        self._start()

    def wait_until_loaded(self) -> None:
        """Has no deadline, since a large folder takes long to load."""
        while not _answers(self.url):
            if self._process.poll() is not None:
                last_lines = (self._folder / _LOG).read_text(errors="replace").splitlines()[-5:]
                why = " on a full disk; free space on it" if self._read_only else ""
                heading = f"the private Redis in {self._folder} did not start{why}:"
                raise StartError("\n".join([heading, *last_lines]))
            time.sleep(0.01)
        if not self._read_only:
            self._record_writer()
        self._keep_spare()

    def tend(self) -> None:
        """To be called every moment: restarts it if it has ended, and follows the disk's space."""
        if self._process.poll() is None:
            return self._follow_space()
        if time.monotonic() < self._started + _RESTART_SECONDS:
            return
        log.error(
            "the private Redis ended; restarting it",
            extra={"status": self._process.returncode, "log": self._folder / _LOG},
        )
        self.stop()
        self._start()

    def stop(self) -> None:
        with self._process:  # leaving closes its input, which kills whatever is left
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)

    def _record_writer(self) -> None:
        with (self._folder / f"{_WRITER}.new").open("w") as record:
            record.write(self._release.model_dump_json())
            record.flush()
            os.fsync(record)
        os.replace(record.name, self._folder / _WRITER)

    def _keep_spare(self) -> None:
        with suppress(OSError):
            (self._folder / _SPARE).write_bytes(os.urandom(_SPARE_BYTES))

    def _lack_of_space(self, try_writing: bool) -> str | None:
        needed = _RESERVE_BYTES * (2 if self._read_only else 1)
        return lack_of_space(self._folder, needed, try_writing)

    def _follow_space(self) -> None:
        if bool(lack := self._lack_of_space(try_writing=self._read_only)) == self._read_only:
            return
        # One that is loading or has just ended is told on a later call.
        with suppress(RedisError, OSError), _client(self.url) as client:
            if not lack:
                self._record_writer()
                self._keep_spare()
            for name, value in (_READ_ONLY if lack else _WRITING).items():
                client.config_set(name, value)
            self._note(lack)

    def _note(self, lack: str | None) -> None:
        if lack and not self._read_only:
            log.error(
                "the disk of the data folder is full; the private Redis is read-only until space "
                "is freed on it",
                extra={"data_dir": self._folder, "cause": lack},
            )
        elif self._read_only and not lack:
            log.info("the disk has space again; the private Redis takes writes")
        self._read_only = bool(lack)

    def _start(self) -> None:
        self._note(self._lack_of_space(try_writing=True))
        if self._read_only:
            (self._folder / _SPARE).unlink(missing_ok=True)
        options = {
            "port": "0",
            "unixsocket": _SOCKET,
            "unixsocketperm": "600",
            "appendonly": "yes",
            **(_READ_ONLY if self._read_only else _WRITING),
            "save": "",
            "maxmemory": str(self._memory),
            "maxmemory-policy": "noeviction",
        }
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        self._started = time.monotonic()
        with (self._folder / _LOG).open("ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", str(self._program), *arguments],
                cwd=self._folder,
                env={**os.environ, "LC_ALL": "C"},  # Redis exits if the locale is not installed
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[self._lock.fileno()],  # the folder stays locked while Redis lives
                start_new_session=True,  # out of reach of Ctrl-C, so that workers drain first
            )


def data_folder(settings: Settings) -> Path:
    return (settings.data_dir or user_data_path("manyarms")).expanduser().absolute()


@contextmanager
def private_redis(settings: Settings) -> Iterator[PrivateRedis]:
    """Locks the data folder and runs a Redis on it."""
    folder = data_folder(settings)
    # Half leaves room for the workers, and for the fork that rewrites the append-only file.
    memory = int(settings.redis_memory or memory_limit() // 2)
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((folder / _LOCK).open("a"))
            _acquire(lock, folder)
            redis = PrivateRedis(folder, lock, stack.enter_context(_socket_url(folder)), memory)
            stack.callback(redis.stop)
            redis.wait_until_loaded()
        except OSError as error:
            # Another folder would start empty, as if all that was learned had been lost.
            fix = (
                "free space on its disk" if error.errno in NO_SPACE else "check its path and rights"
            )
            raise StartError(
                f"cannot use {folder} as the data folder ({error.strerror}); {fix}"
            ) from None
        log.info("private Redis started", extra={"data_dir": folder, "maxmemory": memory})
        yield redis


@contextmanager
def reachable_redis(settings: Settings) -> Iterator[str]:
    """The URL of the settings' Redis. A private one that is not running runs for the block."""
    if settings.redis_url:
        yield settings.redis_url
        return
    with _socket_url(folder := data_folder(settings)) as url:
        # A service that holds the folder may be restarting its Redis, as after its disk filled.
        deadline = time.monotonic() + _JOIN_SECONDS
        while not (answers := _answers(url)) and _is_locked(folder) and time.monotonic() < deadline:
            time.sleep(0.1)
        if answers:
            yield url
            return
    with private_redis(settings) as redis:
        yield redis.url


def _acquire(lock: IO[str], folder: Path) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise StartError(f"the data folder {folder} is in use by another manyarms; stop that one first")


def _is_locked(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _writer_of(folder: Path) -> Release | None:
    try:
        return Release.model_validate_json((folder / _WRITER).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise StartError(
            f"{folder / _WRITER} is damaged. It only names the server that wrote the folder: "
            "delete it to try the one on PATH"
        ) from None


@contextmanager
def _socket_url(folder: Path) -> Iterator[str]:
    """A socket's path has a length limit, so a deep folder's is reached through a short link."""
    path = folder / _SOCKET
    with ExitStack() as stack:
        if len(bytes(path)) > _LONGEST_SOCKET_PATH:
            path = stack.enter_context(scratch_folder("/tmp")) / _SOCKET
            path.symlink_to(folder / _SOCKET)
        yield f"unix://{quote(bytes(path))}{PRIVATE}"


def _client(url: str) -> Redis:
    return Redis.from_url(url, socket_timeout=5)


def _answers(url: str) -> bool:
    """PING would not do, as Redis refuses it while it cannot write to its disk."""
    with suppress(RedisError), _client(url) as client:
        client.exists("manyarms")
        return True
    return False
