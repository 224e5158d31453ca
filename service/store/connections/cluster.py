"""Asks a cluster's nodes which primary holds each slot, and whether they can hear it."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

from redis.exceptions import ResponseError

from service.domain.errors import Unavailable
from service.store.connections.discovery import SILENT_MILLISECONDS, Guides, Primary
from service.store.connections.urls import Address, RedisUrl


class Cluster(Guides):
    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._ids: dict[Address, str] = {}
        """Of the primaries."""

    async def primaries(self) -> list[Primary]:
        """Nodes are asked in turn, since one that is cut off goes on naming the old primary."""
        failure: Exception | None = None
        answer: tuple[list[Any], Address] | None = None
        for guide in list(self._addresses):
            self._addresses.append(self._addresses.pop(0))
            (ranges,) = await self._ask(guide, ("CLUSTER", "SLOTS"))
            if isinstance(ranges, Exception):
                failure = ranges
            elif ranges:
                answer = ranges, guide
                named = {_address_of(servers[0], guide) for _, _, *servers in ranges}
                # A node that calls itself a new primary is believed only if no other answers.
                if not self._ids or guide in self._ids or guide not in named:
                    break
        if answer is None:
            reason = failure or "No slot is served."
            raise Unavailable(f"No cluster node names the primaries. {reason}")
        return await self._adopt(*answer)

    async def vouched_for(self, primaries: Sequence[Address]) -> set[Address]:
        """Only primaries vote in a failover."""
        heard = await asyncio.gather(*(self._heard_by(voter) for voter in self._ids))
        votes = Counter(id_ for ids in heard for id_ in ids)
        return {each for each in primaries if 2 * votes[self._ids[each]] > len(self._ids)}

    async def _adopt(self, ranges: list[Any], guide: Address) -> list[Primary]:
        primaries: dict[Address, Primary] = {}
        members, self._ids = list(self._url.addresses), {}
        for first, last, *servers in ranges:
            addresses = [_address_of(server, guide) for server in servers]
            for address, (_, _, _, *more) in zip(addresses, servers, strict=True):
                if more and b"hostname" in more[0]:
                    self._url.also_named(address, more[0][more[0].index(b"hostname") + 1].decode())
            primary = Primary(addresses[0], [], len(addresses) - 1)
            primaries.setdefault(primary.address, primary).slots.append(range(first, last + 1))
            self._ids[primary.address] = servers[0][2].decode()
            members += addresses
        await self._keep([*(each for each in self._addresses if each in members), *members])
        return list(primaries.values())

    async def _heard_by(self, voter: Address) -> list[str]:
        listing, clock = await self._ask(voter, ("CLUSTER", "NODES"), ("TIME",))
        if isinstance(clock, Exception):
            return []
        if isinstance(listing, ResponseError):
            # Without the right to ask, all that can be known is that the voter is in reach.
            return list(self._ids.values())
        now, heard = int(clock[0]) * 1000 + int(clock[1]) // 1000, []
        for id_, _, flags, _, pinged, _, _, link, *_ in map(
            str.split, listing.decode().splitlines()
        ):
            well = flags.removeprefix("myself,").removesuffix(",nofailover") == "master"
            answers = "myself" in flags or now - (int(pinged) or now) < SILENT_MILLISECONDS
            if well and answers and link == "connected":
                heard.append(id_)
        return heard


def _address_of(server: list[Any], guide: Address) -> Address:
    host, port, *_ = server
    return (host or b"").decode() or guide[0], port
