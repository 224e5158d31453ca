"""Background feedback."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice
from threading import Lock
from time import monotonic, time
from typing import NamedTuple

from manyarms_client import wire
from manyarms_client.deciding import send_feedback
from manyarms_client.errors import BufferFullError, ManyarmsError, UnavailableError
from manyarms_client.models import Status, Undelivered
from manyarms_client.session import Pause, Session, Steps, backoff, log

_LINGER = 0.05  # seconds that an event waits for others to share its request
_FLUSH_POLL = 0.005
_DATED_AFTER = 2.0
"""An event that was held for longer is sent with the time when it happened. Other events get the
service's time, since this machine's clock may be wrong."""


class _Waiting(NamedTuple):
    body: bytes
    since: float

    def dated(self) -> bytes:
        if time() - self.since < _DATED_AFTER:
            return self.body
        happened = datetime.fromtimestamp(self.since, UTC)
        return wire.encode({"time": happened} | json.loads(self.body))


def log_undelivered(lost: Undelivered) -> None:
    log.error("Feedback was not delivered: %s %s", json.dumps(lost.event), lost.error)


class Outbox:
    """The bounded buffer behind `feedback_later`. Every event is delivered or reported, once."""

    def __init__(
        self, session: Session, size: int, report: Callable[[Undelivered], object]
    ) -> None:
        self._session, self._size, self._report = session, size, report
        self._lock = Lock()
        self._waiting: deque[_Waiting] = deque()  # oldest first, including those being sent
        self._settled = 0
        self._counts: Counter[str] = Counter()
        self._has_sender = self._is_closed = False
        self._last_error: ManyarmsError | None = None

    def counts(self) -> Counter[str]:
        with self._lock:
            return self._counts + Counter(waiting=len(self._waiting))

    def add(self, body: bytes | None) -> bool:
        """Returns whether the caller must now start `deliver`."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the client is closed")
            if body is None:
                self._counts["ignored"] += 1
                return False
            event = _Waiting(body, time())
            if len(self._waiting) < self._size:
                self._waiting.append(event)
                had_sender, self._has_sender = self._has_sender, True
                return not had_sender
        self._give_up([event], BufferFullError(f"{self._size} events are waiting already."))
        return False

    def deliver(self) -> Steps[None]:
        """Sends until nothing is left, for as long as an outage lasts."""
        failures = 0
        while True:
            if len(self._waiting) < wire.BATCH_ITEMS:
                yield Pause(_LINGER)
            with self._lock:
                events = list(islice(self._waiting, wire.BATCH_ITEMS))
                if not events:
                    self._has_sender = False
                    return
            batch = next(wire.batches(event.dated() for event in events))
            try:
                self._settle((yield from send_feedback(self._session, batch)))
                failures, self._last_error = 0, None
            except UnavailableError as error:
                if not failures:
                    log.warning("Holding feedback until the service is back. %s", error)
                failures, self._last_error = failures + 1, error
                yield Pause(backoff(failures))
            except ManyarmsError as error:
                self._settle([error] * len(batch))

    def flush(self, timeout: float) -> Steps[bool]:
        with self._lock:
            target = self._settled + len(self._waiting)
        deadline = monotonic() + timeout
        while self._settled < target and monotonic() < deadline:
            yield Pause(_FLUSH_POLL)
        return self._settled >= target

    def close(self) -> None:
        """Reports whatever is still waiting, and takes no more."""
        with self._lock:
            self._is_closed = True
            events = list(self._waiting)
            self._waiting.clear()
        cause = f"The client closed before delivery was confirmed. {self._last_error or ''}"
        self._give_up(events, UnavailableError(cause.strip()))

    def _settle(self, results: list[Status | ManyarmsError]) -> None:
        with self._lock:
            if self._is_closed:
                return
            events = [self._waiting.popleft() for _ in results]
            self._counts.update(result for result in results if isinstance(result, str))
        for event, result in zip(events, results, strict=True):
            if isinstance(result, ManyarmsError):
                self._give_up([event], result)
        self._settled += len(events)  # last, so that `flush` returns after the reports

    def _give_up(self, events: Iterable[_Waiting], error: ManyarmsError) -> None:
        for event in events:
            with self._lock:
                self._counts["undelivered"] += 1
            try:
                self._report(Undelivered(json.loads(event.dated()), error))
            except Exception:
                log.exception("on_undelivered failed for %s", event.body.decode())
