"""The fast path for /choose, /feedback and their batches.

It exists for speed alone. An ordinary POST to one of these routes is answered straight from the
HTTP parser's callbacks, which saves uvicorn's task and ASGI scope as well as FastAPI.
docs/internals/benchmarks.md compares it with the same routes as bare ASGI. Any unusual request
(chunked, pipelined, too large, with `Expect` or a query) reaches the same handlers through FastAPI.

This relies on how uvicorn tracks the request in flight, which is not a public interface. That is
why pyproject.toml pins uvicorn to one minor version.
"""

import asyncio
import time

from service.domain import limits
from service.domain.errors import ServiceError
from service.http.access import Access, Right
from service.http.connection import CLOSE, GuardedConnection, date_line, error_bytes
from service.http.handlers import HANDLERS, Handler
from service.serving.engine import Engine
from service.state import worker_metrics

_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n%bcontent-length: %d\r\n%b\r\n%b"
_ROUTES = {
    path.encode(): (handle, worker_metrics.DURATION.labels(path))
    for path, handle in HANDLERS.items()
}


class _FastCycle:
    """Takes the place of uvicorn's request in flight, so that pipelining and shutdown work."""

    response_started = disconnected = False
    response_complete = keep_alive = True
    message_event = asyncio.Event()


class FastPathConnection(GuardedConnection):
    """The connection that workers use."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._engine: Engine = self.app_state["engine"]
        self._access: Access = self.app_state["access"]
        self._fast = _FastCycle()
        self._handle: Handler | None = None  # set while a fast request is being received
        self._body: list[bytes] = []

    def connection_lost(self, exc: Exception | None) -> None:
        self._body = []
        super().connection_lost(exc)

    def on_body(self, body: bytes) -> None:
        if self._handle:
            self._body.append(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        handle, self._handle = self._handle, None
        if handle is None:
            return super().on_message_complete()
        self._receiving, self._started = False, self._active_at
        body, self._body = b"".join(self._body), []
        try:
            handle(self._engine, body, self._answer)
        except ServiceError as error:
            self._answer(error)
        except Exception:
            self._receiving = True  # so that the connection answers with a 500, and closes
            raise

    def _begin(self) -> None:
        route, cycle, fields = _ROUTES.get(self.url), self.cycle, dict(self.headers)
        if not (
            route
            and self.parser.get_method() == b"POST"
            and int(fields.get(b"content-length", limits.BODY_BYTES + 1)) <= limits.BODY_BYTES
            and (cycle is None or cycle.response_complete)
            and not (self.expect_100_continue or self.flow.write_paused)
            and self.parser.get_http_version() == "1.1"
        ):
            return super()._begin()
        try:
            self._access.check(fields, Right.DECIDE)
        except ServiceError:
            return super()._begin()  # FastAPI refuses it, before its body is read
        self._handle, self._duration = route
        self.cycle = self._served = self._fast  # type: ignore[assignment]
        self._fast.response_complete = False
        self._fast.keep_alive = self.parser.should_keep_alive() and self._active_at < self.deadline

    def _drop_last_request(self) -> None:
        self._handle, self._body = None, []
        super()._drop_last_request()

    def _answer(self, outcome: bytes | ServiceError) -> None:
        self._fast.response_complete = True
        now = time.monotonic()
        self._duration.observe(now - self._started)
        if self.transport.is_closing() or self._served is None:
            return
        ending = b"" if self._fast.keep_alive else CLOSE
        if isinstance(outcome, bytes):
            self.transport.write(_OK % (date_line(int(time.time())), len(outcome), ending, outcome))
        else:
            self.transport.write(error_bytes(outcome, ending))
        if ending:
            self.transport.close()
        if ending or self.pipeline or self._receiving or self._last_answer is not None:
            self.on_response_complete()
        else:
            self._active_at = now
            self._budget.release(self)
