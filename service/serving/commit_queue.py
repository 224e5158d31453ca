"""One experiment's queue in one worker. All that waits goes into the next commit together."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence

from service.domain.errors import ServiceError, Unavailable
from service.serving.calls import (
    Batch,
    Call,
    Choice,
    Feedback,
    Item,
    Result,
    Void,
    answer_to,
    deliver,
)
from service.serving.committer import Committer, Shared
from service.serving.fallback import Fallback
from service.state import worker_metrics
from service.state.state import View
from service.store.store import Refused, Unwritable

log = logging.getLogger(__name__)

_COMMIT_ITEMS = 2_000
_COMMIT_CELLS = 2**22
"""Slots x arms to be drawn for one commit, so that the worker is never busy with it for long."""
_LOAD_SECONDS, _FIRST_LOAD_SECONDS = 1.0, 5.0
"""How long requests wait for a large state to load; longer with nothing to fall back on."""
_NOTHING = Batch([], [], [], [])


class Lane(Committer):
    def __init__(self, shared: Shared, key: bytes, on_empty: Callable[["Lane"], None]) -> None:
        """`on_empty` is told when the lane stops and has no experiment."""
        super().__init__(shared, key)
        self.fallback = Fallback()
        self.choices: deque[Choice] = deque()
        self.feedbacks: list[Feedback] = []
        self.task: asyncio.Task[None] | None = None
        """While anything waits."""
        self._voids: list[Void] = []
        self._syncs: list[Item] = []
        self._in_flight = _NOTHING
        self._asked = False
        """Whether a request was turned away during this load, and so will probably be back."""
        self._on_empty = on_empty

    @property
    def awaited(self) -> bool:
        batch = self._in_flight
        return bool(
            self.choices or self.feedbacks or batch.choices or batch.feedbacks or self._asked
        )

    def start(self) -> None:
        """Serves what is added to `choices` and `feedbacks` before the next await."""
        if self.task is None:
            self.task = self._shared.loop.create_task(self._run())

    async def sync(self) -> View | None:
        """The view, with all that was committed before this call."""
        await self._await_items(1, lambda call: self._syncs.append(Item(call, 0)))
        return self.view

    async def void(self, decisions: Sequence[tuple[bytes, int]], served: bool = False) -> None:
        """With `served`, make sure instead that they are not void."""

        def queue(call: Call) -> None:
            self._voids += [Void(call, i, *each, served) for i, each in enumerate(decisions)]

        await self._await_items(len(decisions), queue)

    def fall_back(self, error: Unavailable, choices: Sequence[Choice] | None = None) -> None:
        """Answer without Redis: these choices, or else all that wait."""
        if choices is None:
            choices = [*self._in_flight.choices, *self.choices]
            self.choices.clear()
        view = self.view or self.lost
        for choice in choices:
            if choice.answered:
                continue
            try:
                result: Result = self.fallback.decide(view, choice.request) if view else error
            except ServiceError as refusal:
                result = refusal
            if isinstance(result, dict):
                worker_metrics.FALLBACKS.inc()
            choice.call.answer(choice.index, result)

    async def _await_items(self, items: int, queue: Callable[[Call], None]) -> None:
        self.start()
        results: list[Result] = await answer_to(lambda done: queue(Call(items, done)))
        for result in results:
            if isinstance(result, ServiceError):
                raise result

    async def _run(self) -> None:
        try:
            while self.choices or self.feedbacks or self._voids or self._syncs:
                batch = self._in_flight = self._take()
                try:
                    await self._serve(batch)
                    self.choices.extendleft(reversed(batch.choices))
                except Exception as error:
                    self._fail(batch, error)
        finally:
            self._in_flight, self.task = _NOTHING, None
            if self.view is None:
                self._on_empty(self)

    async def _serve(self, batch: Batch) -> None:
        node = self.store.topology.node_for(self.keys.slot)
        if (
            node.decisions_blocked_by
            and (node := await self.store.primary_of(self.keys)).decisions_blocked_by
        ):
            await self._repeat_or_fall_back(
                batch, error := Unwritable(node.decisions_blocked_by.beginning)
            )
            # What a demoted server holds may be out of date.
            if node.demoted:
                raise error
            if not (batch.feedbacks or batch.voids or batch.syncs):
                return
        try:
            await self.serve(batch)
        except Unwritable as refusal:
            await self._repeat_or_fall_back(batch, refusal)
            raise

    async def _repeat_or_fall_back(self, batch: Batch, error: Unwritable) -> None:
        """A sticky unit, or a retried request, keeps its decision for as long as Redis answers."""
        if batch.choices:
            await self.serve_stored(batch)
            self.fall_back(error, batch.choices)
            batch.choices = []

    async def _load(self, size: int) -> bool:
        seconds = _LOAD_SECONDS if self.view else _FIRST_LOAD_SECONDS
        timer: asyncio.TimerHandle

        def turn_away() -> None:
            nonlocal timer
            timer = self._shared.loop.call_later(seconds, turn_away)
            self._asked, batch = self.awaited, self._in_flight
            error = Unavailable("This worker is still loading the experiment; try again.")
            self.fall_back(error)
            deliver([(each, error) for each in (*batch.feedbacks, *self.feedbacks)])
            batch.feedbacks, self.feedbacks = [], []

        timer = self._shared.loop.call_later(seconds, turn_away)
        try:
            return await super()._load(size)
        finally:
            timer.cancel()
            self._asked = False

    def _take(self) -> Batch:
        choices: list[Choice] = []
        cells = 0
        while self.choices and len(choices) < _COMMIT_ITEMS and cells < _COMMIT_CELLS:
            choices.append(choice := self.choices.popleft())
            if len(choice.request) > 1:
                arms = len(self.view.experiment.arms) if self.view else 1
                cells += (arms + 200) * (choice.request.get("count") or 1)
        feedbacks = self.feedbacks[:_COMMIT_ITEMS]
        del self.feedbacks[:_COMMIT_ITEMS]
        batch = Batch(choices, feedbacks, self._voids, self._syncs)
        self._voids, self._syncs = [], []
        return batch

    def _fail(self, batch: Batch, error: Exception) -> None:
        if isinstance(error, Unwritable):
            self.fall_back(error, batch.choices)
        elif isinstance(error, Unavailable):
            self.fall_back(error, batch.choices)
            if isinstance(error, Refused) or not self.store.topology.node_for(self.keys.slot).up:
                # Those behind it would each wait as long, only to fail in turn.
                self.fall_back(error)
                batch.feedbacks += self.feedbacks
                self.feedbacks.clear()
        elif not isinstance(error, ServiceError):
            log.exception("A commit failed")
            # The view may be half changed, so it is read afresh.
            self.view, error = None, ServiceError("The service failed; its log has the cause.")
        items = (*batch.choices, *batch.feedbacks, *batch.voids, *batch.syncs)
        deliver([(item, error) for item in items])
