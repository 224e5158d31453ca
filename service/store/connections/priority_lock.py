"""Lets the experiments that requests wait for be loaded first."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

Rank = Callable[[], tuple[int, ...]]


class PriorityLock:
    """A lock that goes to the waiter with the lowest rank. Ranks are computed at each release."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Rank] = {}
        self._busy_since: float | None = None

    @property
    def busy_seconds(self) -> float:
        """How long it has been held without a break."""
        return 0.0 if self._busy_since is None else time.monotonic() - self._busy_since

    @asynccontextmanager
    async def hold(self, rank: Rank) -> AsyncIterator[None]:
        self._waiting[turn := asyncio.get_running_loop().create_future()] = rank
        if self._busy_since is None:
            self._busy_since = time.monotonic()
            self._pass_on()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._pass_on()

    def _pass_on(self) -> None:
        self._waiting = {turn: rank for turn, rank in self._waiting.items() if not turn.done()}
        if self._waiting:
            min(self._waiting, key=lambda turn: self._waiting[turn]()).set_result(None)
        else:
            self._busy_since = None
