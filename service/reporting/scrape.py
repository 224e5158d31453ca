"""One scrape: reads every experiment that can be read, while traffic keeps getting its turn."""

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
from service.reporting.figures import Standing
from service.reporting.series import FAMILIES, Family, Lines, count_lines, estimate_lines
from service.serving.commit_queue import Lane
from service.serving.engine import LANES_AT_ONCE, Engine
from service.state import worker_metrics
from service.state.state import View
from service.store.format.keys import REGISTRY_SLOT, Keys, key_of

_TURN_SECONDS = 0.001
"""The scrape works for this long before traffic gets its turn."""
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
class _Kept:
    history: bytes
    moment: object = None
    """All else that the figures depend on."""
    counts: Lines = field(default_factory=dict)
    estimates: Lines = field(default_factory=dict)
    estimated_moment: object = None
    estimated_at: float = -float("inf")


_KEPT: WeakKeyDictionary[Lane, _Kept] = WeakKeyDictionary()


class Scrape:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._topology = engine, engine.store.topology
        self._started = self._turn_started = time.monotonic()
        self._reused = 0

    async def text(self) -> bytes:
        names = await self._names()
        experiments = await self._lines_of(names)
        self._engine.health.update_metrics()
        own = {_UNREAD: len(names) - len(experiments), _REUSED: self._reused}
        parts = [f"{family.header}{family.name} {n}\n".encode() for family, n in own.items()]
        for family in FAMILIES:
            lines = "".join([each.get(family, "") for each in experiments])
            parts.append((family.header + lines).encode())
            await self._give_way()
        for part in worker_metrics.exposition(set(names)):
            parts.append(part)
            await self._give_way()
        return b"".join(parts)

    async def _names(self) -> list[str]:
        registered = self._engine.store.registered
        (listed,) = await self._read([(partial(self._is_up, REGISTRY_SLOT), registered)])
        if listed is not None:
            return sorted(listed)
        return sorted(lane.name for lane in self._engine.lanes.values() if lane.view)

    async def _lines_of(self, names: Sequence[str]) -> list[Lines]:
        """Counts are always current. Estimates cost as much again, so the oldest go first."""
        read: list[_Kept] = []
        due: list[tuple[_Kept, object, str, Report]] = []
        async for lane, view in self._synced(names):
            standing, kept = Standing(view, lane.now), _KEPT.get(lane)
            if kept is None or kept.history != lane.history:
                kept = _KEPT[lane] = _Kept(lane.history)
            windows = standing.learned.windows
            moment = view.position, len(windows.spans), windows.pending.any() and standing.now
            if moment != kept.moment:
                kept.moment, kept.counts = moment, count_lines(standing)
            if moment != kept.estimated_moment:
                if self._started - kept.estimated_at > _OLDEST_ESTIMATE_SECONDS:
                    _estimate(kept, moment, lane.name, standing.report)
                elif self._has_time:
                    due.append((kept, moment, lane.name, standing.report))
                else:
                    self._reused += 1
            read.append(kept)
            await self._give_way()
        due.sort(key=lambda each: -each[0].estimated_at)
        while due and self._has_time:
            _estimate(*due.pop())
            await self._give_way()
        self._reused += len(due)
        return [kept.counts | kept.estimates for kept in read]

    @property
    def _has_time(self) -> bool:
        return self._seconds < _BUDGET_SECONDS

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    async def _synced(self, names: Sequence[str]) -> AsyncIterator[tuple[Lane, View]]:
        """A view that cannot be brought up to date is left out: another worker may have reported
        later counts, and Prometheus would take the fall for a reset."""
        for start in range(0, len(names), LANES_AT_ONCE):
            reads = [
                (partial(self._is_coming, Keys(key_of(name))), partial(self._engine.synced, name))
                for name in names[start : start + LANES_AT_ONCE]
            ]
            for synced in await self._read(reads):
                if synced and (view := synced[0].view):
                    yield synced[0], view

    def _is_up(self, slot: int) -> bool:
        return self._topology.node_for(slot).up

    def _is_coming(self, keys: Keys) -> bool:
        lane, late = self._engine.lanes.get(keys.key), self._seconds > _LOADING_SECONDS
        return self._is_up(keys.slot) and not (late and lane and lane.loading)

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

    async def _give_way(self) -> None:
        if (worked := time.monotonic() - self._turn_started) > _TURN_SECONDS:
            await self._engine.rest(worked)
            self._turn_started = time.monotonic()


def _estimate(kept: _Kept, moment: object, name: str, report: Report) -> None:
    kept.estimates = estimate_lines(name, report)
    kept.estimated_moment, kept.estimated_at = moment, time.monotonic()


async def _or_none(read: _Read[T]) -> T | None:
    with suppress(ServiceError):
        return await read()
    return None
