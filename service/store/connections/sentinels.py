"""Finds the primary through Redis Sentinel."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from service.domain.errors import Unavailable
from service.store.connections.discovery import PING_MILLISECONDS, Discovery, Primary
from service.store.connections.urls import Address


class _Report(NamedTuple):
    """What one Sentinel says about the primary."""

    sentinel: str | Address  # its id, since it may have several addresses; else its address
    primary: Address
    epoch: int  # of the last failover that it knows of
    reaches_primary: bool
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
        return _Report(
            sentinel if isinstance(id_, Exception) else id_.decode(),
            Address(host.decode(), int(port)),
            int(fields["config-epoch"]),
            fields["flags"] == "master" and int(fields["last-ok-ping-reply"]) < PING_MILLISECONDS,
            int(fields["num-slaves"]),
            int(fields["num-other-sentinels"]) + 1,
            int(fields["quorum"]),
            {peer["runid"]: Address(peer["ip"], int(peer["port"])) for peer in map(_fields, peers)},
        )


def _fields(flat: Sequence[bytes]) -> dict[str, str]:
    words = [word.decode(errors="replace") for word in flat]
    return dict(zip(words[::2], words[1::2], strict=True))
