"""Finds the primaries, through Redis Sentinel or through the nodes of a Redis Cluster."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS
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


class _Report(NamedTuple):
    """What one Sentinel says about the primary."""

    sentinel: str | Address  # its id, since it may have several addresses; else its address
    primary: Address
    epoch: int  # of the last failover that it knows of
    reaches_primary: bool
    replacing_primary: bool
    replicas: int
    sentinels: int
    quorum: int
    peers: dict[str, Address]


class SentinelDiscovery(Discovery):
    """Asks the Sentinels which server is the primary, and whether they can reach it."""

    _has_majority = False

    async def primaries(self) -> list[Primary]:
        """Asks every Sentinel, since a partitioned one goes on naming the old primary."""
        answers = await asyncio.gather(*map(self._report_of, self._addresses))
        reports = {each.sentinel: each for each in answers if isinstance(each, _Report)}.values()
        if not reports:
            raise Unavailable(f"No Sentinel names the primary. {answers[0]}")
        _, primary = max((each.epoch, each.primary) for each in reports)
        agreeing = [each for each in reports if each.primary == primary]
        reaching = sum(each.reaches_primary for each in agreeing)
        total = max(len(self._url.addresses), *(each.sentinels for each in reports))
        # A quorum may be less than a majority, and is enough to start a failover.
        self._has_majority = 2 * reaching > total and len(agreeing) - reaching < agreeing[0].quorum
        # A failover goes on when the primary comes back, and only its leader knows of it.
        self._has_majority &= not any(each.replacing_primary for each in agreeing)

        # The majority is of all Sentinels, so those that the URL omits are asked from now on too.
        peers = {id_: at for each in reports for id_, at in each.peers.items()}
        for address, answer in zip(self._addresses, answers, strict=True):
            if isinstance(answer, _Report):
                peers.pop(str(answer.sentinel), None)
                if address not in self._url.addresses:
                    peers[str(answer.sentinel)] = address
        await self._set_addresses([*self._url.addresses, *peers.values()])
        replicas = max(each.replicas for each in agreeing)
        return [Primary(primary, [range(REDIS_CLUSTER_HASH_SLOTS)], replicas)]

    async def reached_by_majority(self, primaries: Sequence[Address]) -> set[Address]:
        return set(primaries) if self._has_majority else set()

    async def _report_of(self, sentinel: Address) -> _Report | Exception:
        service = self._url.service
        assert service is not None
        # During a failover, only GET-MASTER-ADDR-BY-NAME names the new primary.
        state, named, id_, peers = await self._ask(
            sentinel,
            ("SENTINEL", "MASTER", service),
            ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service),
            ("SENTINEL", "MYID"),
            ("SENTINEL", "SENTINELS", service),
        )
        for reply in (state, named):
            if isinstance(reply, Exception):
                return reply
        # Without the right to MYID and SENTINELS, only the Sentinels in the URL count.
        if isinstance(id_, Exception) or isinstance(peers, Exception):
            peers = []
        (host, port), fields = named, _fields(state)
        is_replaced = (fields["ip"], fields["port"]) != (host.decode(), port.decode())
        return _Report(
            sentinel if isinstance(id_, Exception) else id_.decode(),
            Address(host.decode(), int(port)),
            int(fields["config-epoch"]),
            fields["flags"] == "master" and int(fields["last-ok-ping-reply"]) < PING_MILLISECONDS,
            "failover_in_progress" in fields["flags"] and not is_replaced,
            int(fields["num-slaves"]),
            int(fields["num-other-sentinels"]) + 1,
            int(fields["quorum"]),
            {peer["runid"]: Address(peer["ip"], int(peer["port"])) for peer in map(_fields, peers)},
        )


def _fields(flat: Sequence[bytes]) -> dict[str, str]:
    words = [word.decode(errors="replace") for word in flat]
    return dict(zip(words[::2], words[1::2], strict=True))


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
