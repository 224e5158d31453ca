"""Drops the log when its retention ends, or earlier if Redis is short of memory."""

import heapq
import math
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from service.serving.commit_queue import CommitQueue
from service.serving.engine import Engine

_CHUNKS_AT_ONCE = 128


class _Oldest(NamedTuple):
    """When a log's oldest window closes. It holds until the definition changes."""

    experiment: object = None
    closes: float = 0.0
    seen: bool = False
    """If not, that is only the earliest that it can be."""


class Retention:
    """Trims the logs of the experiments that one worker knows."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store
        self._known: WeakKeyDictionary[CommitQueue, _Oldest] = WeakKeyDictionary()

    async def expire(self, queue: CommitQueue) -> None:
        if queue.copy.state is None:
            return
        # Fixed now, or a busy experiment would never be done and others would get no turn.
        before = queue.copy.now - 1000 * (
            retention := queue.copy.state.experiment.definition.retention
        )
        while await self._trim(queue, before):
            if (
                queue.copy.state is None
                or queue.copy.state.experiment.definition.retention != retention
            ):
                return

    async def make_room(self) -> None:
        """Drop decisions whose windows have closed, the oldest of all experiments first."""
        for node in self._store.topology.nodes:
            if not (node.up and node.memory.nearly_full):
                continue
            heap = [
                (closes, queue.copy.keys.key, queue)
                for queue in self._engine.queues
                if queue.copy.node is node
                and (closes := self._oldest(queue).closes) < queue.copy.now
            ]
            heapq.heapify(heap)
            while node.memory.nearly_full and heap:
                # Where a log's age is not known yet, its turn only finds that out.
                _, key, queue = heapq.heappop(heap)
                await self._trim(queue, queue.copy.now)
                await node.inspect()
                if (closes := self._oldest(queue).closes) < queue.copy.now:
                    heapq.heappush(heap, (closes, key, queue))

    def _oldest(self, queue: CommitQueue) -> _Oldest:
        if queue.copy.state is None:
            return _Oldest(closes=math.inf)
        known = self._known.get(queue)
        return known if known and known.experiment is queue.copy.state.experiment else _Oldest()

    async def _trim(self, queue: CommitQueue, before: float) -> bool:
        """Drop some of the chunks that closed before this time. False if there are none."""
        (_, closes, seen), state = self._oldest(queue), queue.copy.state
        if state is None or closes >= before:
            return False
        experiment, epoch = state.experiment, state.position.epoch
        part = await self._store.read_log(queue.copy.keys, epoch, 0, _CHUNKS_AT_ONCE if seen else 1)
        if part is None:
            await queue.sync()
            return False
        now, chunks = part.now, part.chunks
        expired = list(takewhile(lambda chunk: seen and chunk.deadline < min(before, now), chunks))
        if expired:
            await self._store.trim_log(queue.copy.keys, epoch, expired)
        if seen := len(expired) < len(chunks):
            closes = chunks[len(expired)].deadline
        elif chunks:
            closes = chunks[-1].deadline
        else:
            closes = now + experiment.sticky_ms + 1000 * experiment.reward.window
        self._known[queue] = _Oldest(experiment, closes, seen)
        return True
