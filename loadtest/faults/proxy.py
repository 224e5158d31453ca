"""A TCP proxy on loopback that can lose, delay or alter what a server sends back."""

import math
import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

from loadtest.servers import HOST, free_port


class Proxy:
    """Forwards `port` to `server_port`. Set its attributes to start or end a fault."""

    def __init__(self, server_port: int) -> None:
        self.port = free_port()
        self.delay = 0.0
        """Seconds that each reply is held for."""
        self.slowing = b""
        """If given, only from the first request with these bytes on, on its connection."""
        self.losing: bytes | None = None
        """A request with these bytes gets through, but its reply is lost with its connection."""
        self.lost = 0
        self.bytes_per_second = math.inf
        """Of each connection's replies."""
        self.replacing: dict[bytes, bytes] = {}
        """In replies, each by as many other bytes."""
        self.server_port = server_port
        """Where new connections go. Those that are open stay, as when a name is moved."""
        self._listener = socket.create_server((HOST, self.port))

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with (
            suppress(OSError),
            client,
            socket.create_connection((HOST, self.server_port)) as server,
        ):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._relay(client, server)

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        doomed, slowed = threading.Event(), threading.Event()
        held: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

        def requests() -> None:
            with suppress(OSError):
                while data := client.recv(2**20):
                    if (losing := self.losing) and losing in data:
                        doomed.set()
                    if (slowing := self.slowing) and slowing in data:
                        slowed.set()
                    server.sendall(data)
            _hang_up(server)

        def replies() -> None:
            with suppress(OSError):
                while (data := server.recv(2**20)) and not doomed.is_set():
                    delay = self.delay if slowed.is_set() or not self.slowing else 0
                    held.put((time.monotonic() + delay, data))
            self.lost += doomed.is_set()
            held.put((0.0, b""))

        for direction in (requests, replies):
            threading.Thread(target=direction, daemon=True).start()
        try:
            for due, data in iter(held.get, (0.0, b"")):
                time.sleep(max(due - time.monotonic(), 0))
                for old, new in self.replacing.items():
                    data = data.replace(old, new)
                client.sendall(data)
                if self.bytes_per_second < math.inf:
                    time.sleep(len(data) / self.bytes_per_second)
        finally:
            _hang_up(client)


def _hang_up(connection: socket.socket) -> None:
    """Unlike `close`, this wakes a thread that waits on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
