"""One experiment's queue in one worker. All that waits goes into the next commit together."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from service.domain.errors import ServiceError, Unavailable
from service.serving.calls import Batch, QueuedChoice, QueuedFeedback, Result, refuse
from service.serving.committer import Committer, Shared, Stored
from service.serving.fallback import Fallback
from service.serving.voiding import Decisions, Mark, Voiding
from service.state import worker_metrics
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format.journal import Content
from service.store.messages import Lookups, Writes
from service.store.sending import Refused, Unwritable, confirm
from service.store.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

_COMMIT_ITEMS = 2_000
_COMMIT_CELLS = 2**22
"""Slots x arms to be drawn for one commit, so that the worker is never busy with it for long."""
_LOAD_SECONDS, _FIRST_LOAD_SECONDS = 1.0, 5.0
"""How long requests wait for a large state to load; longer with nothing to fall back on."""
_APPEND_MS = 5_000


class CommitQueue:
    """Runs all that reads or changes a `LocalCopy` in one task, so that nothing needs a lock.

    That is batches of choices and feedback and, between them, rarer jobs such as a new definition.
    """

    def __init__(
        self, shared: Shared, store: Store, key: bytes, on_idle: Callable[["CommitQueue"], None]
    ) -> None:
        self.copy = LocalCopy(store, key, self._is_awaited, self._limiting_waits)
        self.fallback = Fallback()
        self.task: asyncio.Task[None] | None = None
        """The task that empties the queue. None while nothing waits."""
        self.voiding = Voiding(self.copy)
        self._committer = Committer(shared, self.copy, self.voiding)
        self._loop, self._on_idle = shared.loop, on_idle
        self._choices: deque[QueuedChoice] = deque()
        self._feedbacks: list[QueuedFeedback] = []
        self._jobs: deque[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = deque()
        self._next_sync: asyncio.Future[Any] | None = None
        self._in_flight = Batch([], [])
        self._turned_away = False
        """Whether a request gave up during this load, and so will probably be back."""

    def add_choice(self, queued: QueuedChoice) -> None:
        self._choices.append(queued)
        self.task = self.task or self._loop.create_task(self._run())

    def add_feedback(self, queued: QueuedFeedback) -> None:
        self._feedbacks.append(queued)
        self.task = self.task or self._loop.create_task(self._run())

    async def sync(self) -> State | None:
        """The state, with all that was committed before this call. Callers share one read."""
        if self._next_sync is None or self._next_sync.done():
            self._next_sync = self._add_job(lambda: self.copy.read(Lookups()))
        await _result_of(self._next_sync)
        return self.copy.state

    async def append(self, based_on: State, content: Content, writes: Writes) -> bool:
        """Commit a definition or an import. False if another change came first."""
        expected = based_on.epoch_and_version

        async def commit() -> Stored | None:
            state, deadline = self.copy.state, self.copy.now + _APPEND_MS
            if state is None or state.epoch_and_version != expected:
                return None
            return await self._committer.commit(state, content, writes, deadline, durable=True)

        if stored := await _result_of(self._add_job(commit)):
            await confirm(stored.replicated)
        return stored is not None

    async def mark(self, decisions: Decisions, mark: Mark) -> None:
        stored = await _result_of(self._add_job(lambda: self._committer.mark(decisions, mark)))
        await confirm(stored.replicated)

    def fall_back(self, error: Unavailable, choices: Sequence[QueuedChoice] | None = None) -> None:
        """Answer without Redis: these choices, or else all that wait."""
        if choices is None:
            choices = [*self._in_flight.choices, *self._choices]
            self._choices.clear()
        state = self.copy.state or self.copy.lost
        for queued in choices:
            if queued.answered:
                continue
            try:
                result: Result = self.fallback.decide(state, queued.request) if state else error
            except ServiceError as refusal:
                result = refusal
            if isinstance(result, dict):
                worker_metrics.FALLBACKS.inc()
            queued.call.answer(queued.index, result)

    def _add_job(self, job: Callable[[], Awaitable[T]]) -> asyncio.Future[T | ServiceError]:
        self._jobs.append((job, result := self._loop.create_future()))
        self.task = self.task or self._loop.create_task(self._run())
        return result

    async def _run(self) -> None:
        try:
            while self._choices or self._feedbacks or self._jobs:
                if self._jobs:
                    await self._run_job(*self._jobs.popleft())
                if self._choices or self._feedbacks:
                    batch = self._in_flight = self._take()
                    try:
                        await self._serve(batch)
                        self._choices.extendleft(reversed(batch.choices))
                    except Exception as error:
                        self._fail(batch, error)
                    self._in_flight = Batch([], [])
        finally:
            self.task = None
            self._on_idle(self)

    async def _run_job(
        self, job: Callable[[], Awaitable[Any]], result: asyncio.Future[Any]
    ) -> None:
        if result is self._next_sync:
            self._next_sync = None
        waiting = len(self._jobs)
        try:
            node = await self.copy.store.primary_of(self.copy.keys)
            # What a demoted server holds may be out of date.
            if node.demoted and node.decisions_blocked_by:
                raise Unwritable(node.decisions_blocked_by.beginning)
            result.set_result(await job())
        except Exception as error:
            result.set_result(failure := self._fail(Batch([], []), error))
            # Redis is down, so the jobs behind this one fail now, not after a timeout each.
            while waiting and not self.copy.node.up:
                (_, result), waiting = self._jobs.popleft(), waiting - 1
                result.set_result(failure)

    async def _serve(self, batch: Batch) -> None:
        if (node := self.copy.node).demoted:
            node = await self.copy.store.primary_of(self.copy.keys)
        if node.decisions_blocked_by:
            error = Unwritable(node.decisions_blocked_by.beginning)
            await self._repeat_or_fall_back(batch, error)
            if node.demoted:
                raise error
            if not batch.feedbacks:
                return
        try:
            await self._committer.serve(batch)
        except Unwritable as refusal:
            await self._repeat_or_fall_back(batch, refusal)
            raise

    async def _repeat_or_fall_back(self, batch: Batch, error: Unwritable) -> None:
        """A sticky unit, or a retried request, keeps its decision for as long as Redis answers."""
        if batch.choices:
            await self._committer.serve_repeats(batch.choices)
            self.fall_back(error, batch.choices)
            batch.choices = []

    def _take(self) -> Batch:
        choices: list[QueuedChoice] = []
        arms, cells = len(self.copy.state.experiment.arms) if self.copy.state else 1, 0
        while self._choices and len(choices) < _COMMIT_ITEMS and cells < _COMMIT_CELLS:
            choices.append(queued := self._choices.popleft())
            if len(queued.request) > 1:  # those that name only the experiment share one draw
                cells += (arms + 200) * (queued.request.get("count") or 1)
        feedbacks = self._feedbacks[:_COMMIT_ITEMS]
        del self._feedbacks[:_COMMIT_ITEMS]
        return Batch(choices, feedbacks)

    def _fail(self, batch: Batch, error: Exception) -> ServiceError:
        """Answer the batch as well as can be. Returns the error as callers may see it."""
        if not isinstance(error, ServiceError):
            log.exception("A commit failed")
            # The state may be half changed, so it is read afresh.
            self.copy.state = None
            error = ServiceError("The service failed; its log has the cause.")
        if isinstance(error, Unavailable):
            self.fall_back(error, batch.choices)
            hopeless = isinstance(error, Refused) or not self.copy.node.up
            if hopeless and not isinstance(error, Unwritable):
                # The requests still in the queue fail now, not after a timeout each.
                self._turn_away(error)
        refuse([*batch.choices, *batch.feedbacks], error)
        return error

    def _turn_away(self, error: Unavailable) -> None:
        self.fall_back(error)
        refuse([*self._in_flight.feedbacks, *self._feedbacks], error)
        self._in_flight.feedbacks, self._feedbacks = [], []

    def _is_awaited(self) -> bool:
        batch = self._in_flight
        waiting = self._choices or self._feedbacks or batch.choices or batch.feedbacks
        return bool(waiting or self._turned_away)

    @contextmanager
    def _limiting_waits(self) -> Iterator[None]:
        """While a large state loads, turn away at intervals the requests that wait for it."""
        seconds = _LOAD_SECONDS if self.copy.state else _FIRST_LOAD_SECONDS
        timer: asyncio.TimerHandle

        def time_is_up() -> None:
            nonlocal timer
            timer = self._loop.call_later(seconds, time_is_up)
            self._turned_away = self._is_awaited()
            self._turn_away(Unavailable("This worker is still loading the experiment; try again."))

        timer = self._loop.call_later(seconds, time_is_up)
        try:
            yield
        finally:
            timer.cancel()
            self._turned_away = False


async def _result_of(job: asyncio.Future[T | ServiceError]) -> T:
    """The job goes on if its caller is cancelled."""
    if isinstance(result := await asyncio.shield(job), ServiceError):
        raise result
    return result
