"""One scrape: reads every experiment that can be read, without holding up the traffic."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from policies.estimators.report import Report
from service.domain.errors import ServiceError
from service.reporting.figures import Figures
from service.reporting.series import FAMILIES, Lines, count_lines, estimate_lines, header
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

_UNREAD = "manyarms_unread_experiments", "Experiments that this scrape could not read"
_REUSED = "manyarms_reused_estimates", "Experiments whose regret and lift are not current"

T = TypeVar("T")


@dataclass
class _Cached:
    """One experiment's lines, each with the `moment` that they were worked out for."""

    moment: object = None
    counts: Lines = field(default_factory=dict)
    estimates: Lines = field(default_factory=dict)
    estimated_moment: object = None
    estimated_at: float = -float("inf")


_CACHE: WeakKeyDictionary[State, _Cached] = WeakKeyDictionary()


class Scrape:
    """One answer to `GET /metrics`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._step = engine, engine.pace.step
        self._started = time.monotonic()
        self._reused = 0
        self._due: list[tuple[_Cached, Callable[[], None]]] = []
        """Estimates to renew if there is time."""

    async def text(self) -> bytes:
        engine, store = self._engine, self._engine.store
        listed = await _wait_while(partial(store.is_up, REGISTRY_SLOT), store.registered())
        names = sorted(engine.known_names() if listed is None else listed)
        experiments = await self._lines_of(names)
        engine.health.update_metrics()
        parts = [_gauge(*_UNREAD, len(names) - len(experiments)), _gauge(*_REUSED, self._reused)]
        for family, help_ in FAMILIES.items():
            async with self._step():
                lines = "".join([each.get(family, "") for each in experiments])
                parts.append((header(family, help_) + lines).encode())
        exposition = iter(worker_metrics.exposition(set(names)))
        while True:
            async with self._step():
                if (part := next(exposition, None)) is None:
                    return b"".join(parts)
                parts.append(part)

    async def _lines_of(self, names: Sequence[str]) -> list[Lines]:
        """Counts are always current. Estimates cost as much again, so the oldest go first."""
        read: list[_Cached] = []
        for start in range(0, len(names), EXPERIMENTS_AT_ONCE):
            some = names[start : start + EXPERIMENTS_AT_ONCE]
            for copy in await asyncio.gather(*map(self._synced, some)):
                if copy and copy.state:
                    async with self._step():
                        read.append(self._count(Figures(copy.state, copy.now)))
        for _, estimate in sorted(self._due, key=lambda due: due[0].estimated_at):
            if self._seconds < _BUDGET_SECONDS:
                async with self._step():
                    estimate()
            else:
                self._reused += 1
        return [cached.counts | cached.estimates for cached in read]

    def _count(self, figures: Figures) -> _Cached:
        cached, windows = _CACHE.setdefault(figures.state, _Cached()), figures.learned.windows
        moment = figures.state.position, len(windows.spans), windows.pending.any() and figures.now

        def estimate(report: Report) -> None:
            cached.estimates = estimate_lines(figures.experiment.name, report)
            cached.estimated_moment, cached.estimated_at = moment, time.monotonic()

        if moment != cached.moment:
            cached.moment, cached.counts = moment, count_lines(figures)
        if moment != cached.estimated_moment:
            if self._started - cached.estimated_at > _OLDEST_ESTIMATE_SECONDS:
                estimate(figures.report)
            elif self._seconds < _BUDGET_SECONDS:
                self._due.append((cached, partial(estimate, figures.report)))
            else:
                self._reused += 1
        return cached

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    async def _synced(self, name: str) -> LocalCopy | None:
        """An experiment that cannot be brought up to date is left out. Another worker may have
        reported later counts, and Prometheus would take the fall for a reset."""
        engine, slot = self._engine, Keys(key_of(name)).slot

        def worth_waiting() -> bool:
            too_slow = self._seconds > _LOADING_SECONDS and engine.is_loading(name)
            return engine.store.is_up(slot) and not too_slow

        queue, _ = await _wait_while(worth_waiting, engine.synced(name)) or (None, None)
        return queue.copy if queue else None


async def _wait_while(worth_it: Callable[[], bool], read: Awaitable[T]) -> T | None:
    """None if it stops being worth the wait, or fails."""
    task = asyncio.ensure_future(read)
    try:
        while not task.done() and worth_it():
            await asyncio.wait([task], timeout=_HEALTH_SECONDS)
        return task.result() if task.done() else None
    except ServiceError:
        return None
    finally:
        task.cancel()


def _gauge(family: str, help_: str, value: int) -> bytes:
    return f"{header(family, help_)}{family} {value}\n".encode()
