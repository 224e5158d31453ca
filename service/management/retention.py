"""Drops the log when its retention ends, or earlier if Redis is short of memory."""

import heapq
import math
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from service.serving.engine import Engine
from service.state.experiment import Experiment
from service.state.local_copy import LocalCopy

_CHUNKS_AT_ONCE = 128


class _Oldest(NamedTuple):
    """When a log's oldest window closes."""

    closes: float = 0.0
    seen: bool = False
    """If not, that is only the earliest that it can be."""


class Retention:
    """Trims the logs of the experiments that one worker knows."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store
        self._known: WeakKeyDictionary[Experiment, _Oldest] = WeakKeyDictionary()

    async def expire(self, copy: LocalCopy) -> None:
        retention = _retention_of(copy)
        # Fixed now, or a busy experiment would never be done and others would get no turn.
        before = copy.now - 1000 * retention
        while _retention_of(copy) == retention and await self._trim(copy, before):
            pass

    async def make_room(self) -> None:
        """Drop decisions whose windows have closed, the oldest of all experiments first."""
        for node in self._store.topology.nodes:
            if not (node.up and node.memory.nearly_full):
                continue
            copies = [queue.copy for queue in self._engine.queues]
            heap = [
                (closes, copy.keys.key, copy)
                for copy in copies
                if copy.node is node and (closes := self._oldest(copy).closes) < copy.now
            ]
            heapq.heapify(heap)
            while node.memory.nearly_full and heap:
                # Where a log's age is not known yet, its turn only finds that out.
                _, key, copy = heapq.heappop(heap)
                await self._trim(copy, copy.now)
                await node.inspect()
                if (closes := self._oldest(copy).closes) < copy.now:
                    heapq.heappush(heap, (closes, key, copy))

    def _oldest(self, copy: LocalCopy) -> _Oldest:
        state = copy.state
        return self._known.get(state.experiment, _Oldest()) if state else _Oldest(math.inf)

    async def _trim(self, copy: LocalCopy, before: float) -> bool:
        """Drop some of the chunks that closed before this time. False if there are none."""
        (closes, seen), state = self._oldest(copy), copy.state
        if state is None or closes >= before:
            return False
        experiment, epoch = state.experiment, state.position.epoch
        part = await self._store.read_log(copy.keys, epoch, 0, _CHUNKS_AT_ONCE if seen else 1)
        if part is None:
            await self._engine.queue(copy.name).sync()  # It has been reset or deleted.
            return False
        now, chunks = part.now, part.chunks
        expired = list(takewhile(lambda chunk: seen and chunk.deadline < min(before, now), chunks))
        if expired:
            await self._store.trim_log(copy.keys, epoch, expired)
        if seen := len(expired) < len(chunks):
            closes = chunks[len(expired)].deadline
        elif chunks:
            closes = chunks[-1].deadline
        else:
            closes = now + experiment.sticky_ms + 1000 * experiment.reward.window
        self._known[experiment] = _Oldest(closes, seen)
        return True


def _retention_of(copy: LocalCopy) -> float:
    return copy.state.experiment.definition.retention if copy.state else math.inf
