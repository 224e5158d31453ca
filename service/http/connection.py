"""Guards a worker against clients that stall or send too much, which uvicorn does not do.

Like protocol.py, this overrides private parts of uvicorn's connection, so uvicorn would have to
stay pinned even without the fast path.
"""

import asyncio
import time
from collections import deque
from email.utils import formatdate
from functools import lru_cache
from itertools import chain
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from pydantic_core import to_json
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from service.domain import limits
from service.domain.errors import (
    HeadersTooLarge,
    MalformedRequest,
    Overloaded,
    RequestTimeout,
    ServiceError,
)

CLOSE = b"connection: close\r\n"
_CHECK_SECONDS = 2.5
_CYCLE_BYTES = 4096  # about what uvicorn keeps for each request; one read may queue thousands
_SPARE_BYTES = limits.WAITING_BYTES // 8  # freed beyond the need, so that not every read sorts


class _Flow(FlowControl):
    """Reads nothing while requests are queued. uvicorn's would let the queue grow without end."""

    def __init__(self, transport: asyncio.Transport, queue: deque[Any]) -> None:
        super().__init__(transport)
        self._queue = queue

    def resume_reading(self) -> None:
        if not self._queue:
            super().resume_reading()


class GuardedConnection(HttpToolsProtocol):
    """uvicorn's HTTP/1.1 connection, with limits on the time and memory that a client may take.

    Complete requests are answered in order, even if a half-close, a malformed request or a stall
    follows them. uvicorn calls a request a cycle, and `self.cycle` is the one that arrived last.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self._budget: RequestBudget = self.app_state["request_budget"]
        self._served: RequestResponseCycle | None = None  # the request whose answer comes next
        self._header_bytes: int | None = 0  # None once the headers are complete
        self._read_bytes = 0  # the memory that the latest read takes
        self._receiving = self._half_closed = False
        self._last_answer: bytes | None = None  # set once no more requests are taken
        self._active_at = time.monotonic()  # when a request last began or was answered
        self._unsent, self._last_sent = 0, self._active_at
        self._watch = self.loop.call_later(_CHECK_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self._budget.release(self)
        self.pipeline.clear()
        if self._served:
            _disconnect(self._served)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        size, budget = len(data), self._budget
        if size > budget.free and self._last_answer is None and not budget.make_room(size):
            self.drop_requests()
        if self._last_answer is not None:
            return
        self._unset_keepalive_if_required()
        self._read_bytes = size
        unparsed: bytes | memoryview = data
        while True:
            try:
                self.parser.feed_data(unparsed)
            except HttpParserUpgrade as upgrade:
                unparsed = memoryview(unparsed)[upgrade.args[0] :]
                if self._decline_upgrade():
                    continue
            except HttpParserError as error:
                self._end(self._refusal(error))
            break
        if self._receiving and self._header_bytes is not None:
            # The first read may hold earlier requests too, so only later ones count.
            self._header_bytes += size if self._header_bytes else 1
            if self._header_bytes > limits.HEADER_BYTES:
                self._end(_headers_too_large())
        if self._receiving or (self.cycle and not self.cycle.response_complete):
            budget.hold(self, self._read_bytes)

    def eof_received(self) -> bool:  # type: ignore[override]
        self._half_closed = True
        cut_short = MalformedRequest("The client stopped sending before its request was complete.")
        self._end(cut_short if self._receiving else None)
        return True

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue = b"", [], False
        self._receiving, self._header_bytes, self._active_at = True, 0, time.monotonic()

    def on_headers_complete(self) -> None:
        """An exception here stops the parser, and becomes the context of `feed_data`'s error."""
        suspect = self._header_bytes or self._read_bytes > limits.HEADER_BYTES
        if suspect and len(self.url) + sum(map(len, chain(*self.headers))) > limits.HEADER_BYTES:
            raise _headers_too_large()
        if self.transport.is_closing():
            raise ServiceError("The connection is closed.")
        if not self.parser.should_upgrade():
            self._begin()
            self._header_bytes = None

    def on_body(self, body: bytes) -> None:
        if self.cycle.response_complete:  # refused already, so the body is not kept
            self._read_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._header_bytes is None:  # else it asks for an upgrade, and is parsed again
            self._receiving = False
            super().on_message_complete()
            if self.cycle.response_complete:
                self._budget.release(self)

    def on_response_complete(self) -> None:
        self._active_at, held = time.monotonic(), self._budget.release(self)
        if self._receiving or self.pipeline:
            # Reading pauses at a second request, so what remains is mostly from the latest read.
            self._budget.hold(self, min(held, self._read_bytes))
        super().on_response_complete()
        if not self.transport.is_closing():
            self.flow.resume_reading()
        if self._last_answer is not None:
            self._close_once_answered()

    def awaited_since(self) -> float | None:
        """Since when the service has waited for the client; None if the client is waiting."""
        is_awaited = self._receiving or self.pipeline or self.flow.write_paused
        return self._active_at if is_awaited else None

    def drop_requests(self) -> None:
        """Refuses the unanswered requests, and releases their bytes."""
        if self.pipeline or self.flow.write_paused:
            # A refusal would queue behind earlier answers, which the client may never read.
            self._last_answer = b""
            self._budget.release(self)
            self.transport.abort()
        else:
            self._end(Overloaded("This worker holds too many bytes of requests; try again."))

    def _begin(self) -> None:
        """Hands the request to the application. Only now is its ASGI scope built."""
        url, headers, expects = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()
        self.url, self.expect_100_continue = url, expects
        self.headers += headers
        super().on_headers_complete()
        self._read_bytes += _CYCLE_BYTES
        self.headers = deque(maxlen=0)  # type: ignore[assignment]  # trailers are not kept

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._served = cycle
        super()._start_asgi_task(cycle, app)

    def _decline_upgrade(self) -> bool:
        """Gives a new parser the same headers without `Upgrade`. Returns False if that fails.

        The old parser would treat all that follows the headers, even the body, as a new protocol.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version()
        lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        try:
            self.parser.feed_data(b"\r\n".join([*lines, b"\r\n"]))
        except (HttpParserError, HttpParserUpgrade):  # the second is for CONNECT
            self._end(MalformedRequest("This service speaks only HTTP/1.1, and is not a proxy."))
            return False
        return True

    def _refusal(self, error: HttpParserError) -> ServiceError:
        cause = error.__context__
        if isinstance(cause, ServiceError):
            return cause
        if cause is None or isinstance(cause, HttpParserError | UnicodeError):
            return MalformedRequest(f"This is not a valid HTTP/1.1 request. {error}.")
        self.logger.error("A request failed", exc_info=cause)
        return ServiceError("The service failed; its log has the cause.")

    def _end(self, error: ServiceError | None) -> None:
        """Takes no more requests. `error` answers the one that is being received."""
        if self._last_answer is None:
            self._last_answer = error_bytes(error, CLOSE) if error else b""
            if self._receiving and self._header_bytes is None:
                self._drop_last_request()
            self._receiving = False
            self.headers, self.parser = [], None  # type: ignore[assignment]
        self._close_once_answered()

    def _drop_last_request(self) -> None:
        if self.cycle.response_started:
            self._last_answer = b""
            return
        _disconnect(self.cycle)
        if self.pipeline:
            self.pipeline.popleft()
        else:
            self._served = None
        self.cycle = self.pipeline[0][0] if self.pipeline else self._served  # type: ignore[assignment]

    def _close_once_answered(self) -> None:
        if self.transport.is_closing() or (self._served and not self._served.response_complete):
            return
        self._budget.release(self)
        self._active_at = time.monotonic()
        if self._last_answer:
            self.transport.write(self._last_answer)
            self._last_answer = b""
        if self._half_closed:
            self.transport.close()
        else:
            # Closing on a client that is still sending would reset it before it reads the answer.
            self.transport.write_eof()
            self.flow.resume_reading()

    def _check(self) -> None:
        """Drops a client that stalls while it sends or reads, or that stays idle too long."""
        self._watch = self.loop.call_later(_CHECK_SECONDS, self._check)
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        if unsent != self._unsent or not unsent:
            self._unsent, self._last_sent = unsent, now
        elif now - self._last_sent > limits.STALLED_SECONDS:
            return self.transport.abort()
        waited, idle = now - self._active_at, self.cycle is None or self.cycle.response_complete
        if self._receiving and not self.pipeline and waited > limits.STALLED_SECONDS:
            self._end(RequestTimeout(f"Send a request within {limits.STALLED_SECONDS} seconds."))
        elif idle and waited > self._idle_seconds():
            self.transport.close()

    def _idle_seconds(self) -> float:
        if self._last_answer is not None:
            return _CHECK_SECONDS
        return self.timeout_keep_alive if self.cycle else limits.STALLED_SECONDS


class RequestBudget:
    """Counts the bytes of each connection's requests, from their arrival until their answer."""

    def __init__(self) -> None:
        self.free = limits.WAITING_BYTES
        self._held: dict[GuardedConnection, int] = {}

    def hold(self, sender: GuardedConnection, size: int) -> None:
        self._held[sender] = self._held.get(sender, 0) + size
        self.free -= size

    def release(self, sender: GuardedConnection) -> int:
        size = self._held.pop(sender, 0)
        self.free += size
        return size

    def make_room(self, size: int) -> bool:
        """Drops the requests of the clients that have held the most bytes for the longest.

        Refusing the new request instead would let a few slow senders lock everyone out.
        """
        now, held = time.monotonic(), self._held
        # Senders below half the mean hold less than half of all bytes, so they are spared.
        small = (limits.WAITING_BYTES - self.free) / len(held) / 2
        costs = {
            sender: held[sender] * (now - since)
            for sender in held
            if held[sender] >= small and (since := sender.awaited_since()) is not None
        }
        for sender in sorted(costs, key=costs.__getitem__, reverse=True):
            if self.free >= size + _SPARE_BYTES:
                break
            sender.drop_requests()
        return self.free >= size


@lru_cache(maxsize=1)
def date_line(second: int) -> bytes:
    return b"date: %b\r\n" % formatdate(second, usegmt=True).encode()


def error_bytes(error: ServiceError, ending: bytes) -> bytes:
    body = to_json(error.problem())
    headers = {"content-type": "application/problem+json"} | error.headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
    head = STATUS_LINE[error.status] + lines + date_line(int(time.time()))
    return b"%bcontent-length: %d\r\n%b\r\n%b" % (head, len(body), ending, body)


def _disconnect(cycle: RequestResponseCycle) -> None:
    if not cycle.response_complete:
        cycle.disconnected, cycle.waiting_for_100_continue = True, False
        cycle.message_event.set()


def _headers_too_large() -> ServiceError:
    return HeadersTooLarge(f"The URL and headers may take {limits.HEADER_BYTES // 1024} KiB.")
