"""One Redis primary."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from service.domain.errors import UnsupportedStore
from service.store.connections.channel import Channel
from service.store.connections.conditions import Condition, Conditions
from service.store.connections.info import INFO, Info
from service.store.connections.memory import Memory
from service.store.connections.priority_lock import PriorityLock
from service.store.connections.replicas import Replicas
from service.store.connections.urls import Address, RedisUrl
from service.store.format.keys import REGISTRY

_URGENT_SECONDS = 1.5
_BULK_SECONDS = 10.0
_REFUSED_SECONDS = 2.0
"""How long a refused command is reported. No probe can tell when its cause has gone."""
_WRITE_PROBE = "#!lua\nreturn 1"
"""Writes nothing, but Redis refuses it for every reason that it would refuse a write."""
_WRITE_REFUSALS = {
    "OOM": Condition.OUT_OF_MEMORY,
    "MISCONF": Condition.DISK_FULL,
    "READONLY": Condition.DEMOTED,
    "MASTERDOWN": Condition.DEMOTED,
    "NOREPLICAS": Condition.WRITES_REFUSED,
    "CLUSTERDOWN": Condition.WRITES_REFUSED,
    "BUSY": Condition.WRITES_REFUSED,
    "NOPERM": Condition.WRITES_REFUSED,
}
"""The error codes that every write would get, and not only the command that did."""


class Node:
    """The channels to one primary, and what is known of its health, memory and replicas."""

    def __init__(
        self,
        url: RedisUrl,
        address: Address,
        wait_replicas: int | None,
        memory_limit: int | None,
        on_change: Callable[["Node"], None],
    ) -> None:
        self.name = url.name_of(address)
        self.key = REGISTRY  # any key whose slot this server holds
        self.up = True  # whether it answers
        self.decisions_blocked_by: Condition | None = None  # why it stores none, though it answers
        self.replaced_at = 0.0  # the monotonic time when its address last led to a new primary
        self.memory = Memory(memory_limit)
        self.replicas = Replicas(wait_replicas, self.describe)
        # Three channels, so that slow commands never delay the commits that callers wait for,
        # and large snapshots delay neither.
        connect = partial(url.connection, address)
        channel = partial(Channel, connect, identify=self._identify, replicas=self.replicas)
        self.urgent = channel(_URGENT_SECONDS, on_health=self._set_health)
        self.bulk, self.snapshots = channel(_BULK_SECONDS), channel(_BULK_SECONDS)
        self.channels = self.urgent, self.bulk, self.snapshots
        # One small and one large experiment load at a time, which bounds memory and round trips.
        self.load_lock, self.large_load_lock = PriorityLock(), PriorityLock()
        self._is_private, self._on_change = url.is_private, on_change
        self._refusal: Conditions = {}
        self._command_refusal, self._reported_until = "", 0.0
        self._server, self._last_info_at = "", 0.0

    @property
    def demoted(self) -> bool:
        return Condition.DEMOTED in self._refusal

    @property
    def conditions(self) -> Conditions:
        if not self.up:
            cause = self.urgent.failure or "no reply for 0.2 s"
            return self.memory.conditions | {Condition.UNREACHABLE: cause}
        replicas = self.replicas.conditions if self._last_info_at and not self.demoted else {}
        is_recent = time.monotonic() < self._reported_until
        command = {Condition.COMMAND_REFUSED: self._command_refusal} if is_recent else {}
        return self.memory.conditions | self._refusal | replicas | command

    async def describe(self) -> Info:
        try:
            return Info(await self.urgent.send(INFO))
        except ResponseError as error:
            raise UnsupportedStore(f"Redis refused to describe itself: {error}") from None

    async def inspect(self) -> None:
        """Updates the conditions from INFO and from a trial write."""
        asking = self.urgent.send(INFO), self.urgent.send(("EVAL", _WRITE_PROBE, 1, self.key))
        text, verdict = await asyncio.gather(*asking, return_exceptions=True)
        # A server that is busy refuses both.
        if isinstance(text, bytes):
            self._read(info := Info(text))
            if info.is_replica:
                return
        elif not isinstance(text, ResponseError):
            raise text
        refusal = self.note_write_refusal(verdict) if isinstance(verdict, ResponseError) else None
        if refusal is None:
            self._set_refusal({})
        elif refusal is Condition.OUT_OF_MEMORY:
            # INFO came in the same round trip, so it shows the memory in use at the refusal.
            self.memory.ran_out()

    def note_write_refusal(self, error: ResponseError) -> Condition | None:
        """Notes a refusal, if it is one that every write would get."""
        code = str(error.status_code)
        if (condition := _WRITE_REFUSALS.get(code)) is None:
            return None
        cause = f"{code} {str(error).removeprefix(code).strip()}"
        if code == "NOREPLICAS" and self._is_private:
            # The master process makes its private Redis answer this while the disk is full.
            condition, cause = Condition.DISK_FULL, "no space is left in the data folder"
        self._set_refusal({condition: cause})
        return condition

    def note_command_refusal(self, error: ResponseError) -> None:
        """Notes any other refusal: a key of the wrong type, a script's lost right, a quota."""
        self._command_refusal = str(error)
        self._reported_until = time.monotonic() + _REFUSED_SECONDS
        self._on_change(self)

    async def close(self) -> None:
        await self.replicas.close()
        for channel in self.channels:
            await channel.close()

    async def _identify(self, connection: AbstractConnection) -> str:
        """Runs first on each connection, so that the replicas are known before any write."""
        await connection.send_command(*INFO)
        self._read(info := Info(await connection.read_response()))
        return info.server

    def _read(self, info: Info) -> None:
        if "sentinel_masters" in info:
            raise UnsupportedStore(
                "This server is a Sentinel, which holds no data; use redis+sentinel://host/service."
            )
        now, uptime = time.monotonic(), info.number("uptime_in_seconds") or 0
        # A new id means a restart, unless this server was already running at the last INFO.
        another = info.server != self._server and uptime > now - self._last_info_at + 1
        if another and self._server and not info.is_replica:
            self.replaced_at = now
        self._server, self._last_info_at = info.server, now
        self.memory.read(info)
        if info.is_replica:
            return self._set_refusal({Condition.DEMOTED: "its role is replica"})
        self.replicas.read(info, promoted=another or self.demoted)
        self._set_refusal({} if self.demoted else self._refusal)

    def _set_refusal(self, refusal: Conditions) -> None:
        self._refusal = refusal
        full = Condition.MEMORY_FULL in self.memory.conditions
        self.decisions_blocked_by = next(iter(refusal), Condition.MEMORY_FULL if full else None)
        self._on_change(self)

    def _set_health(self, up: bool) -> None:
        was_up, self.up = self.up, up
        if was_up and not up:
            # Perhaps only the connection broke. Sending a command finds that out at once.
            self.urgent.send(INFO).cancel()
        if not (up and was_up):
            self._on_change(self)
