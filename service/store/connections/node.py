"""One Redis primary, and what is known of its health, memory and replicas."""

import asyncio
import time
from collections.abc import Callable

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
"""How long the refusal of one command is reported, since no probe can tell when it is over."""
_WRITE_PROBE = "#!lua\nreturn 1"
"""Redis refuses a script that may write for every reason that it would refuse a write."""
_REFUSALS = {
    "OOM": Condition.OUT_OF_MEMORY,
    "MISCONF": Condition.DISK_FULL,
    "READONLY": Condition.DEMOTED,
    "MASTERDOWN": Condition.DEMOTED,
    "NOREPLICAS": Condition.WRITES_REFUSED,
    "CLUSTERDOWN": Condition.WRITES_REFUSED,
    "BUSY": Condition.WRITES_REFUSED,
    "NOPERM": Condition.WRITES_REFUSED,
}
"""By error code: those that hold for every write, not only for the command that got them."""


class Node:
    def __init__(
        self,
        url: RedisUrl,
        address: Address,
        wait_replicas: int | None,
        memory_limit: int | None,
        on_change: Callable[["Node"], None],
    ) -> None:
        self.name, self.key = url.name_of(address), REGISTRY
        """`key` is any that this server holds the slot of."""
        self.up = True
        """Whether it answers."""
        self.decisions_blocked_by: Condition | None = None
        """Why new decisions cannot be stored, though it answers."""
        self.replaced = 0.0
        """When its address was last found to lead to another primary, on the monotonic clock."""
        self.memory = Memory(memory_limit)
        self.replicas = Replicas(wait_replicas, self.describe)

        def connect() -> AbstractConnection:
            return url.connection(address)

        self.urgent = Channel(
            connect, _URGENT_SECONDS, self._greet, self.replicas, self._set_health
        )
        """For the commits that callers wait on."""
        self.bulk = Channel(connect, _BULK_SECONDS, self._greet, self.replicas)
        """For slow commands, which must not hold those up."""
        self.snapshots = Channel(connect, _BULK_SECONDS, self._greet, self.replicas)
        """For large states, which must hold up neither."""
        self.load_lock, self.large_load_lock = PriorityLock(), PriorityLock()
        """One of each is read at a time, so that memory and each round trip are bounded."""
        self._channels = self.urgent, self.bulk, self.snapshots
        self._is_private, self._on_change = url.is_private, on_change
        self._refusal: Conditions = {}
        self._command_refusal, self._reported_until = "", 0.0
        self._server, self._heard = "", 0.0

    @property
    def demoted(self) -> bool:
        return Condition.DEMOTED in self._refusal

    @property
    def conditions(self) -> Conditions:
        if not self.up:
            return self.memory.conditions | {
                Condition.UNREACHABLE: self.urgent.failure or "no reply for 0.2 s"
            }
        replicas = self.replicas.conditions if self._heard and not self.demoted else {}
        lately = time.monotonic() < self._reported_until
        command = {Condition.COMMAND_REFUSED: self._command_refusal} if lately else {}
        return self.memory.conditions | self._refusal | replicas | command

    @property
    def servers(self) -> set[str]:
        """Those that its connections lead to. Behind one address there may be several."""
        return {server for channel in self._channels for server in channel.servers}

    async def describe(self) -> Info:
        return Info(await self.urgent.send(INFO))

    async def inspect(self) -> None:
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
            # Only here is the use of memory known as of the refusal itself.
            self.memory.ran_out()

    def note_write_refusal(self, error: ResponseError) -> Condition | None:
        """Notes a refusal, if it is one that every write would get."""
        code = str(error.status_code)
        if (condition := _REFUSALS.get(code)) is None:
            return None
        cause = f"{code} {str(error).removeprefix(code).strip()}"
        if code == "NOREPLICAS" and self._is_private:
            # That is how a private Redis is kept from writing to a full disk.
            condition, cause = Condition.DISK_FULL, "no space is left in the data folder"
        self._set_refusal({condition: cause})
        return condition

    def note_command_refusal(self, error: ResponseError) -> None:
        """Notes any other refusal: a key of the wrong type, a script's lost right, a quota."""
        self._command_refusal = str(error)
        self._reported_until = time.monotonic() + _REFUSED_SECONDS
        self._on_change(self)

    def leave_all_but(self, server: str | None) -> None:
        """Connect again, as the address now leads to this server."""
        for channel in self._channels:
            channel.leave_all_but(server)

    def give_up(self) -> None:
        for channel in self._channels:
            channel.give_up()

    async def close(self) -> None:
        await self.replicas.close()
        for channel in self._channels:
            await channel.close()

    async def _greet(self, connection: AbstractConnection) -> str:
        """No write may be acknowledged before the replicas are known."""
        await connection.send_command(*INFO)
        self._read(info := Info(await connection.read_response()))
        return info.server

    def _read(self, info: Info) -> None:
        if info.is_sentinel:
            raise UnsupportedStore(
                "This server is a Sentinel, which holds no data; use redis+sentinel://host/service."
            )
        now, uptime = time.monotonic(), info.number("uptime_in_seconds") or 0
        # One that was running while the last one answered is not that one restarted.
        another = info.server != self._server and uptime > now - self._heard + 1
        if another and self._server and not info.is_replica:
            self.replaced = now
        self._server, self._heard = info.server, now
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
            # It may be only one connection that broke, which is found out at once.
            self.urgent.send(INFO).cancel()
        if not (up and was_up):
            self._on_change(self)
