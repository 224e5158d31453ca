"""What finding the primaries through Sentinel and through a cluster have in common."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from service.domain.errors import Unavailable
from service.store.connections.channel import Channel, Command
from service.store.connections.urls import Address, RedisUrl

LOOKUP_SECONDS = 0.5
PING_MILLISECONDS = 2500
"""Servers ping each other every second. A primary that has not replied for this long counts as
out of reach, though Redis may take far longer to declare it failed."""


class Primary(NamedTuple):
    """A primary as the Sentinels or the cluster describe it."""

    address: Address
    slots: list[range]
    replicas: int  # how many could be promoted in its place


class Discovery(ABC):
    """Asks a changing list of servers, at first those of the URL, who the primaries are."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._addresses = list(url.addresses)
        self._channels: dict[Address, Channel] = {}

    @abstractmethod
    async def primaries(self) -> list[Primary]:
        """Raises Unavailable if nobody names them."""

    @abstractmethod
    async def reached_by_majority(self, primaries: Sequence[Address]) -> set[Address]:
        """Which of the primaries just found a majority can reach, and so will not replace."""

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))

    async def _ask(self, address: Address, *commands: Command) -> list[Any]:
        """For each command its reply, or an Unavailable, or the server's refusal."""
        if address not in self._channels:
            connect = partial(self._url.connection, address, to_sentinel=bool(self._url.service))
            self._channels[address] = Channel(connect, LOOKUP_SECONDS)
        asking = map(self._channels[address].send, commands)
        replies = await asyncio.gather(*asking, return_exceptions=True)
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, Unavailable | ResponseError):
                raise reply
        return replies

    async def _set_addresses(self, addresses: Sequence[Address]) -> None:
        self._addresses = list(dict.fromkeys(addresses))
        unused = [self._channels.pop(each) for each in self._channels.keys() - self._addresses]
        await asyncio.gather(*(channel.close() for channel in unused))
