"""One connection to one Redis server, on which waiting commands share a round trip.

Commands that arrive while a round is in flight go out together in the next, and so share its
fsync too. Nothing is ever resent here: a command whose reply was lost may have run.

WAIT covers only its own connection's writes, and blocks it. So a connection that waits for the
replicas steps aside, and a spare takes the next rounds.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from hiredis import pack_command
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError, ResponseError

from service.domain.errors import Unavailable
from service.store.connections.replicas import Confirmations, Replicas, settle

Command = tuple[str | bytes | int | float, ...]

_pack = cast(Callable[[Command], bytes], pack_command)
"""Its declared type takes only a command of one word."""

STALL_SECONDS = 0.19
"""After this long without a reply, /choose stops waiting."""
_GRACE_TURNS, _GRACE_SECONDS = 4, 0.0025
"""If it was this process that stalled, the reply is already here. Reading it takes several turns
of the loop, however long each of them is."""
_SLOWEST_BYTES_PER_SECOND = 2**20
"""A round that carries much is given this much longer."""
_WAIT_MILLISECONDS = 1000


class Channel:
    def __init__(
        self,
        connect: Callable[[], AbstractConnection],
        timeout: float,
        greet: Callable[[AbstractConnection], Awaitable[str]] | None = None,
        replicas: Replicas | None = None,
        on_health: Callable[[bool], None] = lambda healthy: None,
    ) -> None:
        """`greet` is given each new connection, and says which server it leads to."""
        self.failure = ""
        """Why the last round failed, if it did."""
        self._connection, self._spare = connect(), connect()
        self._servers: dict[AbstractConnection, str] = {}
        self._timeout = timeout
        self._greet, self._replicas, self._on_health = greet, replicas, on_health
        self._loop = asyncio.get_running_loop()
        self._commands: list[bytes] = []
        self._replies: list[asyncio.Future[Any]] = []
        self._reply_bytes = 0
        self._unsent: Confirmations = []
        self._unconfirmed: Confirmations = []
        """Of `replicated`: for commands still queued, and for those that this connection ran."""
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
        self._commands.append(_pack(command))
        self._replies.append(reply)
        self._reply_bytes += reply_bytes
        self._start()
        return reply

    def replicated(self) -> asyncio.Future[bool]:
        """Whether the replicas got all that was sent before this. Ask before awaiting the reply."""
        outcome: asyncio.Future[bool] = self._loop.create_future()
        self._unsent.append(outcome)
        self._start()
        return outcome

    def leave_all_but(self, server: str | None) -> None:
        """Connections to any other server are made afresh before they are used again."""
        self._servers = {each: at for each, at in self._servers.items() if at == server}

    def give_up(self) -> None:
        """Fail what waits now, as if it had timed out."""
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
                # Those just answered get to queue their next command before it is decided.
                await asyncio.sleep(0)
        finally:
            self._task = None

    async def _round(self) -> None:
        size, self._reply_bytes = self._reply_bytes, 0
        commands, replies, unsent = self._take()
        self._alarm = self._loop.call_later(STALL_SECONDS, self._stalled, commands, size)
        results: list[Any] = []
        try:
            async with asyncio.timeout(None) as self._deadline:
                await self._connect()
                self._unconfirmed += unsent
                needed = self._replicas.needed if self._unconfirmed and self._replicas else 0
                if waits := needed and not self._confirming:
                    commands.append(_pack(("WAIT", needed, _WAIT_MILLISECONDS)))
                await self._exchange(commands, len(replies), results)
        except Exception as error:
            self._deadline = None
            await self._connection.disconnect(nowait=True)
            if isinstance(error, TimeoutError):
                # Those queued behind it would only wait as long again.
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
        self._servers[connection] = await self._greet(connection) if self._greet else ""

    async def _exchange(self, commands: list[bytes], count: int, results: list[Any]) -> None:
        if commands:
            await self._connection.send_packed_command(b"".join(commands), check_health=False)
        for _ in range(count):
            try:
                results.append(await self._connection.read_response())
            except ResponseError as refusal:
                results.append(refusal)

    async def _confirm(self, needed: int, waiting: Confirmations) -> None:
        """Reads the reply to the WAIT that the spare was left with."""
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
        def report() -> None:
            size = sum(map(len, commands)) + reply_bytes
            rest = self._timeout - STALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
            self._alarm = self._loop.call_later(rest, self._after_grace, self.give_up)
            self._on_health(False)

        self._after_grace(report)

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
