"""The two clients. They differ only in how they carry out an operation's steps."""

import asyncio
import atexit
import os
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import cache, partial, wraps
from multiprocessing.util import Finalize
from threading import Lock, Thread
from types import EllipsisType
from typing import Any, Concatenate, ParamSpec, Self, SupportsFloat, TypeVar, Unpack
from weakref import WeakSet

import httpx

from manyarms_client import deciding, forks, managing, wire
from manyarms_client.models import FeedbackOptions, ListedItem, Undelivered
from manyarms_client.outbox import Outbox, log_undelivered
from manyarms_client.session import Pause, Session, Steps

P = ParamSpec("P")
T = TypeVar("T")

_FLUSH_SECONDS = 5.0


class _BaseClient(ABC):
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float | None = None,
        bulk_timeout: float = 30.0,
        retries: int = 2,
        cooldown: float = 1.0,
        buffer_size: int = 10_000,
        on_undelivered: Callable[[Undelivered], object] = log_undelivered,
        http_options: dict[str, Any] | None = None,
    ) -> None:
        """
        Args:
            url: by default MANYARMS_URL, else http://127.0.0.1:8000.
            key: by default MANYARMS_KEY.
            timeout: seconds for one `choose` or `feedback`, retries included. By default 1 for
                `choose` and 3 for `feedback`, which may wait for Redis's replicas.
            bulk_timeout: the same for a batch or a management call.
            retries: how often a failed attempt is repeated, time permitting.
            cooldown: after an outage is met, seconds for which `default` is returned at once.
            buffer_size: how many events `feedback_later` may hold.
            on_undelivered: called with each such event that is given up on.
            http_options: for httpx's client, such as `verify`, `limits` or `transport`.
        """
        self._session = Session(url, key, timeout, bulk_timeout, retries, cooldown)
        self._new_outbox = partial(Outbox, self._session, buffer_size, on_undelivered)
        options = dict(http_options or {})
        headers = {**self._session.headers, **options.get("headers", {})}
        self._http_options: dict[str, Any] = options | {"headers": headers}
        _reopen_if_forked()
        self._open()

    def _open(self) -> None:
        self._outbox = self._new_outbox()
        _open_clients.add(self)

    @abstractmethod
    def _enqueue(self, body: bytes | None) -> None: ...

    def feedback_later(
        self,
        decision_id: str | EllipsisType | None = ...,
        reward: SupportsFloat | None = None,
        **options: Unpack[FeedbackOptions],
    ) -> None:
        """Like `feedback`, but returns at once. The event is sent in a batch, in the background."""
        _reopen_if_forked()
        self._enqueue(wire.feedback_body({"decision_id": decision_id, "reward": reward, **options}))

    @property
    def background_counts(self) -> Counter[str]:
        """The events of `feedback_later` by status, with `waiting` and `undelivered`."""
        _reopen_if_forked()
        return self._outbox.counts()


