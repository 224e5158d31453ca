"""Asks the Sentinels which server is the primary, and whether they can hear it."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from service.domain.errors import Unavailable
from service.store.connections.discovery import SILENT_MILLISECONDS, Guides, Primary
from service.store.connections.urls import Address, RedisUrl


class _Opinion(NamedTuple):
    """One Sentinel's."""

    sentinel: str | Address
    """Its id, since it may have several addresses; or the address, if it may not be asked."""
    primary: Address
    epoch: int
    """Of the failover that it last heard of."""
    hears: bool
    replicas: int
    sentinels: int
    quorum: int
    peers: dict[str, Address]


class Sentinels(Guides):
    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._vouched: set[Address] = set()

    async def primaries(self) -> list[Primary]:
        """All are asked, since one that is cut off goes on naming the old primary."""
        answers = await asyncio.gather(*map(self._opinion_of, self._addresses))
        opinions = {each.sentinel: each for each in answers if isinstance(each, _Opinion)}
        if not opinions:
            raise Unavailable(f"No Sentinel names the primary. {answers[0]}")
        _, primary = max((each.epoch, each.primary) for each in opinions.values())
        agreeing = [each for each in opinions.values() if each.primary == primary]
        hearing = sum(each.hears for each in agreeing)
        everyone = max(len(self._url.addresses), *(each.sentinels for each in opinions.values()))
        # A quorum may be less than a majority, and is enough to start a failover.
        safe = 2 * hearing > everyone and len(agreeing) - hearing < agreeing[0].quorum
        self._vouched = {primary} if safe else set()

        # The URL need not list them all, but a majority is one of all.
        peers = {id_: at for each in opinions.values() for id_, at in each.peers.items()}
        for address, answer in zip(self._addresses, answers, strict=True):
            if isinstance(answer, _Opinion):
                peers.pop(str(answer.sentinel), None)
                if address not in self._url.addresses:
                    peers[str(answer.sentinel)] = address
        await self._keep([*self._url.addresses, *peers.values()])
        replicas = max(each.replicas for each in agreeing)
        return [Primary(primary, [range(REDIS_CLUSTER_HASH_SLOTS)], replicas)]

    async def vouched_for(self, primaries: Sequence[Address]) -> set[Address]:
        return self._vouched

    async def _opinion_of(self, sentinel: Address) -> _Opinion | Exception:
        service = self._url.service
        assert service is not None
        # During a failover, only the second names the new primary.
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
        # Without the right to the last two, only the Sentinels of the URL count.
        if isinstance(id_, Exception) or isinstance(peers, Exception):
            peers = []
        fields = _fields(state)
        return _Opinion(
            sentinel if isinstance(id_, Exception) else id_.decode(),
            (named[0].decode(), int(named[1])),
            int(fields["config-epoch"]),
            fields["flags"] == "master" and int(fields["last-ok-ping-reply"]) < SILENT_MILLISECONDS,
            int(fields["num-slaves"]),
            int(fields["num-other-sentinels"]) + 1,
            int(fields["quorum"]),
            {peer["runid"]: (peer["ip"], int(peer["port"])) for peer in map(_fields, peers)},
        )


def _fields(flat: Sequence[bytes]) -> dict[str, str]:
    words = [word.decode(errors="replace") for word in flat]
    return dict(zip(words[::2], words[1::2], strict=True))
