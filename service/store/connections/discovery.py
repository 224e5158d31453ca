"""What Sentinels and a cluster's nodes have in common: they say who the primaries are."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from service.domain.errors import Unavailable
from service.store.connections.channel import Channel, Command
from service.store.connections.urls import Address, RedisUrl

LOOKUP_SECONDS = 0.5
SILENT_MILLISECONDS = 2500
"""Servers ping each other each second. One that has waited this long does not vouch, though it
may take far longer to declare a failure."""


class Primary(NamedTuple):
    address: Address
    slots: list[range]
    replicas: int
    """That could be promoted in its place."""


class Guides(ABC):
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._addresses = list(url.addresses)
        self._channels: dict[Address, Channel] = {}

    @abstractmethod
    async def primaries(self) -> list[Primary]:
        """Raises Unavailable if nobody names them."""

    @abstractmethod
    async def vouched_for(self, primaries: Sequence[Address]) -> set[Address]:
        """Those of the primaries just named that a majority can hear, and so will not replace."""

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))

    async def _ask(self, address: Address, *commands: Command) -> list[Any]:
        """For each command its reply, or an Unavailable, or the server's refusal."""
        if address not in self._channels:
            self._channels[address] = Channel(
                lambda: self._url.connection(address, to_sentinel=bool(self._url.service)),
                LOOKUP_SECONDS,
            )
        asking = map(self._channels[address].send, commands)
        replies = await asyncio.gather(*asking, return_exceptions=True)
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, Unavailable | ResponseError):
                raise reply
        return replies

    async def _keep(self, addresses: Sequence[Address]) -> None:
        """Ask these from now on."""
        self._addresses = list(dict.fromkeys(addresses))
        unused = [self._channels.pop(each) for each in self._channels.keys() - self._addresses]
        await asyncio.gather(*(channel.close() for channel in unused))
