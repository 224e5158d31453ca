"""Waiting for replicas, so that a failover loses no acknowledged write."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from service.domain.errors import ServiceError
from service.store.connections.conditions import Condition, Conditions
from service.store.connections.info import Info

PAUSE_SECONDS = 10.0
_MAJORITY_SECONDS = 2.5  # how long a majority's answer holds: longer than two slow lookups
_OFFSET_SECONDS = 2.5  # without WAIT, a replica reports its offset only once a second
_POLL_SECONDS = 0.02

Confirmations = list[asyncio.Future[bool]]


class _Writes(NamedTuple):
    """Writes that wait until enough replicas have reached `offset`."""

    confirmations: Confirmations
    server: str
    needed: int
    deadline: float
    offset: int = 0


class Replicas:
    """Decides how many of a primary's replicas must have a write before it is acknowledged.

    Any replica may be promoted, so all are needed. A missing one may be across a partition and
    about to take over. So writes are acknowledged without it only after `PAUSE_SECONDS`, and then
    only while a majority of the Sentinels, or of the cluster, can reach the primary.
    """

    def __init__(self, fixed: int | None, describe: Callable[[], Awaitable[Info]]) -> None:
        """`fixed` is the setting `wait_replicas`, which overrides that rule."""
        self.listed: int | None = None  # by the Sentinels or the cluster; None if there are none
        self._fixed, self._describe = fixed, describe
        self._in_step = 0
        self._recently_in_step = 0  # includes those that went missing within the pause
        self._most_in_step = 0  # since a majority last reached the primary
        self._missing_since: float | None = None
        self._majority_until = 0.0
        self._unchecked = False
        self._new_writes: list[_Writes] = []  # their offset is not known yet
        self._polling: asyncio.Task[None] | None = None

    @property
    def _promotable(self) -> int:
        return 0 if self.listed is None else max(self.listed, self._most_in_step)

    @property
    def needed(self) -> int:
        if self._fixed is not None:
            return self._fixed
        if self._promotable > self._recently_in_step and time.monotonic() > self._majority_until:
            return self._promotable
        return self._recently_in_step

    @property
    def need_majority(self) -> bool:
        return self._fixed is None and self._promotable > self._in_step

    @property
    def conditions(self) -> Conditions:
        if self._in_step >= (needed := self.needed):
            return {Condition.REPLICAS_UNCHECKED: "WAIT is refused"} if self._unchecked else {}
        if self._fixed is not None:
            why = "--wait-replicas requires them"
        elif self._recently_in_step > self._in_step:
            why = f"one that has just gone is awaited for {PAUSE_SECONDS:.0f} s"
        else:
            why = "no majority of the Sentinels or the cluster vouches for this primary"
        return {Condition.REPLICA_MISSING: f"{self._in_step} of {needed} are in step, and {why}"}

    def note_majority(self, reached_at: float | None) -> None:
        """Notes when a majority could reach the primary; None if it could not."""
        self._majority_until = 0.0 if reached_at is None else reached_at + _MAJORITY_SECONDS
        if reached_at is not None:
            self._most_in_step = self._in_step

    def read(self, info: Info, promoted: bool) -> None:
        """`promoted` says that another server has taken the primary's place at its address."""
        now, self._in_step = time.monotonic(), info.replicas_in_step
        self._most_in_step = max(self._most_in_step, self._in_step)
        self._missing_since = self._missing_since or now
        pause_is_over = now - self._missing_since > PAUSE_SECONDS
        if self._in_step >= self._recently_in_step or pause_is_over or promoted:
            self._recently_in_step, self._missing_since = self._in_step, None

    def confirm_by_offsets(self, confirmations: Confirmations, server: str, needed: int) -> None:
        """Confirms writes on a server that refuses WAIT, by polling the offsets in its INFO."""
        deadline = time.monotonic() + _OFFSET_SECONDS
        self._new_writes.append(_Writes(confirmations, server, needed, deadline))
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())

    async def close(self) -> None:
        if self._polling:
            await self._polling

    async def _poll(self) -> None:
        waiting: list[_Writes] = []
        while waiting or self._new_writes:
            # Only an offset that is asked for after a write is sure to include it.
            new, self._new_writes = self._new_writes, []
            try:
                info = await self._describe()
            except ServiceError:
                info = None
            offset = (info and info.number("master_repl_offset")) or 0
            unsettled = [*waiting, *(writes._replace(offset=offset) for writes in new)]
            waiting = []
            for writes in unsettled:
                if (outcome := self._outcome(writes, info)) is None:
                    waiting.append(writes)
                else:
                    settle(writes.confirmations, outcome)
            await asyncio.sleep(_POLL_SECONDS if waiting else 0)

    def _outcome(self, writes: _Writes, info: Info | None) -> bool | None:
        """Whether the writes are replicated; None if it is too early to say."""
        if info is None or info.is_replica or info.server != writes.server:
            return False
        self._unchecked = (offsets := info.replica_offsets) is None
        if offsets is None:
            return self._fixed is None
        if sum(offset >= writes.offset for offset in offsets) >= writes.needed:
            return True
        return None if time.monotonic() < writes.deadline else False


def settle(confirmations: Confirmations, outcome: bool) -> None:
    for future in confirmations:
        if not future.done():
            future.set_result(outcome)
    confirmations.clear()
