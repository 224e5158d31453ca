"""Real servers as subprocesses on free loopback ports, for tests, benchmarks and fault runs.

    with RedisServer() as redis, Service(redis.url, workers=2) as service:
        httpx.get(f"{service.url}/readyz")
        redis.kill()
        redis.start()  # the same port and files

Each keeps its files in a temporary folder, and dies with the process that started it.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from loadtest.programs import find_program

HOST = "127.0.0.1"
MANYARMS = str(Path(sysconfig.get_path("scripts"), "manyarms"))

_TETHER = 'trap "" XFSZ; exec 3<&0; (trap "" INT TERM; read _ <&3; kill -9 0) & exec "$@"'
"""Runs a program, and kills its process group once standard input closes. A write past a limit on
file size fails, as on a full disk, and does not kill it."""


def free_port() -> int:
    """A port below those that outgoing connections take, so it is still free after a restart."""
    while True:
        port = 12_000 + secrets.randbelow(20_000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            return port


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


def clean_environment() -> dict[str, str]:
    """This process's environment, without variables that could point a service at real data."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("MANYARMS_", "KUBERNETES_"))
    }


class Server:
    """A process that listens on `port`. `with` starts it, and afterwards removes every trace."""

    def __init__(self, env: Mapping[str, str] | None = None, port: int | None = None) -> None:
        self.port = port or free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.env = dict(env or {})
        self.folder = Path(tempfile.mkdtemp(prefix="manyarms-"))
        self.command: Sequence[str] = ()
        self._log_start = 0
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError("the server was never started")
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def log(self) -> str:
        """What it has printed since it was last started."""
        return (self.folder / "output.log").read_bytes()[self._log_start :].decode(errors="replace")

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def start(self, *, wait: bool = True) -> None:
        self._end_group()
        with (self.folder / "output.log").open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", *self.command],
                cwd=self.folder,
                env=clean_environment() | self.env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        wait_until(lambda: not self.alive or self.ready(), f"{self.command[0]} to start")
        if not self.alive:
            raise RuntimeError(f"exit status {self.process.returncode}:\n{self.log}")

    def send(self, number: signal.Signals) -> None:
        """Signals the main process alone. SIGSTOP stalls it until SIGCONT."""
        self.process.send_signal(number)

    def stop(self) -> int:
        """SIGTERM; returns the exit status."""
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        return self.process.wait(60)

    def kill(self) -> None:
        """kill -9 of the main process alone."""
        self.send(signal.SIGKILL)
        self.process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def _end_group(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self.kill()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end_group()
        shutil.rmtree(self.folder, ignore_errors=True)


class RedisServer(Server):
    """A durable Redis. Keywords are lines of its configuration: `maxmemory_policy="allkeys-lru"`.

    `client` is connected to it, and does not retry.
    """

    def __init__(
        self, program: str | None = None, *, sentinel: Sequence[str] = (), **config: object
    ) -> None:
        """With `sentinel`, lines such as "monitor main 127.0.0.1 6379 2", it is a Sentinel."""
        program = program or find_program("redis-server", "valkey-server")
        super().__init__({"LC_ALL": "C"})
        storage = {} if sentinel else {"appendonly": "yes", "appendfsync": "always", "save": '""'}
        config = {"bind": HOST, "port": self.port, **storage, **config}
        lines = [f"{name.replace('_', '-')} {value}" for name, value in config.items()]
        lines += [f"sentinel {line}" for line in sentinel]
        file = self.folder / "redis.conf"
        file.write_text("\n".join(lines) + "\n")
        self.command = [program, str(file), *(["--sentinel"] if sentinel else [])]
        self._ready_line = "+monitor" if sentinel else "eady to accept connections"
        password = str(config["requirepass"]) if "requirepass" in config else None
        self.url = f"redis://{f':{password}@' if password else ''}{HOST}:{self.port}"
        self.client = Redis(
            HOST, self.port, password=password, socket_timeout=30, retry=Retry(NoBackoff(), 0)
        )

    def ready(self) -> bool:
        return self._ready_line in self.log

    def __exit__(self, *_: object) -> None:
        self.client.close()
        super().__exit__()


class Service(Server):
    """`manyarms serve`, on a private Redis in `data_dir` unless it is given a URL.

    Keywords are its settings: `workers=2`, `admin_keys="secret"`, `allow_unsafe_redis=True`.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        env: Mapping[str, str] | None = None,
        port: int | None = None,
        **settings: object,
    ) -> None:
        super().__init__(env, port)
        self.data_dir = Path(str(settings.pop("data_dir", self.folder / "data")))
        settings |= {"redis_url": redis_url} if redis_url else {"data_dir": self.data_dir}
        self.env |= {f"MANYARMS_{name.upper()}": str(value) for name, value in settings.items()}
        self.env.setdefault("TMPDIR", str(self.folder))
        self.command = [MANYARMS, "serve", "--port", str(self.port)]

    def ready(self) -> bool:
        """True once every worker serves, not only the first."""
        return '"message": "serving"' in self.log

    @property
    def worker_pids(self) -> list[int]:
        return self._children("service.process.worker")

    @property
    def redis_pid(self) -> int:
        """The process id of the private Redis."""
        return self._children("-server")[0]

    def _children(self, word: str) -> list[int]:
        pids = []
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                pids += [child.pid] if word in " ".join(child.cmdline()) else []
        return pids
