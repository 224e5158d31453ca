"""How a worker shares its time between requests, learning and long jobs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import numpy as np

_BUSY_CALLS = 8
_LEARNING_SHARE = 0.08
"""Policies refit for every commit while that takes less than this share of a worker's time."""
_MOST_CREDIT_SECONDS = 0.02
_BUSY_EVENTS, _BUSY_SECONDS = 512, 5.0
"""Beyond that share, a strategy may be this far behind, or two events for each arm."""
_SLIGHT_EVENTS, _SLIGHT_SECONDS, _SLIGHT_SHARE = 32, 1.0, 0.01
"""How far a policy that tolerates lag may be behind at any time; the share is of its decisions."""
_SHORT_SECONDS, _LONG_SECONDS = 0.001, 0.01
"""A job gives way to requests after the short time. Work of the long time delays replies."""


class Pace:
    """One for each worker.

    A refit costs about as much for one new event as for hundreds. A lone caller gets one each time
    all the same, and so the textbook algorithm. A busy worker lets a policy run a little behind.
    """

    def __init__(self, rng: np.random.Generator, monotonic: Callable[[], float]) -> None:
        self.rng, self.monotonic = rng, monotonic
        self.calls = 0
        """Calls to /choose and /feedback in flight."""
        self._credit = self._credited_at = 0.0
        """The seconds that may be spent on learning, and when that was worked out."""
        self._learned_this_turn = self._worked = 0.0

    @property
    def busy(self) -> bool:
        return self.calls > _BUSY_CALLS

    @property
    def turn_is_long(self) -> bool:
        """Whether this turn of the event loop has had so many refits that Redis would seem slow."""
        return self._learned_this_turn > _LONG_SECONDS

    def allows_lag(self, events: int, seconds: float, arms: int, decisions: int) -> bool:
        """Whether to keep using a strategy that is this many events and seconds out of date.

        `decisions` is what the policy has learned from, or 0 if it does not tolerate lag.
        """
        slight = min(_SLIGHT_SHARE * decisions, max(_SLIGHT_EVENTS, arms / 2))
        if events <= slight and seconds < _SLIGHT_SECONDS:
            return True
        now = self.monotonic()
        earned, self._credited_at = (now - self._credited_at) * _LEARNING_SHARE, now
        self._credit = min(self._credit + earned, _MOST_CREDIT_SECONDS)
        strained = self.busy and self._credit < 0
        return strained and events <= max(_BUSY_EVENTS, 2 * arms) and seconds < _BUSY_SECONDS

    def spend_on_learning(self, seconds: float) -> None:
        self._credit = max(self._credit - seconds, -_MOST_CREDIT_SECONDS)
        if not self._learned_this_turn:
            asyncio.get_running_loop().call_soon(setattr, self, "_learned_this_turn", 0.0)
        self._learned_this_turn += seconds

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        """Surrounds each step of a long job, such as an export or a scrape. A step must not await.

        Afterwards any calls in flight get as much time as the job took.
        """
        started = time.monotonic()
        yield
        self._worked += (now := time.monotonic()) - started
        if self._worked > _SHORT_SECONDS:
            worked, self._worked = self._worked, 0.0
            # A request that arrived meanwhile takes a few turns of the loop to become a call.
            await asyncio.sleep(3 * _SHORT_SECONDS if worked > _LONG_SECONDS else 0)
            while self.calls and time.monotonic() < now + worked:  # noqa: ASYNC110
                await asyncio.sleep(_SHORT_SECONDS)
