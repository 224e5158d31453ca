"""The master's side of the worker processes. docs/internals/dependencies.md says why it is ours."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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


class _Worker:
    """One worker's process, and the socket on which it reports that it is serving."""

    def __init__(self, listener: Listener, environment: dict[str, str]) -> None:
        self.started = False
        self.silent_ticks = 0
        self._heartbeats, theirs = socket.socketpair()
        with theirs, listener.socket_for_worker() as accepting, ExitStack() as stack:
            # The child inherits the mask, and so prints no traceback on Ctrl-C while it imports.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            fds = (accepting.fileno(), theirs.fileno())
            # -P: a folder named `service` in the current directory must not be imported.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service.process.worker", *map(str, fds)],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
            )

    def check(self) -> bool:
        """To be called once a tick. Returns False if the process has ended or hangs."""
        self.silent_ticks += 1
        with suppress(OSError):
            if self._heartbeats.recv(4096, socket.MSG_DONTWAIT):
                self.started, self.silent_ticks = True, 0
        return self.process.poll() is None and self.silent_ticks <= _HUNG_TICKS

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._heartbeats.close()


@contextmanager
def running_workers(
    settings: Settings, listener: Listener, metrics_folder: Path, stop: Stop
) -> Iterator[Callable[[], None]]:
    """Once all workers serve, yields a function to call each tick, which replaces failed ones."""
    environment = {
        **os.environ,
        **settings.as_environment(),
        # The matrices are small, and the other cores have workers of their own.
        **dict.fromkeys(_BLAS_THREADS, "1"),
        "PROMETHEUS_MULTIPROC_DIR": str(metrics_folder),
    }
    workers: list[_Worker] = []

    def replace_failed() -> None:
        for slot, worker in enumerate(workers):
            # A worker that never started is likely to fail again, so it is not retried at once.
            if not worker.check() and (worker.started or worker.silent_ticks > _RETRY_TICKS):
                pid, status = worker.process.pid, worker.process.returncode
                fields = {"worker": pid, "status": status}
                fate = "hung" if status is None else "ended"
                log.warning("replacing a worker that %s", fate, extra=fields)
                worker.kill()
                mark_process_dead(pid, metrics_folder)  # type: ignore[no-untyped-call]
                workers[slot] = _Worker(listener, environment)

    try:
        for _ in range(settings.workers):
            stop.exit_if_requested()
            workers.append(_Worker(listener, environment))
        while not all(worker.started for worker in workers):
            time.sleep(TICK_SECONDS)
            stop.exit_if_requested()
            if not all(worker.check() for worker in workers):
                raise StartError("a worker failed to start; its log above says why")
        yield replace_failed
    finally:
        for worker in workers:
            worker.process.terminate()
        deadline = time.monotonic() + DRAIN_SECONDS + 3
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(deadline - time.monotonic())
            worker.kill()
