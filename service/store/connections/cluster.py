"""Finds the primaries of a Redis Cluster."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

from redis.exceptions import ResponseError

from service.domain.errors import Unavailable
from service.store.connections.discovery import PING_MILLISECONDS, Discovery, Primary
from service.store.connections.urls import Address, RedisUrl


class ClusterDiscovery(Discovery):
    """Asks a cluster's nodes which primary holds each slot, and whether they can reach it."""

    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._ids: dict[Address, str] = {}  # the node id of each primary

    async def primaries(self) -> list[Primary]:
        """Each call starts at the next node, since a partitioned node names the old primary."""
        failure: Exception | None = None
        answer: tuple[list[Any], Address] | None = None
        for asked in list(self._addresses):
            self._addresses.append(self._addresses.pop(0))
            (ranges,) = await self._ask(asked, ("CLUSTER", "SLOTS"))
            if isinstance(ranges, Exception):
                failure = ranges
            elif ranges:
                answer = ranges, asked
                named = {_address_of(primary, asked) for _, _, primary, *_ in ranges}
                # A node that calls itself a new primary is believed only if no other answers.
                if not self._ids or asked in self._ids or asked not in named:
                    break
        if answer is None:
            reason = failure or "No slot is served."
            raise Unavailable(f"No cluster node names the primaries. {reason}")
        return await self._adopt(*answer)

    async def reached_by_majority(self, primaries: Sequence[Address]) -> set[Address]:
        """The majority is of the primaries, since only they vote in a failover."""
        reached = await asyncio.gather(*map(self._reached_by, self._ids))
        votes = Counter(id_ for ids in reached for id_ in ids)
        return {each for each in primaries if 2 * votes[self._ids[each]] > len(self._ids)}

    async def _adopt(self, ranges: list[Any], asked: Address) -> list[Primary]:
        """Reads a reply to CLUSTER SLOTS, in which each range lists its primary first."""
        primaries: dict[Address, Primary] = {}
        members, self._ids = list(self._url.addresses), {}
        for first, last, *servers in ranges:
            addresses = [_address_of(server, asked) for server in servers]
            for address, (_, _, _, *more) in zip(addresses, servers, strict=True):
                if more and b"hostname" in (metadata := more[0]):
                    hostname = metadata[metadata.index(b"hostname") + 1]
                    self._url.hostnames[address] = hostname.decode()
            primary, (_, _, id_, *_) = Primary(addresses[0], [], len(addresses) - 1), servers[0]
            primaries.setdefault(primary.address, primary).slots.append(range(first, last + 1))
            self._ids[primary.address] = id_.decode()
            members += addresses
        await self._set_addresses([*(at for at in self._addresses if at in members), *members])
        return list(primaries.values())

    async def _reached_by(self, voter: Address) -> list[str]:
        listing, clock = await self._ask(voter, ("CLUSTER", "NODES"), ("TIME",))
        if isinstance(clock, Exception):
            return []
        if isinstance(listing, ResponseError):
            # Without the right to ask, all that can be known is that the voter is in reach.
            return list(self._ids.values())
        seconds, microseconds = map(int, clock)
        now, reached = seconds * 1000 + microseconds // 1000, []
        for line in listing.decode().splitlines():
            id_, _, flags, _, pinged, _, _, link, *_ = line.split()
            is_healthy = flags.removeprefix("myself,").removesuffix(",nofailover") == "master"
            answers = "myself" in flags or now - (int(pinged) or now) < PING_MILLISECONDS
            if is_healthy and answers and link == "connected":
                reached.append(id_)
        return reached


def _address_of(server: list[Any], asked: Address) -> Address:
    host, port, *_ = server
    return Address((host or b"").decode() or asked.host, port)
