"""Routes keys to Redis primaries."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import ResponseError

from service.domain.errors import Unavailable
from service.store.connections.channel import Channel
from service.store.connections.conditions import Condition, Conditions
from service.store.connections.discovery import (
    LOOKUP_SECONDS,
    ClusterDiscovery,
    Discovery,
    Primary,
    SentinelDiscovery,
)
from service.store.connections.info import INFO, Info
from service.store.connections.node import Node
from service.store.connections.replicas import PAUSE_SECONDS
from service.store.connections.urls import Address, RedisUrl
from service.store.format.keys import key_among

_PROBE_SECONDS = 5.0  # between new connections that check where a single address leads
_SUSPECT_PROBE_SECONDS = 0.1  # the same, while there are signs of a failover


class Topology:
    """Knows which primary holds each hash slot, and follows failovers and resharding.

    The URL names a single server, the Sentinels that watch one, or the nodes of a cluster.
    """

    def __init__(
        self, url: str, wait_replicas: int | None = None, memory_limit: int | None = None
    ) -> None:
        """`memory_limit` is that of each primary, where Redis states none."""
        self.on_failure: Callable[[Node], None] = lambda node: None
        self.on_change: Callable[[], None] = lambda: None  # a condition may have begun or ended
        self.conditions: Conditions = {}  # those that belong to no one node
        self._url, self._wait_replicas = RedisUrl(url), wait_replicas
        self._memory_limit = memory_limit
        self._discovery: Discovery | None = None
        if self._url.service:
            self._discovery = SentinelDiscovery(self._url)
        self._known: dict[Address, Node] = {}  # the primaries, present and former
        self._retired_at: dict[Node, float] = {}
        first = self._url.addresses[0]
        self.nodes = [self._node_at(first)]  # the present primaries
        self._owners = self.nodes * REDIS_CLUSTER_HASH_SLOTS
        self._primaries: list[Primary] = []
        self._probe = Channel(lambda: self._url.connection(first), LOOKUP_SECONDS)
        self._probed_at = -math.inf
        self._refreshing: asyncio.Task[None] | None = None

    def node_for(self, slot: int) -> Node:
        return self._owners[slot]

    async def discover(self) -> None:
        """Finds out whether the URL leads to a cluster, and who the primaries are."""
        if self._discovery is None and (
            len(self._url.addresses) > 1
            or (await self.nodes[0].describe()).get("cluster_enabled") == "1"
        ):
            self._discovery = ClusterDiscovery(self._url)
        if self._discovery:
            await self.refresh()

    async def refresh(self) -> None:
        """Looks up the present primaries. Concurrent callers share one lookup."""
        if self._refreshing is None or self._refreshing.done():
            lookup = self._look_up(self._discovery) if self._discovery else self._follow_address()
            self._refreshing = asyncio.create_task(lookup)
            # Retrieves the exception, since every caller may have stopped waiting by then.
            self._refreshing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._refreshing)

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        open_ = [*self._known.values(), self._probe, self._discovery]
        await asyncio.gather(*(each.close() for each in open_ if each))

    async def _follow_address(self) -> None:
        """A DNS name or a proxy may move to a new primary while open connections stay behind."""
        (node,), now = self.nodes, time.monotonic()
        servers = {server for channel in node.channels for server in channel.servers}
        suspect = node.demoted or Condition.REPLICA_MISSING in node.conditions or len(servers) > 1
        if now - self._probed_at < (_SUSPECT_PROBE_SECONDS if suspect else _PROBE_SECONDS):
            return
        self._probed_at = now
        self._probe.keep_only(None)
        with suppress(ResponseError):
            info = Info(await self._probe.send(INFO))
            if not info.is_replica:
                for channel in node.channels:
                    channel.keep_only(None if node.demoted else info.server)

    async def _look_up(self, discovery: Discovery) -> None:
        asked_at, reached = time.monotonic(), set[Address]()
        try:
            self._adopt(await discovery.primaries())
            self.conditions = {}
            addresses = (primary.address for primary in self._primaries)
            if lacking := [each for each in addresses if self._known[each].replicas.need_majority]:
                reached = await discovery.reached_by_majority(lacking)
        except Unavailable as error:
            self.conditions = {Condition.PRIMARY_UNKNOWN: str(error)}
            raise
        finally:
            for address, node in self._known.items():
                node.replicas.note_majority(asked_at if address in reached else None)
        await self._close_former_primaries()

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

    async def _close_former_primaries(self) -> None:
        """Waits a while first, since a Sentinel or a node that lags may name one again."""
        now = time.monotonic()
        former = {node: address for address, node in self._known.items() if node not in self.nodes}
        self._retired_at = {node: self._retired_at.get(node, now) for node in former}
        due = [former[node] for node, at in self._retired_at.items() if now - at > PAUSE_SECONDS]
        await asyncio.gather(*[self._known.pop(address).close() for address in due])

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
            # Commands that wait for a former primary would hold up work for the new one.
            for channel in node.channels:
                channel.give_up()
