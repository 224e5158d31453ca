"""Automatic pipelining of the commands to one Redis server."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from hiredis import pack_command
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError, ResponseError

from service.domain.errors import Unavailable
from service.store.connections.replicas import Confirmations, Replicas, settle

Command = tuple[str | bytes | int | float, ...]

_STALL_SECONDS = 0.19  # without a reply for this long, the server is reported as down
_GRACE_TURNS, _GRACE_SECONDS = 4, 0.0025
"""A timeout first waits for these turns of the event loop. If it was this process that stalled,
the reply has arrived already, and reading it takes several turns."""
_SLOWEST_BYTES_PER_SECOND = 2**20  # extends the timeout of a large round
_WAIT_MILLISECONDS = 1000


class Channel:
    """Sends commands in rounds: those that arrive during one round trip share the next.

    They share its fsync too. No command is ever resent, since one whose reply was lost may have
    run. WAIT blocks its connection and covers only that connection's writes, so there are two
    connections: while one waits for the replicas, the other carries the rounds.
    """

    def __init__(
        self,
        connect: Callable[[], AbstractConnection],
        timeout: float,
        identify: Callable[[AbstractConnection], Awaitable[str]] | None = None,
        replicas: Replicas | None = None,
        on_health: Callable[[bool], None] = lambda healthy: None,
    ) -> None:
        """`identify` is given each new connection, and returns the id of its server."""
        self.failure = ""  # why the last round failed, if it did
        self._connection, self._spare = connect(), connect()
        self._servers: dict[AbstractConnection, str] = {}
        self._timeout = timeout
        self._identify, self._replicas, self._on_health = identify, replicas, on_health
        self._loop = asyncio.get_running_loop()
        self._commands: list[bytes] = []
        self._replies: list[asyncio.Future[Any]] = []
        self._reply_bytes = 0
        self._unsent: Confirmations = []  # for commands that are still queued
        self._unconfirmed: Confirmations = []  # for commands that `_connection` has run
        self._task: asyncio.Task[None] | None = None
        self._confirming: asyncio.Task[None] | None = None
        self._deadline: asyncio.Timeout | None = None
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def servers(self) -> set[str]:
        return {server for each, server in self._servers.items() if each.is_connected}

    def send(self, command: Command, reply_bytes: int = 0) -> asyncio.Future[Any]:
        """The reply. Raises Redis's own refusal, or Unavailable if the outcome is unknown."""
        reply = self._loop.create_future()
        self._commands.append(pack_command(command))  # type: ignore[arg-type]
        self._replies.append(reply)
        self._reply_bytes += reply_bytes
        self._start()
        return reply

    def replicated(self) -> asyncio.Future[bool]:
        """Whether the replicas got every earlier command. Call it before awaiting their replies."""
        outcome: asyncio.Future[bool] = self._loop.create_future()
        self._unsent.append(outcome)
        self._start()
        return outcome

    def keep_only(self, server: str | None) -> None:
        """Connections to any other server are reopened before their next use."""
        self._servers = {each: at for each, at in self._servers.items() if at == server}

    def give_up(self) -> None:
        """Fails the round in flight, as if it had timed out."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def close(self) -> None:
        while busy := self._task or self._confirming:
            await asyncio.wait([busy])
        await self._connection.disconnect(nowait=True)
        await self._spare.disconnect(nowait=True)

    def _start(self) -> None:
        if self._task is None:
            self._task = self._loop.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self._commands or self._unsent or (self._unconfirmed and not self._confirming):
                await self._round()
                # Lets the callers that were just answered queue commands for the next round.
                await asyncio.sleep(0)
        finally:
            self._task = None

    async def _round(self) -> None:
        size, self._reply_bytes = self._reply_bytes, 0
        commands, replies, unsent = self._take()
        stalled = partial(self._stalled, commands, size)
        self._alarm = self._loop.call_later(_STALL_SECONDS, self._after_grace, stalled)
        results: list[Any] = []
        try:
            async with asyncio.timeout(None) as self._deadline:
                await self._connect()
                self._unconfirmed += unsent
                needed = self._replicas.needed if self._unconfirmed and self._replicas else 0
                if waits := needed and not self._confirming:
                    commands.append(pack_command(("WAIT", needed, _WAIT_MILLISECONDS)))  # type: ignore[arg-type]
                await self._exchange(commands, len(replies), results)
        except Exception as error:
            self._deadline = None
            await self._connection.disconnect(nowait=True)
            if isinstance(error, TimeoutError):
                # The queued commands fail too, or they would wait for a second timeout.
                _, queued, also_unsent = self._take()
                replies, unsent = replies + queued, unsent + also_unsent
            self.failure = str(error).rstrip(".") or "it did not answer in time"
            if isinstance(error, RedisError | OSError):
                error = unreachable(self.failure)
            results += [error] * (len(replies) - len(results))
            settle(unsent, False)
            settle(self._unconfirmed, False)
            self._on_health(False)
        else:
            self.failure = ""
            if waits:
                waiting, self._unconfirmed = self._unconfirmed, []
                self._connection, self._spare = self._spare, self._connection
                self._confirming = self._loop.create_task(self._confirm(needed, waiting))
            elif not needed:
                settle(self._unconfirmed, True)
            self._on_health(True)
        finally:
            self._deadline = None
            self._alarm.cancel()
        for reply, result in zip(replies, results, strict=False):
            if reply.cancelled():
                continue
            if isinstance(result, Exception):
                reply.set_exception(result)
            else:
                reply.set_result(result)

    def _take(self) -> tuple[list[bytes], list[asyncio.Future[Any]], Confirmations]:
        taken = self._commands, self._replies, self._unsent
        self._commands, self._replies, self._unsent = [], [], []
        return taken

    async def _connect(self) -> None:
        connection = self._connection
        if connection.is_connected:
            if connection in self._servers and not await _is_closed(connection):
                return
            await connection.disconnect(nowait=True)
        # A new connection's WAIT would say nothing of the old one's writes.
        settle(self._unconfirmed, False)
        await connection.connect()  # type: ignore[no-untyped-call]
        self._servers[connection] = await self._identify(connection) if self._identify else ""

    async def _exchange(self, commands: list[bytes], count: int, results: list[Any]) -> None:
        if commands:
            await self._connection.send_packed_command(b"".join(commands), check_health=False)
        for _ in range(count):
            try:
                results.append(await self._connection.read_response())
            except ResponseError as refusal:
                results.append(refusal)

    async def _confirm(self, needed: int, waiting: Confirmations) -> None:
        """Reads the reply to WAIT from the connection that has just become the spare."""
        confirmed, server = 0, self._servers.get(self._spare, "")
        try:
            async with asyncio.timeout(self._timeout):
                confirmed = await self._spare.read_response()
        except ResponseError:
            assert self._replicas is not None
            self._replicas.confirm_by_offsets(waiting, server, needed)
            waiting = []
        except (RedisError, OSError):
            await self._spare.disconnect(nowait=True)
        finally:
            self._confirming = None
            settle(waiting, confirmed >= needed)
        if self._unconfirmed:
            self._start()

    def _stalled(self, commands: list[bytes], reply_bytes: int) -> None:
        """Reports the server as down, and fails the round once its whole timeout has passed."""
        size = sum(map(len, commands)) + reply_bytes
        rest = self._timeout - _STALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
        self._alarm = self._loop.call_later(rest, self._after_grace, self.give_up)
        self._on_health(False)

    def _after_grace(self, then: Callable[[], None], turns: int = _GRACE_TURNS) -> None:
        if turns:
            self._alarm = self._loop.call_later(_GRACE_SECONDS, self._after_grace, then, turns - 1)
        else:
            then()


def unreachable(failure: str) -> Unavailable:
    return Unavailable(f"Redis cannot be reached ({failure}); try again.")


async def _is_closed(connection: AbstractConnection) -> bool:
    """Whether the server hung up while the connection was idle, which is no reason to fail."""
    try:
        return await connection.can_read()
    except RedisError:
        return True
