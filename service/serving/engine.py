"""The entry to serving: sends each request of a call to its experiment's commit queue."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from service.domain import limits
from service.domain.decisions import ChooseRequest, FeedbackRequest
from service.domain.errors import (
    InvalidRequest,
    LimitExceeded,
    Overloaded,
    ServiceError,
    Unavailable,
    UnknownExperiment,
)
from service.domain.outcomes import check_form
from service.domain.parsing import suggestion
from service.serving.calls import Call, QueuedChoice, QueuedFeedback
from service.serving.commit_queue import CommitQueue
from service.serving.committer import Shared
from service.serving.feedback import RECEIPTS, not_issued
from service.serving.pace import Pace
from service.state.state import State
from service.state.store_health import StoreHealth
from service.store.connections.node import Node
from service.store.format.ids import parse_id
from service.store.format.keys import key_of
from service.store.store import Store

Done = Callable[[list[Any]], None]
"""Takes each request's result, in order: a reply, or a ServiceError."""

_SUGGESTED_AMONG = 200
EXPERIMENTS_AT_ONCE = 25
"""Jobs that visit every experiment take this many at a time, so that requests never wait long."""


class Engine:
    """One for each worker. It has a `CommitQueue` for each experiment that it knows."""

    def __init__(self, store: Store, seed: int | None = None) -> None:
        self.store, self.health = store, StoreHealth(store.topology)
        self.pace = Pace(np.random.default_rng(seed), store.monotonic)
        self._queues: dict[bytes, CommitQueue] = {}
        self._by_name: dict[str, CommitQueue] = {}
        self._shared = Shared(self.unknown, self.pace)
        self._items = self._bytes = 0
        store.topology.on_failure = self._stop_waiting

    def choose(
        self, requests: Sequence[ChooseRequest | ServiceError], size: int, done: Done
    ) -> None:
        """`size` is that of the request's body. Raises Overloaded, and then never calls `done`."""
        call = self._admit(len(requests), size, done)
        name, queue, reachable = None, None, False
        payload, room = 0, limits.PAYLOAD_BYTES
        for index, request in enumerate(requests):
            if isinstance(request, ServiceError):
                call.answer(index, request)
                continue
            if request["experiment"] != name or queue is None:
                queue = self.queue(name := request["experiment"])
                reachable, state = queue.copy.node.up, queue.copy.state
                payload = state.experiment.payload_bytes if state and len(requests) > 1 else 0
            if payload and (room := room - payload * (request.get("count") or 1)) < 0:
                call.answer(index, _too_much_payload())
            elif reachable:
                queue.add_choice(QueuedChoice(call, index, request))
            else:
                queue.fall_back(_unavailable(), [QueuedChoice(call, index, request)])
                self._drop_if_empty(queue)

    def feedback(
        self, requests: Sequence[FeedbackRequest | ServiceError], size: int, done: Done
    ) -> None:
        """As `choose`."""
        call, now = self._admit(len(requests), size, done), self.store.monotonic()
        key: bytes | None
        for index, request in enumerate(requests):
            try:
                if isinstance(request, ServiceError):
                    raise request
                check_form(request)
                recent = self._shared.recent.get(request.get("decision_id") or "")
                if recent and "experiment" not in request:
                    (key, _, _), _ = recent
                else:
                    key = _key_in(request)
            except ServiceError as error:
                call.answer(index, error)
                continue
            if key is None:
                call.answer(index, RECEIPTS["ignored"])
            else:
                queue = self._queues.get(key) or self._new_queue(key)
                queue.add_feedback(QueuedFeedback(call, index, request, recent, now))

    @property
    def queues(self) -> list[CommitQueue]:
        return list(self._queues.values())

    def known_names(self) -> list[str]:
        """The experiments that this worker has loaded."""
        return [queue.copy.name for queue in self._queues.values() if queue.copy.state]

    def queue(self, name: str) -> CommitQueue:
        """Give it work at once: a queue that has no experiment is dropped when it falls idle."""
        queue = self._by_name.get(name)
        if queue is None:
            queue = self._queues.get(key := key_of(name)) or self._new_queue(key)
            if queue.copy.state:
                self._by_name[name] = queue
        return queue

    def is_loading(self, name: str) -> bool:
        return bool((queue := self._queues.get(key_of(name))) and queue.copy.loading)

    async def synced(self, name: str) -> tuple[CommitQueue, State]:
        """The experiment as it is now."""
        state = await (queue := self.queue(name)).sync()
        if state is None:
            raise self.unknown(name)
        return queue, state

    def unknown(self, name: str) -> UnknownExperiment:
        known = self.known_names() if len(self._queues) <= _SUGGESTED_AMONG else []
        return UnknownExperiment(
            f"There is no experiment {name!r}{suggestion(name, known)}. "
            "Create it with PUT /experiments/{name}."
        )

    async def close(self) -> None:
        committing = {queue.task for queue in self.queues if queue.task}
        if tasks := committing | self._shared.saving_snapshots:
            await asyncio.wait(tasks, timeout=2)
        await self.store.topology.close()

    def _new_queue(self, key: bytes) -> CommitQueue:
        queue = self._queues[key] = CommitQueue(self._shared, self.store, key, self._drop_if_empty)
        return queue

    def _drop_if_empty(self, queue: CommitQueue) -> None:
        """A queue is made for any name or id that is sent, so those that hold nothing must go."""
        copy = queue.copy
        if not (copy.state or copy.lost or queue.task) and self._queues.get(copy.keys.key) is queue:
            del self._queues[copy.keys.key]
            self._by_name.pop(copy.name, None)

    def _admit(self, items: int, size: int, done: Done) -> Call:
        if self._items + items > limits.WAITING_ITEMS or self._bytes + size > limits.WAITING_BYTES:
            raise Overloaded("This worker has too much waiting; try again, or add workers.")

        def finish(results: list[Any]) -> None:
            self._items -= items
            self._bytes -= size
            self.pace.calls -= 1
            done(results)

        self._items += items
        self._bytes += size
        self.pace.calls += 1
        if not items:
            finish([])
        return Call(items, finish)

    def _stop_waiting(self, node: Node) -> None:
        for queue in self.queues:
            if queue.task and queue.copy.node is node:
                queue.fall_back(_unavailable())


def _key_in(request: FeedbackRequest) -> bytes | None:
    """The key of the experiment that the feedback is for. None for a fallback's null id."""
    experiment, text = request.get("experiment"), request.get("decision_id")
    named = None if experiment is None else key_of(experiment)
    if text is None:
        # A fallback is not stored, so its unit's latest decision would be an unrelated one.
        return None if "decision_id" in request else named
    if (id_ := parse_id(text)) is None:
        raise not_issued()
    if named not in (None, id_.key):
        raise InvalidRequest("experiment: the decision_id is from another one.")
    return id_.key


def _too_much_payload() -> LimitExceeded:
    return LimitExceeded(
        f"This batch's payloads could pass {limits.PAYLOAD_BYTES >> 20} MiB; send smaller batches."
    )


def _unavailable() -> Unavailable:
    return Unavailable("Redis cannot be reached, and this worker has not seen the experiment.")
