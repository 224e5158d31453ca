"""The durable Redis that the service runs in its data folder when it is given no other."""

import logging
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from redis import Redis, RedisError

from service.files.whole_file import NO_SPACE
from service.process import StartError
from service.process.data_folder import SOCKET, DataFolder
from service.process.memory import memory_limit
from service.process.redis_program import find_redis_program
from service.settings import Settings

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0
_STOP_SECONDS = 10
_JOIN_SECONDS = 60
_SPARE_BYTES = 2**16  # a file to delete on a full disk, since Redis 8 writes a manifest to start
_RESERVE_BYTES = 2**20  # with less free, writes are refused until twice as much is free
_WRITING = {"appendfsync": "always", "min-replicas-to-write": "0"}
_READ_ONLY = {"min-replicas-to-write": "1", "appendfsync": "everysec"}
"""Under `always`, Redis exits when a write fails, even its own record that a key has expired. To
keep serving reads on a full disk, it is made to refuse writes (by requiring a replica) and to use
`everysec`. Both sets of options are in the order that never lets an unsynced write through."""

_END_WITH_PARENT = 'trap "" XFSZ; exec 3<&0; (read _ <&3; kill -9 0) & exec "$@"'
"""Runs a program, and kills its process group once standard input closes, which happens however
this process ends. That loses nothing, since Redis syncs each write before it replies."""


class PrivateRedis:
    """A Redis process that is restarted when it ends, and read-only while its disk is full."""

    def __init__(self, folder: DataFolder, lock: IO[str], url: str, memory: int) -> None:
        self.url = url
        self._folder, self._lock, self._memory = folder, lock, memory
        self._log, self._spare = folder.path / "redis.log", folder.path / "spare"
        self._program, self._release = find_redis_program(folder.writer())
        self._read_only = False
        self._start()

    def wait_until_loaded(self) -> None:
        """Has no deadline, since a large folder takes long to load."""
        while not _answers(self.url):
            if self._process.poll() is not None:
                last_lines = self._log.read_text(errors="replace").splitlines()[-5:]
                why = " on a full disk; free space on it" if self._read_only else ""
                heading = f"the private Redis in {self._folder.path} did not start{why}:"
                raise StartError("\n".join([heading, *last_lines]))
            time.sleep(0.01)
        if not self._read_only:
            self._folder.record_writer(self._release)
        self._write_spare()

    def supervise(self) -> None:
        """To be called once a tick: checks the disk's space, or restarts Redis if it has ended."""
        if self._process.poll() is None:
            self._check_space()
        elif time.monotonic() >= self._started + _RESTART_SECONDS:
            fields = {"status": self._process.returncode, "log": self._log}
            log.error("the private Redis ended; restarting it", extra=fields)
            self.stop()
            self._start()

    def stop(self) -> None:
        with self._process:  # leaving closes its input, which kills whatever is left
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)

    def _write_spare(self) -> None:
        with suppress(OSError):
            self._spare.write_bytes(os.urandom(_SPARE_BYTES))

    def _lack_of_space(self, try_writing: bool) -> str | None:
        needed = _RESERVE_BYTES * (2 if self._read_only else 1)
        return self._folder.lack_of_space(needed, try_writing)

    def _check_space(self) -> None:
        if bool(lack := self._lack_of_space(try_writing=self._read_only)) == self._read_only:
            return
        # If Redis is loading or has just ended, this fails and the next tick tries again.
        with suppress(RedisError, OSError), _client(self.url) as client:
            if not lack:
                self._folder.record_writer(self._release)
                self._write_spare()
            for name, value in (_READ_ONLY if lack else _WRITING).items():
                client.config_set(name, value)
            self._set_read_only(lack)

    def _set_read_only(self, lack: str | None) -> None:
        if lack and not self._read_only:
            log.error(
                "the disk of the data folder is full; the private Redis is read-only until space "
                "is freed on it",
                extra={"data_dir": self._folder.path, "cause": lack},
            )
        elif self._read_only and not lack:
            log.info("the disk has space again; the private Redis takes writes")
        self._read_only = bool(lack)

    def _start(self) -> None:
        self._set_read_only(self._lack_of_space(try_writing=True))
        if self._read_only:
            self._spare.unlink(missing_ok=True)
        options = {
            "port": "0",
            "unixsocket": SOCKET,
            "unixsocketperm": "600",
            "appendonly": "yes",
            **(_READ_ONLY if self._read_only else _WRITING),
            "save": "",
            "maxmemory": str(self._memory),
            "maxmemory-policy": "noeviction",
        }
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        self._started = time.monotonic()
        with self._log.open("ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _END_WITH_PARENT, "sh", str(self._program), *arguments],
                cwd=self._folder.path,
                env={**os.environ, "LC_ALL": "C"},  # Redis exits if the locale is not installed
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[self._lock.fileno()],  # the folder stays locked while Redis lives
                start_new_session=True,  # out of reach of Ctrl-C, so that workers drain first
            )


@contextmanager
def private_redis(settings: Settings) -> Iterator[PrivateRedis]:
    """Locks the data folder and runs a Redis on it."""
    folder = DataFolder(settings)
    # Half leaves room for the workers, and for the fork that rewrites the append-only file.
    memory = int(settings.redis_memory or memory_limit() // 2)
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(folder.locked())
            redis = PrivateRedis(folder, lock, stack.enter_context(folder.socket_url()), memory)
            stack.callback(redis.stop)
            redis.wait_until_loaded()
        except OSError as error:
            # Do not suggest another folder: it would start empty, without what was learned.
            is_full = error.errno in NO_SPACE
            fix = "free space on its disk" if is_full else "check its path and rights"
            cause = f"cannot use {folder.path} as the data folder ({error.strerror})"
            raise StartError(f"{cause}; {fix}") from None
        log.info("private Redis started", extra={"data_dir": folder.path, "maxmemory": memory})
        yield redis


@contextmanager
def reachable_redis(settings: Settings) -> Iterator[str]:
    """Yields the URL of Redis. A private Redis that is not running is started for the block."""
    if settings.redis_url:
        yield settings.redis_url
        return
    folder = DataFolder(settings)
    with folder.socket_url() as url:
        # A service that holds the folder may be restarting its Redis, as after its disk filled.
        deadline = time.monotonic() + _JOIN_SECONDS
        while not (answers := _answers(url)) and folder.is_locked() and time.monotonic() < deadline:
            time.sleep(0.1)
        if answers:
            yield url
            return
    with private_redis(settings) as redis:
        yield redis.url


def _client(url: str) -> Redis:
    return Redis.from_url(url, socket_timeout=5)


def _answers(url: str) -> bool:
    """PING would not do, as Redis refuses it while it cannot write to its disk."""
    with suppress(RedisError), _client(url) as client:
        client.exists("manyarms")
        return True
    return False
