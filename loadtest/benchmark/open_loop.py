"""Requests that arrive at random at a set rate, whether or not earlier ones were answered.

A latency runs from the moment at which the request was due, so a stalled server is charged for
every request that it delays. Sockets are used bare, since an HTTP client would cost more than the
server and an event loop's timers are only good to a millisecond.
"""

import json
import random
import select
import selectors
import socket
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter

from httptools import HttpResponseParser

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.shapes import Shape
from loadtest.benchmark.system import MeasuredSystem
from loadtest.servers import HOST

_CONNECTIONS = 256
_PATIENCE_SECONDS = 60


@dataclass
class Arrivals:
    """The latency of each request, in seconds, and how many were refused."""

    latencies: list[float] = field(default_factory=list)
    refused: int = 0
    """Fallbacks, errors and feedback that was not applied."""


class _Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((HOST, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.due = 0.0
        self._body = b""
        self._complete = False
        self._parser = HttpResponseParser(self)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._complete = True

    def receive(self) -> bytes | None:
        """The reply's body, once it is whole."""
        if not (data := self.socket.recv(65_536)):
            raise BenchmarkError("the server closed a connection")
        self._parser.feed_data(data)
        if not self._complete:
            return None
        body, self._body, self._complete = self._body, b"", False
        return body


def run_open_loop(
    system: MeasuredSystem, shape: Shape, per_second: float, seconds: float
) -> Arrivals:
    """Each arrival is feedback on a decision if one awaits it, and otherwise a choice."""
    rng, rates, result = random.Random(1), shape.rates, Arrivals()
    headers = (
        f"Host: {HOST}:{system.server.port}\r\nAuthorization: Bearer {system.key}\r\n"
        "Content-Type: application/json"
    )

    def post(path: str, body: str) -> bytes:
        return (
            f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    choice = post("/choose", json.dumps({"experiment": shape.experiment_names[0]}))
    feedback: deque[bytes] = deque()

    def take(reply: dict[str, str]) -> None:
        if decision := reply.get("decision_id"):
            reward = int(rng.random() < rates[reply["arm"]])
            feedback.append(post("/feedback", f'{{"decision_id":"{decision}","reward":{reward}}}'))
        elif reply.get("status") != "applied":
            result.refused += 1

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        idle = [_Connection(system.server.port) for _ in range(_CONNECTIONS)]
        for connection in idle:
            stack.enter_context(connection.socket)
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        due = perf_counter() + 0.2  # time for the server to accept the connections
        end = due + seconds
        while due < end or len(idle) < _CONNECTIONS:
            while idle and due < min(perf_counter(), end):
                connection = idle.pop()
                connection.due = due
                connection.socket.sendall(feedback.popleft() if feedback else choice)
                due += rng.expovariate(per_second)
            sending = idle and due < end
            # select() on the selector itself, because its timeout is in microseconds.
            wait = max(due - perf_counter(), 0) if sending else _PATIENCE_SECONDS
            if not select.select([selector], [], [], wait)[0] and not sending:
                raise BenchmarkError(f"no reply came for {_PATIENCE_SECONDS} s")
            for key, _ in selector.select(0):
                if (body := key.data.receive()) is not None:
                    result.latencies.append(perf_counter() - key.data.due)
                    idle.append(key.data)
                    take(json.loads(body))
    return result
