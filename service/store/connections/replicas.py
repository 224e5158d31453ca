"""How many of a primary's replicas must have a write before it is acknowledged.

Any replica may be promoted, so all are awaited. One that is missing may be on the far side of a
partition, about to take over. So the primary is trusted without it only after a pause, and then
only while a majority of the Sentinels, or of the cluster, vouch for the primary.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from redis.exceptions import ResponseError

from service.domain.errors import Unavailable
from service.store.connections.conditions import Condition, Conditions
from service.store.connections.info import Info

PAUSE_SECONDS = 10.0
_VOUCHED_SECONDS = 2.5
"""Longer than it takes to ask twice, when one of those asked does not answer."""
_POLL_SECONDS, _OFFSET_SECONDS = 0.02, 2.5
"""Unless WAIT asks for it, a replica reports its offset once a second."""

Confirmations = list[asyncio.Future[bool]]


class _Writes(NamedTuple):
    """That wait for the replicas' offsets to reach them."""

    confirmations: Confirmations
    server: str
    needed: int
    deadline: float
    offset: int = 0


class Replicas:
    def __init__(self, fixed: int | None, describe: Callable[[], Awaitable[Info]]) -> None:
        self.listed: int | None = None
        """How many the Sentinels or the cluster know of; None for a lone address."""
        self._fixed, self._describe = fixed, describe
        self._in_step = self._lately = self._most = 0
        """Now; within the pause; and since a majority last vouched for the primary."""
        self._short_since: float | None = None
        self._vouched_until = 0.0
        self._unchecked = False
        self._unplaced: list[_Writes] = []
        self._polling: asyncio.Task[None] | None = None

    @property
    def candidates(self) -> int:
        """How many might be promoted by those that can be asked to vouch."""
        return 0 if self.listed is None else max(self.listed, self._most)

    @property
    def needed(self) -> int:
        if self._fixed is not None:
            return self._fixed
        if self.candidates > self._lately and time.monotonic() > self._vouched_until:
            return self.candidates
        return self._lately

    @property
    def need_vouching(self) -> bool:
        return self._fixed is None and self.candidates > self._in_step

    @property
    def conditions(self) -> Conditions:
        if self._in_step >= (needed := self.needed):
            return {Condition.REPLICAS_UNCHECKED: "WAIT is refused"} if self._unchecked else {}
        if self._fixed is not None:
            why = "--wait-replicas requires them"
        elif self._lately > self._in_step:
            why = f"one that has just gone is awaited for {PAUSE_SECONDS:.0f} s"
        else:
            why = "no majority of the Sentinels or the cluster vouches for this primary"
        return {Condition.REPLICA_MISSING: f"{self._in_step} of {needed} are in step, and {why}"}

    def vouch(self, asked: float | None) -> None:
        """When a majority was asked that vouched for the primary; None if none did."""
        self._vouched_until = 0.0 if asked is None else asked + _VOUCHED_SECONDS
        if asked is not None:
            self._most = self._in_step

    def read(self, info: Info, promoted: bool) -> None:
        """`promoted` says that another server has taken the primary's place at its address."""
        now, self._in_step = time.monotonic(), sum(each.in_step for each in info.replicas)
        self._most = max(self._most, self._in_step)
        waited = now - (self._short_since or now) > PAUSE_SECONDS
        if self._in_step >= self._lately or waited or promoted:
            self._lately, self._short_since = self._in_step, None
        else:
            self._short_since = self._short_since or now

    def confirm_by_offsets(self, confirmations: Confirmations, server: str, needed: int) -> None:
        """For writes that this server has run, though it refuses WAIT."""
        deadline = time.monotonic() + _OFFSET_SECONDS
        self._unplaced.append(_Writes(confirmations, server, needed, deadline))
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())

    async def close(self) -> None:
        if self._polling:
            await self._polling

    async def _poll(self) -> None:
        waiting: list[_Writes] = []
        while waiting or self._unplaced:
            # Only an offset that is asked for after a write is sure to include it.
            new, self._unplaced = self._unplaced, []
            try:
                info = await self._describe()
            except (Unavailable, ResponseError):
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
        if info is None or info.is_replica or info.server != writes.server:
            return False
        self._unchecked = not info.shows_offsets
        if self._unchecked:
            return self._fixed is None
        if sum((each.offset or 0) >= writes.offset for each in info.replicas) >= writes.needed:
            return True
        return None if time.monotonic() < writes.deadline else False


def settle(confirmations: Confirmations, outcome: bool) -> None:
    for future in confirmations:
        if not future.done():
            future.set_result(outcome)
    confirmations.clear()
