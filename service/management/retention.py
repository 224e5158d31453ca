"""Drops the log when its retention ends or, when Redis is short of memory, oldest closed first."""

import heapq
import math
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from service.serving.commit_queue import Lane
from service.serving.engine import Engine
from service.store.format.digests import unit_members

_CHUNKS_AT_ONCE = 128


class _Oldest(NamedTuple):
    """When a log's oldest window closes, for as long as its design is this one."""

    experiment: object = None
    closes: float = 0.0
    seen: bool = False
    """If not, that is only the earliest that it can be."""


class Retention:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store
        self._known: WeakKeyDictionary[Lane, _Oldest] = WeakKeyDictionary()

    async def expire(self, lane: Lane) -> None:
        if lane.view is None:
            return
        # Fixed now, or a busy experiment would never be done and others would get no turn.
        before = lane.now - 1000 * (retention := lane.view.experiment.definition.retention)
        while await self._trim(lane, before):
            if lane.view is None or lane.view.experiment.definition.retention != retention:
                return

    async def make_room(self) -> None:
        topology = self._store.topology
        for node in topology.nodes:
            if not (node.up and node.memory.nearly_full):
                continue
            queue = [
                (closes, key, lane)
                for key, lane in self._engine.lanes.items()
                if topology.node_for(lane.keys.slot) is node
                and (closes := self._oldest(lane).closes) < lane.now
            ]
            heapq.heapify(queue)
            while node.memory.nearly_full and queue:
                # Where a log's age is not known yet, its turn only finds that out.
                _, key, lane = heapq.heappop(queue)
                await self._trim(lane, lane.now)
                await node.inspect()
                if (closes := self._oldest(lane).closes) < lane.now:
                    heapq.heappush(queue, (closes, key, lane))

    def _oldest(self, lane: Lane) -> _Oldest:
        if lane.view is None:
            return _Oldest(closes=math.inf)
        known = self._known.get(lane)
        return known if known and known.experiment is lane.view.experiment else _Oldest()

    async def _trim(self, lane: Lane, before: float) -> bool:
        """Drop some of the chunks that closed before this time. False if there are none."""
        (_, closes, seen), view = self._oldest(lane), lane.view
        if view is None or closes >= before:
            return False
        experiment, epoch = view.experiment, view.position.epoch
        stretch = await self._store.read_log(lane.keys, epoch, 0, _CHUNKS_AT_ONCE if seen else 1)
        if stretch is None:
            await lane.sync()
            return False
        now, chunks = stretch.now, stretch.chunks
        expired = list(takewhile(lambda chunk: seen and chunk.deadline < min(before, now), chunks))
        if expired:
            members = [member for chunk in expired for member in unit_members(chunk)]
            await self._store.trim_log(lane.keys, epoch, expired[-1], members)
        if seen := len(expired) < len(chunks):
            closes = chunks[len(expired)].deadline
        elif chunks:
            closes = chunks[-1].deadline
        else:
            closes = now + experiment.sticky_ms + 1000 * experiment.reward.window
        self._known[lane] = _Oldest(experiment, closes, seen)
        return True
