"""One scrape: reads every experiment that can be read, without holding up the traffic."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from policies.estimators.report import Report
from service.domain.errors import ServiceError
from service.reporting.figures import Figures
from service.reporting.series import FAMILIES, Family, Lines, count_lines, estimate_lines
from service.serving.engine import EXPERIMENTS_AT_ONCE, Engine
from service.state import worker_metrics
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format.keys import REGISTRY_SLOT, Keys, key_of

_HEALTH_SECONDS = 0.02
_LOADING_SECONDS = 3.0
"""After this long, a scrape leaves out experiments that are still being loaded."""
_BUDGET_SECONDS = 0.7
_OLDEST_ESTIMATE_SECONDS = 120.0
"""A scrape that is over its budget reuses regret and lift, if they are younger than this."""

_UNREAD = Family("manyarms_unread_experiments", "Experiments that this scrape could not read")
_REUSED = Family("manyarms_reused_estimates", "Experiments whose regret and lift are not current")

T = TypeVar("T")
_Read = Callable[[], Awaitable[T]]


@dataclass
class _Cached:
    """One experiment's lines, each with the `moment` that they were worked out for."""

    load_id: object
    moment: object = None
    counts: Lines = field(default_factory=dict)
    estimates: Lines = field(default_factory=dict)
    estimated_moment: object = None
    estimated_at: float = -float("inf")

    def estimate(self, name: str, report: Report, moment: object) -> None:
        self.estimates = estimate_lines(name, report)
        self.estimated_moment, self.estimated_at = moment, time.monotonic()


_CACHE: WeakKeyDictionary[LocalCopy, _Cached] = WeakKeyDictionary()


class Scrape:
    """One answer to `GET /metrics`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._step = engine, engine.pace.step
        self._started = time.monotonic()
        self._reused = 0
        self._due: list[tuple[_Cached, Callable[[], None]]] = []
        """Estimates to renew if there is time."""

    async def text(self) -> bytes:
        names = await self._names()
        experiments = await self._lines_of(names)
        self._engine.health.update_metrics()
        own = {_UNREAD: len(names) - len(experiments), _REUSED: self._reused}
        parts = [f"{family.header}{family.name} {n}\n".encode() for family, n in own.items()]
        for family in FAMILIES:
            async with self._step():
                lines = "".join([each.get(family, "") for each in experiments])
                parts.append((family.header + lines).encode())
        exposition = iter(worker_metrics.exposition(set(names)))
        while True:
            async with self._step():
                if (part := next(exposition, None)) is None:
                    return b"".join(parts)
                parts.append(part)

    async def _names(self) -> list[str]:
        registered = self._engine.store.registered
        (listed,) = await self._read([(partial(self._is_up, REGISTRY_SLOT), registered)])
        return sorted(self._engine.known_names() if listed is None else listed)

    async def _lines_of(self, names: Sequence[str]) -> list[Lines]:
        """Counts are always current. Estimates cost as much again, so the oldest go first."""
        read: list[_Cached] = []
        async for copy, state in self._synced(names):
            async with self._step():
                read.append(self._count(copy, Figures(state, copy.now)))
        for _, estimate in sorted(self._due, key=lambda due: due[0].estimated_at):
            if self._seconds < _BUDGET_SECONDS:
                async with self._step():
                    estimate()
            else:
                self._reused += 1
        return [cached.counts | cached.estimates for cached in read]

    def _count(self, copy: LocalCopy, figures: Figures) -> _Cached:
        cached, windows = _CACHE.get(copy), figures.learned.windows
        if cached is None or cached.load_id is not copy.load_id:
            cached = _CACHE[copy] = _Cached(copy.load_id)
        moment = figures.state.position, len(windows.spans), windows.pending.any() and figures.now
        if moment != cached.moment:
            cached.moment, cached.counts = moment, count_lines(figures)
        if moment != cached.estimated_moment:
            if self._started - cached.estimated_at > _OLDEST_ESTIMATE_SECONDS:
                cached.estimate(copy.name, figures.report, moment)
            elif self._seconds < _BUDGET_SECONDS:
                self._due.append(
                    (cached, partial(cached.estimate, copy.name, figures.report, moment))
                )
            else:
                self._reused += 1
        return cached

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    async def _synced(self, names: Sequence[str]) -> AsyncIterator[tuple[LocalCopy, State]]:
        """An experiment that cannot be brought up to date is left out. Another worker may have
        reported later counts, and Prometheus would take the fall for a reset."""
        for start in range(0, len(names), EXPERIMENTS_AT_ONCE):
            reads = [
                (partial(self._is_worth_waiting, name), partial(self._engine.synced, name))
                for name in names[start : start + EXPERIMENTS_AT_ONCE]
            ]
            for queue, _ in filter(None, await self._read(reads)):
                if state := queue.copy.state:
                    yield queue.copy, state

    def _is_up(self, slot: int) -> bool:
        return self._engine.store.topology.node_for(slot).up

    def _is_worth_waiting(self, name: str) -> bool:
        too_slow = self._seconds > _LOADING_SECONDS and self._engine.is_loading(name)
        return self._is_up(Keys(key_of(name)).slot) and not too_slow

    async def _read(self, reads: Sequence[tuple[Callable[[], bool], _Read[T]]]) -> list[T | None]:
        """Each is awaited while its test says that it is worth it; None if not, or if it fails."""
        tests = {asyncio.create_task(_or_none(read)): test for test, read in reads}
        try:
            while waiting := [task for task, test in tests.items() if not task.done() and test()]:
                await asyncio.wait(waiting, timeout=_HEALTH_SECONDS)
            return [task.result() if task.done() else None for task in tests]
        finally:
            for task in tests:
                task.cancel()


async def _or_none(read: _Read[T]) -> T | None:
    with suppress(ServiceError):
        return await read()
    return None