def _blocking(
    operation: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        _reopen_if_forked()
        return self._run(operation(self._session, *args, **kwargs))

    return method


class Client(_BaseClient):
    """The blocking client. Make one and share it: it is safe across threads and survives a fork."""

    choose = _blocking(deciding.choose)
    choose_batch = _blocking(deciding.choose_batch)
    feedback = _blocking(deciding.feedback)
    feedback_batch = _blocking(deciding.feedback_batch)
    list_experiments = _blocking(managing.list_experiments)
    get_experiment = _blocking(managing.get_experiment)
    put_experiment = _blocking(managing.put_experiment)
    set_arms = _blocking(managing.set_arms)
    update_arm = _blocking(managing.update_arm)
    import_history = _blocking(managing.import_history)
    stats = _blocking(managing.stats)
    reset_experiment = _blocking(managing.reset_experiment)
    delete_experiment = _blocking(managing.delete_experiment)
    get_item = _blocking(managing.get_item)
    _page_of_items = _blocking(managing.page_of_items)

    def list_items(self, name: str, *, search: str = "") -> Iterator[ListedItem]:
        """A catalogue's items, or those whose ids hold `search`. Pages are fetched as needed."""
        cursor = None
        while True:
            items, cursor = self._page_of_items(name, search, cursor)
            yield from items
            if cursor is None:
                return

    def flush(self, timeout: float = _FLUSH_SECONDS) -> bool:
        """Wait for the background feedback given so far. False if time ran out first."""
        _reopen_if_forked()
        return self._run(self._outbox.flush(timeout))

    def close(self, timeout: float = _FLUSH_SECONDS) -> None:
        """Flush, report what is still undelivered, and close the connections."""
        try:
            self.flush(timeout)
        finally:
            self._outbox.close()
            self._http.close()
            _open_clients.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> None:
        super()._open()
        self._http = httpx.Client(**self._http_options)

    def _enqueue(self, body: bytes | None) -> None:
        if self._outbox.add(body):
            _flush_when_child_ends(_pid)
            Thread(target=self._deliver, name="manyarms-feedback", daemon=True).start()

    def _deliver(self) -> None:
        try:
            self._run(self._outbox.deliver())
        except Exception:
            if not self._http.is_closed:  # else `close` has reported the events that were under way
                raise

    def _run(self, steps: Steps[T]) -> T:
        outcome: object = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: T = finished.value
                return result
            try:
                if isinstance(step, Pause):
                    time.sleep(step.seconds)
                else:
                    outcome = self._http.request(**step)
            except httpx.RequestError as error:
                outcome = error


def _awaiting(
    operation: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        _reopen_if_forked()
        return await self._run(operation(self._session, *args, **kwargs))

    return method


class AsyncClient(_BaseClient):
    """`Client` for asyncio. Use it in one event loop a process, and close it before that ends."""

    choose = _awaiting(deciding.choose)
    choose_batch = _awaiting(deciding.choose_batch)
    feedback = _awaiting(deciding.feedback)
    feedback_batch = _awaiting(deciding.feedback_batch)
    list_experiments = _awaiting(managing.list_experiments)
    get_experiment = _awaiting(managing.get_experiment)
    put_experiment = _awaiting(managing.put_experiment)
    set_arms = _awaiting(managing.set_arms)
    update_arm = _awaiting(managing.update_arm)
    import_history = _awaiting(managing.import_history)
    stats = _awaiting(managing.stats)
    reset_experiment = _awaiting(managing.reset_experiment)
    delete_experiment = _awaiting(managing.delete_experiment)
    get_item = _awaiting(managing.get_item)
    _page_of_items = _awaiting(managing.page_of_items)

    async def list_items(self, name: str, *, search: str = "") -> AsyncIterator[ListedItem]:
        """A catalogue's items, or those whose ids hold `search`. Use it with `async for`."""
        cursor = None
        while True:
            items, cursor = await self._page_of_items(name, search, cursor)
            for item in items:
                yield item
            if cursor is None:
                return

    async def flush(self, timeout: float = _FLUSH_SECONDS) -> bool:  # noqa: ASYNC109
        """Wait for the background feedback given so far. False if time ran out first."""
        _reopen_if_forked()
        return await self._run(self._outbox.flush(timeout))

    async def aclose(self, timeout: float = _FLUSH_SECONDS) -> None:  # noqa: ASYNC109
        """Flush, report what is still undelivered, and close the connections."""
        try:
            await self.flush(timeout)
        finally:
            self._outbox.close()
            if self._delivery and self._delivery.cancel():
                await asyncio.wait([self._delivery])
            await self._http.aclose()
            _open_clients.discard(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _open(self) -> None:
        super()._open()
        self._http = httpx.AsyncClient(**self._http_options)
        self._delivery: asyncio.Task[None] | None = None

    def _enqueue(self, body: bytes | None) -> None:
        asyncio.get_running_loop()  # outside the loop, fail before the event is taken
        if self._outbox.add(body):
            self._delivery = asyncio.create_task(self._run(self._outbox.deliver()))
            self._delivery.add_done_callback(self._report_if_cancelled)

    def _report_if_cancelled(self, delivery: asyncio.Task[None]) -> None:
        _reopen_if_forked()
        if delivery.cancelled() and delivery is self._delivery:  # the loop is ending
            self._outbox.close()

    async def _run(self, steps: Steps[T]) -> T:
        outcome: object = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: T = finished.value
                return result
            try:
                if isinstance(step, Pause):
                    await asyncio.sleep(step.seconds)
                else:
                    outcome = await self._http.request(**step)
            except httpx.RequestError as error:
                outcome = error


_open_clients: WeakSet[_BaseClient] = WeakSet()
_pid, _reopening = os.getpid(), Lock()


def _reopen_if_forked() -> None:
    """A forked child must neither share its parent's sockets nor resend its feedback.

    Every call checks, since a server that forks in C, as uWSGI does, may skip Python's hooks.
    """
    global _pid
    if _pid == os.getpid():
        return
    with _reopening:
        if _pid != os.getpid():
            for client in list(_open_clients):
                forks.inherited.append(vars(client).copy())
                forks.empty_pools(client._http_options)
                client._open()
            _pid = os.getpid()


def _blocking_clients() -> list[Client]:
    return [client for client in list(_open_clients) if isinstance(client, Client)]


@atexit.register
def _close_all() -> None:
    for client in _blocking_clients():
        client.close()


@cache
def _flush_when_child_ends(pid: int) -> None:
    """A child of `multiprocessing` ends without running `atexit`."""

    def flush() -> None:
        for client in _blocking_clients():
            if not client.flush():
                client.close(0)

    Finalize(None, flush, exitpriority=0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_if_forked)
