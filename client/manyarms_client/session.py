"""One call with its retries, written without I/O so that both clients share it.

An operation is a generator of `Steps`. It yields what it needs done, a `Send` or a `Pause`, and a
client does that in its own way, blocking or awaiting.
"""

import json
import logging
import os
from collections.abc import Callable, Generator
from functools import lru_cache
from random import SystemRandom
from time import monotonic
from typing import Any, NamedTuple, TypedDict, TypeVar

import httpx

from manyarms_client.errors import UnavailableError, error_of, is_transient

T = TypeVar("T")

log = logging.getLogger("manyarms_client")


class Send(TypedDict):
    """The arguments of httpx's `request`. The generator is sent the response, or httpx's error."""

    method: str
    url: httpx.URL
    content: bytes | None
    timeout: float


class Pause(NamedTuple):
    """Asks the client to sleep."""

    seconds: float


Steps = Generator[Send | Pause, Any, T]

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FIRST_BACKOFF = 0.02
_TIMEOUT = 1.0
_FEEDBACK_GRACE = 2.0  # on a Redis without WAIT, confirming a reward takes just over a second
_parse_url = lru_cache(maxsize=256)(httpx.URL)
_jitter = SystemRandom()  # leaves the application's seeded generator alone


class Session:
    """A client's settings, and the rules for retries and for the cooldown after an outage."""

    def __init__(
        self,
        url: str | None,
        key: str | None,
        timeout: float | None,
        bulk_timeout: float,
        retries: int,
        cooldown: float,
    ) -> None:
        url = url or os.environ.get("MANYARMS_URL") or "http://127.0.0.1:8000"
        key = (key or os.environ.get("MANYARMS_KEY", "")).strip()
        # Caught here because `default` would hide either mistake as an outage.
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("the URL should start with http:// or https://")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the key should have only printable ASCII")
        self.feedback_grace = _FEEDBACK_GRACE if timeout is None else 0.0
        timeout = _TIMEOUT if timeout is None else timeout
        if min(timeout, bulk_timeout) <= 0 or min(retries, cooldown) < 0:
            raise ValueError("timeouts should be positive, and retries and cooldown not negative")
        self._url = url.rstrip("/")
        self._shown_url = str(httpx.URL(self._url).copy_with(userinfo=b""))
        self.headers = {"Content-Type": "application/json"}
        if key:
            self.headers["Authorization"] = f"Bearer {key}"
        self.timeout, self.bulk_timeout = timeout, bulk_timeout
        self._retries, self._cooldown = retries, cooldown
        self._cooldown_until: float | None = None

    def in_cooldown(self) -> bool:
        """Whether a call that has a default should skip a service that just failed."""
        if self._cooldown_until is None:
            return False
        if monotonic() < self._cooldown_until:
            return True
        # Only this caller finds out whether the service is back. The others keep their defaults.
        self._cooldown_until = monotonic() + self.timeout
        return False

    def start_cooldown(self, error: UnavailableError) -> None:
        log.warning("Serving default arms. %s", error)
        self._cooldown_until = monotonic() + self._cooldown if self._cooldown else None

    def call(
        self,
        method: str,
        path: str,
        content: bytes | None,
        read: Callable[[Any], T],
        timeout: float,
        repeatable: bool = True,
        grace: float = 0.0,
    ) -> Steps[T]:
        """Returns what `read` makes of the answer's JSON. All attempts share `timeout` seconds.

        `grace` adds time to wait for answers, but not to pause after refusals.
        """
        timeout += grace
        url, deadline = _parse_url(self._url + path), monotonic() + timeout
        # Half of the time is kept back, so that one dead connection does not use it all.
        allowed = timeout / 2 if self._retries and repeatable else timeout
        attempt, refusal = 0, None
        while True:
            outcome = yield Send(method=method, url=url, content=content, timeout=allowed)
            if isinstance(outcome, httpx.Response) and not is_transient(outcome.status_code):
                self._cooldown_until = None
                return self._answer(outcome, read)
            # The last refusal is kept, since it names the cause and a later timeout does not.
            refusal = outcome if isinstance(outcome, httpx.Response) else refusal
            left = deadline - monotonic()
            share = (left - grace) / (self._retries - attempt + 1)
            pause = max(_asked_pause(outcome, share), backoff(attempt))
            allowed = left - pause
            is_safe = repeatable or isinstance(outcome, _NEVER_SENT)
            if attempt == self._retries or allowed <= 0 or not is_safe:
                if refusal is not None:
                    return self._answer(refusal, read)
                cause = str(outcome) or type(outcome).__name__
                raise UnavailableError(
                    f"No answer from {self._shown_url} ({cause}). Is manyarms serving there?"
                ) from outcome
            yield Pause(pause)
            attempt += 1

    def _answer(self, response: httpx.Response, read: Callable[[Any], T]) -> T:
        """Raises the service's refusal, or UnavailableError if something else has answered."""
        answer, status, cause = _object_in(response), response.status_code, None
        if response.is_error and "code" in answer and "detail" in answer:
            raise error_of(answer, status)
        if response.is_success and (answer or status == httpx.codes.NO_CONTENT):
            try:
                return read(answer)
            except (KeyError, TypeError, ValueError) as error:
                cause = error
        raise UnavailableError(
            f"{self._shown_url} answered {status}, but not as manyarms does. "
            "Check the URL, and any proxy in between.",
            status=status,
        ) from cause


def backoff(attempt: int) -> float:
    return _FIRST_BACKOFF * 2.0 ** min(attempt, 7) * _jitter.uniform(0.5, 1)


def _asked_pause(outcome: object, share: float) -> float:
    """`Retry-After` counts whole seconds, so 1 means "soon", and is cut to a share of the time."""
    text = outcome.headers.get("Retry-After", "") if isinstance(outcome, httpx.Response) else ""
    seconds = float(text) if text.isdecimal() else 0.0
    return seconds if seconds > 1 else min(seconds, share * _jitter.uniform(0.75, 1))


def _object_in(response: httpx.Response) -> dict[str, Any]:
    try:
        body = json.loads(response.content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
