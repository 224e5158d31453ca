"""The way in to the engine: sends each item to its experiment's lane."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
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
from service.serving import rewarding
from service.serving.calls import Call, Choice, Feedback
from service.serving.commit_queue import Lane
from service.serving.committer import Shared
from service.serving.pace import Pace
from service.state.state import View
from service.state.store_health import StoreHealth
from service.store.connections.node import Node
from service.store.format.ids import parse_id
from service.store.format.keys import key_of
from service.store.store import Store

log = logging.getLogger(__name__)

Done = Callable[[list[Any]], None]
"""Takes each item's result, in order: a reply, or a ServiceError."""

_SUGGESTED_AMONG = 200
_GIVEN_SECONDS, _LONG_STEP_SECONDS = 0.003, 0.01
LANES_AT_ONCE = 25
"""For work on every experiment, so that no round trip and no turn of the loop is long."""


class Engine:
    def __init__(self, store: Store, seed: int | None = None) -> None:
        self.store, self.health = store, StoreHealth(store.topology)
        self.lanes: dict[bytes, Lane] = {}
        self._named: dict[str, Lane] = {}
        self._shared = Shared(
            store, self.spawn, self.unknown, Pace(np.random.default_rng(seed), store.monotonic)
        )
        self._tasks: set[asyncio.Task[None]] = set()
        self._items = self._bytes = 0
        store.topology.on_failure = self._stop_waiting

    @property
    def busy(self) -> bool:
        return self._shared.pace.busy

    def choose(
        self, requests: Sequence[ChooseRequest | ServiceError], size: int, done: Done
    ) -> None:
        """`size` is that of the request's body. Raises Overloaded, and then never calls `done`."""
        call = self._admit(len(requests), size, done)
        name, lane, open_ = None, None, False
        payload, room = 0, limits.PAYLOAD_BYTES
        for index, request in enumerate(requests):
            if isinstance(request, ServiceError):
                call.answer(index, request)
                continue
            if request["experiment"] != name or lane is None:
                lane = self.lane(name := request["experiment"])
                if open_ := self.store.topology.node_for(lane.keys.slot).up:
                    lane.start()
                payload = (
                    lane.view.experiment.payload_bytes if lane.view and len(requests) > 1 else 0
                )
            if payload and (room := room - payload * (request.get("count") or 1)) < 0:
                call.answer(index, _too_much_payload())
            elif open_:
                lane.choices.append(Choice(call, index, request))
            else:
                lane.fall_back(_unavailable(), [Choice(call, index, request)])
                self._release(lane)

    def feedback(
        self, requests: Sequence[FeedbackRequest | ServiceError], size: int, done: Done
    ) -> None:
        call, now = self._admit(len(requests), size, done), self.store.monotonic()
        lane: Lane | None = None
        for index, request in enumerate(requests):
            try:
                if isinstance(request, ServiceError):
                    raise request
                check_form(request)
                recent = self._shared.recent.get(request.get("decision_id") or "")
                key = recent[0] if recent and "experiment" not in request else _key_in(request)
            except ServiceError as error:
                call.answer(index, error)
                continue
            if key is None:
                call.answer(index, rewarding.RECEIPTS["ignored"])
                continue
            if lane is None or key != lane.keys.key:
                (lane := self.lanes.get(key) or self._new_lane(key)).start()
            lane.feedbacks.append(Feedback(call, index, request, recent, now))

    def lane(self, name: str) -> Lane:
        """Start it, or sync it, before awaiting anything: an idle lane of nothing is dropped."""
        lane = self._named.get(name)
        if lane is None:
            lane = self.lanes.get(key := key_of(name)) or self._new_lane(key)
            if lane.view:
                self._named[name] = lane
        return lane

    async def synced(self, name: str) -> tuple[Lane, View]:
        """The experiment as it is now."""
        view = await (lane := self.lane(name)).sync()
        if view is None:
            raise self.unknown(name)
        return lane, view

    async def all_synced(self, prefix: str = "") -> list[tuple[Lane, View]]:
        """By name. Raises if any cannot be read."""
        names = sorted(name for name in await self.store.registered() if name.startswith(prefix))
        found = []
        for start in range(0, len(names), LANES_AT_ONCE):
            lanes = [self.lane(name) for name in names[start : start + LANES_AT_ONCE]]
            views = await asyncio.gather(*[lane.sync() for lane in lanes])
            found += [(lane, view) for lane, view in zip(lanes, views, strict=True) if view]
        for _, view in found:
            await self.fold(view)
        return found

    def unknown(self, name: str) -> UnknownExperiment:
        known = []
        if len(self.lanes) <= _SUGGESTED_AMONG:
            known = [lane.view.experiment.name for lane in self.lanes.values() if lane.view]
        return UnknownExperiment(
            f"There is no experiment {name!r}{suggestion(name, known)}. "
            "Create it with PUT /experiments/{name}."
        )

    async def give_way(self) -> None:
        """Between the steps of a long job. A request takes several turns of the loop, not one."""
        await asyncio.sleep(_GIVEN_SECONDS if self._shared.pace.calls else 0)

    async def rest(self, worked: float) -> None:
        """After a step that took so many seconds. If that is long, requests get up to as long."""
        until = time.monotonic() + worked
        await asyncio.sleep(_GIVEN_SECONDS if (long := worked > _LONG_STEP_SECONDS) else 0)
        while long and self._shared.pace.calls and time.monotonic() < until:
            await self.give_way()

    async def fold(self, view: View) -> None:
        """As a step of a job on many experiments."""
        started = time.monotonic()
        view.fold()
        await self.rest(time.monotonic() - started)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)

    async def close(self) -> None:
        if tasks := self._tasks | {lane.task for lane in self.lanes.values() if lane.task}:
            await asyncio.wait(tasks, timeout=2)
        await self.store.topology.close()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Unavailable):
            log.error("Background work failed", exc_info=error)

    def _new_lane(self, key: bytes) -> Lane:
        lane = self.lanes[key] = Lane(self._shared, key, self._release)
        return lane

    def _release(self, lane: Lane) -> None:
        """Lanes are made for any name or id that is sent, so those that hold nothing must go."""
        empty = lane.view is None and lane.lost is None and lane.task is None
        if empty and self.lanes.get(lane.keys.key) is lane:
            del self.lanes[lane.keys.key]
            self._named.pop(lane.name, None)

    def _admit(self, items: int, size: int, done: Done) -> Call:
        if self._items + items > limits.WAITING_ITEMS or self._bytes + size > limits.WAITING_BYTES:
            raise Overloaded("This worker has too much waiting; try again, or add workers.")
        pace = self._shared.pace

        def finish(results: list[Any]) -> None:
            self._items -= items
            self._bytes -= size
            pace.calls -= 1
            done(results)

        self._items += items
        self._bytes += size
        pace.calls += 1
        if not items:
            finish([])
        return Call(items, finish)

    def _stop_waiting(self, node: Node) -> None:
        for lane in list(self.lanes.values()):
            if lane.task and self.store.topology.node_for(lane.keys.slot) is node:
                lane.fall_back(_unavailable())


def _key_in(request: FeedbackRequest) -> bytes | None:
    """Of the experiment that feedback is for; None for a fallback's null id."""
    experiment, text = request.get("experiment"), request.get("decision_id")
    named = None if experiment is None else key_of(experiment)
    if text is None:
        # A fallback is not stored, so its unit's latest decision would be an unrelated one.
        return None if "decision_id" in request else named
    if (id_ := parse_id(text)) is None:
        raise rewarding.not_issued()
    if named not in (None, id_.key):
        raise InvalidRequest("experiment: the decision_id is from another one.")
    return id_.key


def _too_much_payload() -> LimitExceeded:
    return LimitExceeded(
        f"This batch's payloads could pass {limits.PAYLOAD_BYTES >> 20} MiB; send smaller batches."
    )


def _unavailable() -> Unavailable:
    return Unavailable("Redis cannot be reached, and this worker has not seen the experiment.")
