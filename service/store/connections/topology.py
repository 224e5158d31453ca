"""Which primary holds a key: the one server, the one that Sentinel names, or a cluster's shard."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import ResponseError

from service.domain.errors import Unavailable, UnsupportedStore
from service.store.connections.channel import Channel
from service.store.connections.cluster import Cluster
from service.store.connections.conditions import Condition, Conditions
from service.store.connections.discovery import LOOKUP_SECONDS, Guides, Primary
from service.store.connections.info import INFO, Info
from service.store.connections.node import Node
from service.store.connections.replicas import PAUSE_SECONDS
from service.store.connections.sentinels import Sentinels
from service.store.connections.urls import Address, RedisUrl
from service.store.format.keys import key_among

_CALM_SECONDS, _ALERT_SECONDS = 5.0, 0.1
"""The least time between new connections that find out where a lone address leads."""


class Topology:
    def __init__(
        self, url: str, wait_replicas: int | None = None, memory_limit: int | None = None
    ) -> None:
        """`memory_limit` is that of each primary, where Redis states none."""
        self.on_failure: Callable[[Node], None] = lambda node: None
        self.on_change: Callable[[], None] = lambda: None
        """Called when any condition may have begun or ended."""
        self.conditions: Conditions = {}
        """Besides those of its nodes."""
        self._url, self._wait_replicas = RedisUrl(url), wait_replicas
        self._memory_limit = memory_limit
        self._guides: Guides | None = Sentinels(self._url) if self._url.service else None
        self._known: dict[Address, Node] = {}
        self._retired: dict[Node, float] = {}
        """Former primaries. A guide that lags may name one again, so they are kept a while."""
        first = self._url.addresses[0]
        self.nodes = [self._node_at(first)]
        """The primaries."""
        self._owners = self.nodes * REDIS_CLUSTER_HASH_SLOTS
        self._primaries: list[Primary] = []
        self._scout = Channel(lambda: self._url.connection(first), LOOKUP_SECONDS)
        self._scouted = -math.inf
        self._refreshing: asyncio.Task[None] | None = None

    def node_for(self, slot: int) -> Node:
        return self._owners[slot]

    async def discover(self) -> None:
        if self._guides is None and (len(self._url.addresses) > 1 or await self._is_cluster()):
            self._guides = Cluster(self._url)
        if self._guides:
            await self.refresh()

    async def refresh(self) -> None:
        """Ask who the primaries are now. Callers at the same time share one question."""
        if self._refreshing is None or self._refreshing.done():
            asking = self._ask(self._guides) if self._guides else self._follow_address()
            self._refreshing = asyncio.create_task(asking)
            # Every caller may have stopped waiting by the time that it fails.
            self._refreshing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._refreshing)

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        open_ = [*self._known.values(), self._scout, self._guides]
        await asyncio.gather(*(each.close() for each in open_ if each))

    async def _is_cluster(self) -> bool:
        try:
            return (await self.nodes[0].describe()).get("cluster_enabled") == "1"
        except ResponseError as error:
            raise UnsupportedStore(f"Redis refused to describe itself: {error}") from None

    async def _follow_address(self) -> None:
        """A name or a proxy may be moved to a new primary, while open connections stay behind."""
        (node,), now = self.nodes, time.monotonic()
        uneasy = node.demoted or Condition.REPLICA_MISSING in node.conditions
        pause = _ALERT_SECONDS if uneasy or len(node.servers) > 1 else _CALM_SECONDS
        if now - self._scouted < pause:
            return
        self._scouted = now
        self._scout.leave_all_but(None)
        with suppress(ResponseError):
            info = Info(await self._scout.send(INFO))
            if not info.is_replica:
                node.leave_all_but(None if node.demoted else info.server)

    async def _ask(self, guides: Guides) -> None:
        asked, vouched = time.monotonic(), set[Address]()
        try:
            self._adopt(await guides.primaries())
            self.conditions = {}
            addresses = (primary.address for primary in self._primaries)
            if short := [each for each in addresses if self._known[each].replicas.need_vouching]:
                vouched = await guides.vouched_for(short)
        except Unavailable as error:
            self.conditions = {Condition.PRIMARY_UNKNOWN: str(error)}
            raise
        finally:
            for address, node in self._known.items():
                node.replicas.vouch(asked if address in vouched else None)
        await self._retire()

    def _adopt(self, primaries: list[Primary]) -> None:
        if primaries == self._primaries:
            return
        for address, slots, replicas in primaries:
            node = self._node_at(address)
            node.key, node.replicas.listed = key_among(slots[0]), replicas
            for each in slots:
                self._owners[each.start : each.stop] = [node] * len(each)
        self._primaries, self.nodes = primaries, list(dict.fromkeys(self._owners))
        for node in self._known.values():
            if not node.up:
                self._changed(node)

    async def _retire(self) -> None:
        now = time.monotonic()
        former = (node for node in self._known.values() if node not in self.nodes)
        self._retired = {node: self._retired.get(node, now) for node in former}
        unused = [
            self._known.pop(address)
            for address, node in list(self._known.items())
            if now - self._retired.get(node, now) > PAUSE_SECONDS
        ]
        await asyncio.gather(*(each.close() for each in unused))

    def _node_at(self, address: Address) -> Node:
        if address not in self._known:
            self._known[address] = Node(
                self._url, address, self._wait_replicas, self._memory_limit, self._changed
            )
        return self._known[address]

    def _changed(self, node: Node) -> None:
        if node in self.nodes:
            if not node.up:
                self.on_failure(node)
            self.on_change()
        elif not node.up:
            # What still waits on it holds up work for the primary that replaced it.
            node.give_up()
