"""One worker: `python -m service.process.worker LISTENER_FD MASTER_FD`.

It sends the master a byte each second while it serves, and ends when the master does.
"""

import gc
import logging
import os
import resource
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn

from service.process import DRAIN_SECONDS
from service.process.logs import configure_logs
from service.settings import Settings

KEEP_ALIVE_SECONDS = 75
"""Longer than the 60 s after which common proxies drop an idle connection, so they close first."""
_ORPHAN_DRAIN_SECONDS = 2
_OPEN_FILES = 65_536


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, master: socket.socket) -> None:
        super().__init__(config)
        self._master = master

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # The objects loaded so far are never freed, so the collector need not scan them.
        gc.freeze()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.started:
            os._exit(0)  # it has no request to finish, and loading may take long
        super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # uvicorn ticks ten times a second
            with suppress(OSError):
                self._master.send(b".", socket.MSG_DONTWAIT)
        return await super().on_tick(counter)

    def end_with_master(self) -> None:
        with suppress(OSError):
            self._master.recv(1)
        self.should_exit = True
        shutil.rmtree(os.environ["PROMETHEUS_MULTIPROC_DIR"], ignore_errors=True)
        time.sleep(_ORPHAN_DRAIN_SECONDS)
        os._exit(1)


def server_config(app: Callable[[], object]) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=True,
        http="service.http.protocol:FastPathConnection",
        loop="uvloop",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )


def _app() -> object:
    """Imports only now, so that the worker's start is logged and watched from its first moment."""
    # Policies import these at first use, which would hold up every request for half a second.
    from scipy import linalg, optimize, special  # noqa: F401

    from service.http.app import create_app

    return create_app(Settings())


def main() -> None:
    # Ctrl-C reaches the whole process group. uvicorn handles it while serving.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    gc.set_threshold(50_000)  # collecting less often speeds up both the start and requests
    listener, master = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:])
    configure_logs(Settings())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    server = _Server(server_config(_app), master)
    threading.Thread(target=server.end_with_master, daemon=True).start()
    try:
        server.run([listener])
    except Exception:
        logging.getLogger("service.process.worker").exception("the worker failed")
        sys.exit(1)


if __name__ == "__main__":
    main()
