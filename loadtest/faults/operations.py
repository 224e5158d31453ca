"""What an operator does to a running Redis, and what its network and disk do to it."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from redis import Redis, RedisError, ResponseError

from loadtest.servers import HOST, RedisServer, wait_until
from loadtest.topologies import SERVICE, USER, Topology, ask_cluster, in_sync, online, replication

_KEYS_AT_ONCE = 1_000


def replica_of(redis: Topology, primary: RedisServer) -> RedisServer:
    return next(n for n in redis.nodes if replication(n).get("master_port") == primary.port)


def is_primary(redis: Topology, node: RedisServer) -> bool:
    if redis.sentinels:
        return _agreed_port(redis) == node.port
    return bool(replication(node)["role"] == "master")


def promote(redis: Topology, successor: RedisServer) -> None:
    """A planned failover, asked for until Redis agrees to start it."""

    def started() -> bool:
        with suppress(ResponseError):
            if redis.sentinels:
                redis.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", SERVICE)  # type: ignore[no-untyped-call]
            else:
                ask_cluster(successor, "FAILOVER")
            return True
        return False

    wait_until(started, "a failover to start")


def swap_roles(primary: RedisServer, successor: RedisServer) -> None:
    """A planned failover with no Sentinel. The old primary keeps its clients' connections."""
    primary.client.execute_command("FAILOVER", "TO", HOST, successor.port)  # type: ignore[no-untyped-call]
    wait_until(lambda: in_sync(primary) and online(successor), "the roles to be swapped")
    for node in (primary, successor):
        node.client.config_rewrite()


@contextmanager
def stalled(*nodes: RedisServer) -> Iterator[None]:
    for node in nodes:
        node.send(signal.SIGSTOP)
    try:
        yield
    finally:
        for node in nodes:
            node.send(signal.SIGCONT)


@contextmanager
def cut_off(redis: Topology, primary: RedisServer) -> Iterator[None]:
    """A partition under Sentinel, made by turning logins off, which needs no firewall.

    The service reaches only this primary, and no other server reaches it.
    """
    far = [each for each in (*redis.sentinels, *redis.nodes) if each is not primary]
    doors = [(Redis(HOST, each.port), USER) for each in far]
    doors.append((Redis(HOST, primary.port, username=USER, password="word"), "default"))
    try:
        for client, user in doors:
            client.execute_command("ACL", "SETUSER", user, "off")  # type: ignore[no-untyped-call]
            client.client_kill_filter(user=user)
        yield
    finally:
        for client, user in doors:
            client.execute_command("ACL", "SETUSER", user, "on")  # type: ignore[no-untyped-call]
            client.close()
        # A promotion has saved the logins as they were then.
        for node in redis.nodes:
            node.client.config_rewrite()


@contextmanager
def full_disk(folder: Path, *pids: int) -> Iterator[None]:
    """The append-only file in this folder cannot grow, for these processes and their children.

    A limit on file size needs no rights, and makes Redis's writes fail as a full disk does.
    """
    _, size = max((stat.st_mtime, stat.st_size) for stat in map(Path.stat, folder.glob("*/*incr*")))
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, unlimited[1]))
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, unlimited)


def move_slot(redis: Topology, key: bytes, source: RedisServer, target: RedisServer) -> None:
    """The steps of `redis-cli --cluster reshard`, for the slot of one key."""
    slot = source.client.cluster("KEYSLOT", key)
    source_id, target_id = ask_cluster(source, "MYID"), ask_cluster(target, "MYID")
    ask_cluster(target, "SETSLOT", slot, "IMPORTING", source_id)
    ask_cluster(source, "SETSLOT", slot, "MIGRATING", target_id)
    while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, _KEYS_AT_ONCE):  # type: ignore[no-untyped-call]
        source.client.migrate(HOST, target.port, keys, 0, 60_000)
    for node in dict.fromkeys([target, source, *redis.primaries()]):
        ask_cluster(node, "SETSLOT", slot, "NODE", target_id)


def wait_until_healthy(redis: Topology) -> None:
    """Waits until every primary has a replica in step, so that faults do not overlap."""

    def whole() -> bool:
        with suppress(RedisError):
            if redis.sentinels:
                return _group_is_whole(redis)
            clustered = redis.nodes[0].client.info("cluster")["cluster_enabled"]
            return _cluster_is_whole(redis) if clustered else _replicated(redis, primaries=1)
        return False

    if len(redis.nodes) > 1:
        wait_until(whole, "Redis to be whole again")


def _group_is_whole(redis: Topology) -> bool:
    if (port := _agreed_port(redis)) is None:
        return False
    for node in redis.nodes:
        if node.port != port and replication(node).get("master_port") != port:
            # Sentinel would do this itself, but only after several seconds.
            node.client.replicaof(HOST, port)
            node.client.config_rewrite()
    return _replicated(redis, primaries=1)


def _cluster_is_whole(redis: Topology) -> bool:
    shards = len(redis.nodes) // 2
    views = [ask_cluster(node, "NODES") for node in redis.nodes]
    return (
        all(view.count("master") == shards and "fail" not in view for view in views)
        and all("cluster_state:ok" in ask_cluster(node, "INFO") for node in redis.nodes)
        and _replicated(redis, shards)
    )


def _replicated(redis: Topology, primaries: int) -> bool:
    leaders = redis.primaries()
    return (
        len(leaders) == primaries
        and all(in_sync(node) for node in redis.nodes if node not in leaders)
        and all(map(online, leaders))
    )


def _agreed_port(redis: Topology) -> int | None:
    """The primary's, if every Sentinel names it, finds it well and has no failover under way."""
    views: list[Any] = [
        each.client.sentinel_master(SERVICE, return_responses=True) for each in redis.sentinels
    ]
    ports = {view["port"] if view["flags"] == "master" else None for view in views}
    return ports.pop() if len(ports) == 1 else None
