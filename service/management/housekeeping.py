"""A worker's background chores: watch Redis, load experiments, void, and trim the log."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice

from service.domain.errors import ServiceError, Unavailable
from service.management.retention import Retention
from service.serving.commit_queue import CommitQueue
from service.serving.engine import EXPERIMENTS_AT_ONCE, Engine
from service.store.connections.conditions import Condition
from service.store.connections.node import Node
from service.store.format.keys import REGISTRY_SLOT, Keys, key_of
from service.store.sending import Refused

log = logging.getLogger(__name__)

_USUAL_SECONDS, _QUICK_SECONDS = 0.5, 0.05
_SYNC_SECONDS = 5.0
_RELIST_SECONDS = 10.0
_STOPPING_SECONDS = 1.0
_STARTING_SECONDS = 10.0
_SLOW_LOAD_SECONDS = 1.0
_SWEPT_AT_ONCE = 50


class Housekeeping:
    """Runs each chore again and again, from `start` until `stop`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store
        self._retention = Retention(engine)
        self._watchers: dict[Node, asyncio.Task[None]] = {}
        self._chores: list[asyncio.Task[None]] = []
        self._stamp = 0.0
        self._unloaded: dict[str, int] = {}
        """Experiments that have changed since they were read, each with its slot."""
        self._unswept: list[CommitQueue] = []
        self._started, self._loaded = time.monotonic(), asyncio.Event()

    async def start(self) -> None:
        """Returns once the experiments are loaded, so that /choose can fall back from then on.

        If that takes long, the worker serves meanwhile, and loads first what requests ask for.
        """
        topology, health = self._store.topology, self._engine.health
        await topology.discover()
        inspections = [node.inspect() for node in topology.nodes]
        await asyncio.gather(*inspections, return_exceptions=True)
        topology.on_change = health.log_changes
        chores = topology.refresh, self._watch, self._load_changed, self._void, self._sweep
        self._chores = [asyncio.create_task(repeat(chore)) for chore in chores]
        self._chores.append(asyncio.create_task(repeat(self._relist, lambda: _RELIST_SECONDS)))
        self._chores.append(asyncio.create_task(repeat(self._retention.make_room, self._pause)))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._loaded.wait(), _STARTING_SECONDS)
        await self._watch()

    async def stop(self) -> None:
        for task in (*self._chores, *self._watchers.values()):
            task.cancel()
        # A commit that timed out may land a moment later, and nobody else knows to void it.
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOPPING_SECONDS):
                while await self._void():  # noqa: ASYNC110
                    await asyncio.sleep(_QUICK_SECONDS)

    def _pause(self) -> float:
        nodes = self._store.topology.nodes
        troubled = any(
            not node.up or node.decisions_blocked_by or node.memory.share > 0.6 for node in nodes
        )
        # A replica that comes back can be promoted, but is not waited for until it is noticed.
        lacks_replica = any(node.replicas.need_majority for node in nodes)
        return _QUICK_SECONDS if troubled or lacks_replica else _USUAL_SECONDS

    async def _watch(self) -> None:
        """Each node has a watcher of its own, so that a dead one delays no news of the others."""
        nodes = self._store.topology.nodes
        for node in self._watchers.keys() - nodes:
            self._watchers.pop(node).cancel()
        for node in nodes - self._watchers.keys():
            self._watchers[node] = asyncio.create_task(repeat(node.inspect, self._pause))
        health = self._engine.health
        loading = max(each.busy_seconds for n in nodes for each in (n.load_lock, n.large_load_lock))
        if not self._loaded.is_set():
            loading = time.monotonic() - self._started
        cause = f"{len(self._unloaded)} are new or changed, and others may be far behind"
        health.note(Condition.LOADING, cause if loading > _SLOW_LOAD_SECONDS else None)
        health.update_metrics()

    async def _load_changed(self) -> None:
        try:
            if self._store.is_up(REGISTRY_SLOT):
                changed = await self._store.registered(self._stamp)
                self._stamp = max(changed.values(), default=self._stamp)
                self._unloaded |= {name: Keys(key_of(name)).slot for name in changed}
            # A shard that is down is skipped, or it would hold up the others.
            names = (name for name, slot in list(self._unloaded.items()) if self._store.is_up(slot))
            failures: list[str | None] = []
            while some := list(islice(names, EXPERIMENTS_AT_ONCE)):
                failures += await asyncio.gather(*map(self._load, some))
            self._engine.health.note(Condition.LOAD_FAILED, next(filter(None, failures), None))
        finally:
            self._loaded.set()

    async def _load(self, name: str) -> str | None:
        """Why it will be tried again, unless that is the state of Redis as a whole."""
        try:
            await self._engine.queue(name).sync()
        except Unavailable as error:
            up = self._store.is_up(self._unloaded[name])
            return f"{name!r}: {error}" if up and not isinstance(error, Refused) else None
        except ServiceError as error:
            log.error("An experiment cannot be loaded. %s", error, extra={"experiment": name})
        del self._unloaded[name]
        return None

    async def _relist(self) -> None:
        """One shard may lose the list, and a backup would then miss experiments that live on."""
        listed = await self._store.registered()
        for queue in self._engine.queues:
            copy = queue.copy
            if copy.state and copy.name not in listed and copy.node.up and await queue.sync():
                await self._store.register(copy.name)

    async def _sweep(self) -> None:
        """Sync, trim and fold the next few experiments."""
        self._unswept = self._unswept or self._engine.queues
        queues, self._unswept = self._unswept[:_SWEPT_AT_ONCE], self._unswept[_SWEPT_AT_ONCE:]
        await asyncio.gather(*[self._sync_and_trim(each) for each in queues if each.copy.node.up])
        # Otherwise a worker's first scrape would have every experiment's journal to fold.
        for queue in queues:
            if queue.copy.state and not self._engine.pace.busy:
                async with self._engine.pace.step():
                    queue.copy.state.fold()

    async def _sync_and_trim(self, queue: CommitQueue) -> None:
        with suppress(ServiceError):
            if self._store.monotonic() - queue.copy.synced > _SYNC_SECONDS:
                await queue.sync()
            await self._retention.expire(queue.copy)

    async def _void(self) -> bool:
        """Whether any is left to do."""
        queues = [queue for queue in self._engine.queues if queue.voiding.pending]
        for queue in queues:
            with suppress(ServiceError):
                await queue.voiding.settle(queue.mark)
        return any(queue.voiding.pending for queue in queues)


async def repeat(
    chore: Callable[[], Awaitable[object]], pause: Callable[[], float] = lambda: _USUAL_SECONDS
) -> None:
    while True:
        try:
            await chore()
        except ServiceError:
            pass  # The store's health is logged apart, and the chore comes round again.
        except Exception:
            log.exception("Housekeeping failed")
        await asyncio.sleep(pause())
