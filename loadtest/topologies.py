"""Redis with replicas, under Sentinel and as a cluster, made of real servers on loopback."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from loadtest.servers import HOST, RedisServer, free_port, wait_until

SERVICE = "main"
USER = "manyarms"
"""The service's login under Sentinel, so that it can be cut off apart from the servers' own."""
_SENTINELS, _SHARDS, _SLOTS = 3, 3, 16_384
FAILURE_MS = 1000
"""How long a primary may be silent before it is replaced."""


@dataclass(frozen=True)
class Topology:
    """A running group of Redis servers."""

    url: str
    """For `--redis-url`."""
    nodes: list[RedisServer]
    sentinels: list[RedisServer]

    def primaries(self) -> list[RedisServer]:
        return [n for n in self.nodes if n.alive and replication(n)["role"] == "master"]


@contextmanager
def replicated(
    program: str | None = None, *, replicas: int = 1, **config: Any
) -> Iterator[list[RedisServer]]:
    """Yields a primary, followed by its replicas."""
    config = {"repl_diskless_sync_delay": 0, **config}
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(program, **config))
        followers = [
            stack.enter_context(RedisServer(program, replicaof=f"{HOST} {primary.port}", **config))
            for _ in range(replicas)
        ]
        wait_until(lambda: online(primary) == replicas, "the primary to see its replicas")
        wait_until(lambda: all(map(in_sync, followers)), "the replicas")
        yield [primary, *followers]


@contextmanager
def sentinel_group(program: str | None = None) -> Iterator[Topology]:
    """A primary named `SERVICE`, its replica, and the Sentinels that watch them."""
    user = f"{USER} on >word ~* &* +@all"
    with ExitStack() as stack:
        nodes = stack.enter_context(replicated(program, user=user))
        lines = [
            f"monitor {SERVICE} {HOST} {nodes[0].port} {_SENTINELS // 2 + 1}",
            f"down-after-milliseconds {SERVICE} {FAILURE_MS}",
            f"failover-timeout {SERVICE} {3 * FAILURE_MS}",
        ]
        watchers = [
            stack.enter_context(RedisServer(program, sentinel=lines, user=user))
            for _ in range(_SENTINELS)
        ]

        def knows_everyone(watcher: RedisServer) -> bool:
            known = watcher.client.info("sentinel")["master0"]
            return bool(known["slaves"] == 1 and known["sentinels"] == _SENTINELS)

        wait_until(lambda: all(map(knows_everyone, watchers)), "the Sentinels")
        addresses = ",".join(f"{HOST}:{watcher.port}" for watcher in watchers)
        login = f"sentinel_username={USER}&sentinel_password=word"
        url = f"redis+sentinel://{USER}:word@{addresses}/{SERVICE}?{login}"
        yield Topology(url, nodes, watchers)


@contextmanager
def cluster(program: str | None = None, *, replicas: int = 0, **config: Any) -> Iterator[Topology]:
    """`nodes` lists the primaries first, then `replicas` for each."""
    config = {
        "cluster_enabled": "yes",
        "cluster_node_timeout": FAILURE_MS,
        "cluster_require_full_coverage": "no",
        "repl_diskless_sync_delay": 0,
        **config,
    }
    with ExitStack() as stack:
        buses = [free_port() for _ in range(_SHARDS * (1 + replicas))]
        nodes = [
            stack.enter_context(RedisServer(program, cluster_port=bus, **config)) for bus in buses
        ]
        for shard, node in enumerate(nodes[:_SHARDS]):
            first, end = shard * _SLOTS // _SHARDS, (shard + 1) * _SLOTS // _SHARDS
            ask_cluster(node, "ADDSLOTSRANGE", first, end - 1)
            ask_cluster(node, "SET-CONFIG-EPOCH", shard + 1)
        for node in nodes[1:]:
            ask_cluster(node, "MEET", HOST, nodes[0].port, buses[0])

        def everyone_sees(word: str, times: int) -> bool:
            return all(ask_cluster(node, "NODES").count(word) == times for node in nodes)

        wait_until(lambda: everyone_sees("master", len(nodes)), "the nodes to meet")
        for index, node in enumerate(nodes[_SHARDS:]):
            ask_cluster(node, "REPLICATE", ask_cluster(nodes[index % _SHARDS], "MYID"))
        wait_until(
            lambda: (
                everyone_sees("master", _SHARDS)
                and all(map(in_sync, nodes[_SHARDS:]))
                and all("cluster_state:ok" in ask_cluster(node, "INFO") for node in nodes)
            ),
            "the cluster",
        )
        yield Topology(nodes[0].url, nodes, [])


def ask_cluster(node: RedisServer, *arguments: object) -> str:
    reply: bytes = node.client.execute_command("CLUSTER", *arguments)  # type: ignore[no-untyped-call]
    return reply.decode()


def replication(node: RedisServer) -> dict[str, Any]:
    return node.client.info("replication")


def online(primary: RedisServer) -> int:
    """How many of the primary's replicas are online."""
    info = replication(primary)
    return sum(info[f"slave{i}"]["state"] == "online" for i in range(info["connected_slaves"]))


def in_sync(replica: RedisServer) -> bool:
    return replication(replica).get("master_link_status") == "up"
