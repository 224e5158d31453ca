"""The master's side of the worker processes. docs/internals/dependencies.md says why it is ours."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from service.process import DRAIN_SECONDS, StartError
from service.process.listener import Listener
from service.process.signals import Stop
from service.settings import Settings

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
_HUNG_TICKS = 600  # counted in ticks, not time, so that a suspended master blames no worker
_RETRY_TICKS = 20
_BLAS_THREADS = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A child inherits this, and so prints no traceback if Ctrl-C comes while it imports."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class _Worker:
    def __init__(self, listener: Listener, environment: dict[str, str]) -> None:
        self.started = False
        self.silent_ticks = 0
        self._heartbeats, theirs = socket.socketpair()
        with theirs, listener.socket_for_worker() as accepting, _ctrl_c_blocked():
            fds = (accepting.fileno(), theirs.fileno())
            # -P: a folder named `service` in the current directory must not be imported.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service.process.worker", *map(str, fds)],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
            )

    def tick(self) -> None:
        self.silent_ticks += 1
        with suppress(OSError):
            if self._heartbeats.recv(4096, socket.MSG_DONTWAIT):
                self.started, self.silent_ticks = True, 0

    @property
    def failed(self) -> bool:
        return self.process.poll() is not None or self.silent_ticks > _HUNG_TICKS

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._heartbeats.close()


class Workers:
    """Starts the workers, replaces those that end or hang, and stops them."""

    def __init__(self, settings: Settings, listener: Listener, metrics_folder: Path) -> None:
        self._count = settings.workers
        self._listener = listener
        self._metrics_folder = str(metrics_folder)
        self._environment = {
            **os.environ,
            **settings.as_environment(),
            # The matrices are small, and the other cores have workers of their own.
            **dict.fromkeys(_BLAS_THREADS, "1"),
            "PROMETHEUS_MULTIPROC_DIR": self._metrics_folder,
        }
        self._workers: list[_Worker] = []

    def start(self, stop: Stop) -> None:
        """Returns once every worker is serving."""
        for _ in range(self._count):
            stop.exit_if_requested()
            self._workers.append(_Worker(self._listener, self._environment))
        while not all(worker.started for worker in self._workers):
            time.sleep(TICK_SECONDS)
            stop.exit_if_requested()
            for worker in self._workers:
                worker.tick()
                if worker.failed:
                    raise StartError("a worker failed to start; its log above says why")

    def replace_failed(self) -> None:
        """To be called once a tick."""
        for slot, worker in enumerate(self._workers):
            worker.tick()
            # A worker that never started is likely to fail again, so it is not retried at once.
            if worker.failed and (worker.started or worker.silent_ticks > _RETRY_TICKS):
                pid, status = worker.process.pid, worker.process.returncode
                log.warning(
                    "replacing a worker that %s",
                    "hung" if status is None else "ended",
                    extra={"worker": pid, "status": status},
                )
                worker.kill()
                mark_process_dead(pid, self._metrics_folder)  # type: ignore[no-untyped-call]
                self._workers[slot] = _Worker(self._listener, self._environment)

    def stop(self) -> None:
        """Lets the workers finish their requests, then kills any that remain."""
        for worker in self._workers:
            worker.process.terminate()
        deadline = time.monotonic() + DRAIN_SECONDS + 3
        for worker in self._workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(deadline - time.monotonic())
            worker.kill()
