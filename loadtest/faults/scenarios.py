"""The faults. Each breaks something for a while, then undoes what the service cannot."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from random import Random
from typing import NamedTuple

import psutil
from redis import RedisError

from loadtest.faults.audit import STUCK
from loadtest.faults.callers import EXPERIMENTS, MULTIPLIERS, Callers
from loadtest.faults.deployment import REDIS_KINDS
from loadtest.faults.operations import (
    cut_off,
    full_disk,
    is_primary,
    move_slot,
    promote,
    replica_of,
    stalled,
    swap_roles,
    wait_until_healthy,
)
from loadtest.servers import HOST, RedisServer, wait_until
from loadtest.topologies import FAILURE_MS


class Fault(NamedTuple):
    """A way to break a deployment, and the kinds of Redis that it applies to."""

    inject: Callable[[Callers, Random], None]
    kinds: tuple[str, ...]


FAULTS: dict[str, Fault] = {}
FLUSH = "flush"
_REPLICATED = ("sentinel", "cluster")
_PARTITION_SECONDS = 12
"""Longer than the service waits for a replica that has gone."""
_SWITCH_SECONDS = 15
_LARGE = {"arms": list("abcd"), "context": {f"x{i}": "number" for i in range(256)}}
"""About 4 MB of state."""


def _fault(*kinds: str) -> Callable[[Callable[[Callers, Random], None]], None]:
    def enter(inject: Callable[[Callers, Random], None]) -> None:
        FAULTS[inject.__name__.replace("_", "-")] = Fault(inject, kinds or REDIS_KINDS)

    return enter


@_fault()
def kill_worker(callers: Callers, rng: Random) -> None:
    replica = rng.choice(callers.deployment.replicas)
    workers = replica.worker_pids
    with callers.deployment.losing_process(replica):
        os.kill(rng.choice(workers), signal.SIGKILL)
        wait_until(lambda: any(map(_listens, {*replica.worker_pids} - {*workers})), "a new worker")


@_fault()
def kill_master(callers: Callers, rng: Random) -> None:
    replica = rng.choice(callers.deployment.replicas)
    workers = [psutil.Process(pid) for pid in replica.worker_pids]
    with callers.deployment.losing_process(replica):
        replica.kill()
        wait_until(lambda: not any(map(_runs, workers)), "the orphaned workers to end")
        replica.start()


@_fault()
def terminate(callers: Callers, rng: Random) -> None:
    """SIGTERM while Redis holds up writes, so that there are requests in flight."""
    replica = rng.choice(callers.deployment.replicas)
    with callers.deployment.losing_process(replica):
        for node in callers.deployment.redis.primaries():
            node.client.client_pause(150, all=False)
        time.sleep(0.05)
        replica.restart()


@_fault()
def rolling_restart(callers: Callers, rng: Random) -> None:
    for replica in callers.deployment.replicas:
        with callers.deployment.losing_process(replica):
            replica.restart()


@_fault("standalone")
def restart_large(callers: Callers, rng: Random) -> None:
    """A restart on states that each take longer to arrive than a commit may take."""
    deployment, paths = callers.deployment, [f"/experiments/large-{index}" for index in range(2)]
    assert deployment.proxy is not None
    for path in paths:
        _manage(callers, rng, "PUT", path, _LARGE)
    deployment.proxy.bytes_per_second = 1.5e6
    with deployment.losing_process(replica := rng.choice(deployment.replicas)):
        replica.restart()
    with _recovering(callers, "restart-large"):
        wait_until(lambda: deployment.call(replica, "GET", "/experiments").is_success, "a list", 20)
    deployment.proxy.bytes_per_second = math.inf
    for path in paths:
        _manage(callers, rng, "DELETE", path)


@_fault()
def kill_redis(callers: Callers, rng: Random) -> None:
    """Redis restarts from its own files, too soon for a failover."""
    node = _busy_primary(callers, rng)
    node.kill()
    time.sleep(rng.uniform(0, 0.4))
    node.start()


@_fault()
def stall_redis(callers: Callers, rng: Random) -> None:
    """A lone Redis stalls until connections time out; any other too briefly for a failover."""
    with stalled(_busy_primary(callers, rng)):
        time.sleep(rng.uniform(0.3, 2.5 if callers.deployment.kind == "standalone" else 0.6))


@_fault()
def fill_redis(callers: Callers, rng: Random) -> None:
    """Limits memory first so that only feedback fits, then so that nothing does."""
    client = _busy_primary(callers, rng).client
    memory = client.info("memory")
    used = memory["used_memory"] - memory["mem_not_counted_for_evict"]
    for limit in (used / 0.93, used / 2):
        client.config_set("maxmemory", round(limit))
        time.sleep(0.8)
    client.config_set("maxmemory", 0)


@_fault()
def fill_disk(callers: Callers, rng: Random) -> None:
    """First Redis refuses writes, as under `everysec`; then it exits, as under `always`.

    Sentinel may take either for a failure, and replace the server.
    """
    for sync in ("everysec", "always"):
        node = _busy_primary(callers, rng)
        node.client.config_set("appendfsync", sync)
        with full_disk(node.folder, node.pid):
            wait_until(partial(_has_stopped_writing, callers, node), "a write to fail")
            time.sleep(0.6 if sync == "everysec" else 0.1)
        wait_until(partial(_writes_or_has_ended, node), "a write to succeed")
        if node.alive:
            node.client.config_set("appendfsync", "always")
        else:
            node.start()
        wait_until_healthy(callers.deployment.redis)


@_fault()
def flush(callers: Callers, rng: Random) -> None:
    for node in callers.deployment.redis.primaries():
        node.client.flushall()
    _note_erased(callers, *EXPERIMENTS)


@_fault()
def flush_scripts(callers: Callers, rng: Random) -> None:
    for _ in range(10):
        _busy_primary(callers, rng).client.script_flush()
        time.sleep(0.03)


@_fault("standalone")
def lose_replies(callers: Callers, rng: Random) -> None:
    proxy = callers.deployment.proxy
    assert proxy is not None

    def lose_one() -> None:
        lost, proxy.losing = proxy.lost, b"EVALSHA"
        wait_until(lambda: proxy.lost > lost, "a reply to lose")
        proxy.losing = None

    for _ in range(10):
        lose_one()
        time.sleep(rng.uniform(0, 0.15))


@_fault()
def cut_connections(callers: Callers, rng: Random) -> None:
    for _ in range(20):
        _busy_primary(callers, rng).client.client_kill_filter(_type="normal")
        time.sleep(0.03)


@_fault(*_REPLICATED)
def kill_primary(callers: Callers, rng: Random) -> None:
    """The replica is cut off first, and so lacks the last writes when it takes over."""
    successor = replica_of(callers.deployment.redis, node := _busy_primary(callers, rng))
    with stalled(successor):
        node.client.client_kill_filter(_type="replica")
        time.sleep(0.3)
        node.kill()
    _wait_promoted(callers, successor)
    node.start()


@_fault(*_REPLICATED)
def stall_primary(callers: Callers, rng: Random) -> None:
    """The primary wakes after a failover, with writes waiting, and still acts as the primary."""
    successor = replica_of(callers.deployment.redis, node := _busy_primary(callers, rng))
    with stalled(node):
        _wait_promoted(callers, successor)


@_fault(*_REPLICATED)
def switch_over(callers: Callers, rng: Random) -> None:
    """Under Sentinel, the old primary goes on taking writes that are then thrown away."""
    redis = callers.deployment.redis
    successor = replica_of(redis, _busy_primary(callers, rng))
    promote(redis, successor)
    # Redis may give a planned failover up, or follow it with one of its own.
    with suppress(TimeoutError):
        return wait_until(lambda: is_primary(redis, successor), "a switch-over", _SWITCH_SECONDS)
    wait_until_healthy(redis)
    if not is_primary(redis, successor):
        promote(redis, successor)
    return _wait_promoted(callers, successor)


@_fault("address")
def move_address(callers: Callers, rng: Random) -> None:
    """The address leads to the new primary, but connections to the demoted one stay open.

    Once with feedback and once without, since feedback may break those connections by chance.
    """
    assert callers.deployment.proxy is not None
    for callers.rewarding in (True, False):
        successor = replica_of(callers.deployment.redis, node := _busy_primary(callers, rng))
        time.sleep(0.1)
        swap_roles(node, successor)
        time.sleep(rng.uniform(0, 0.5))
        callers.deployment.proxy.server_port = successor.port
        with _recovering(callers, "move-address"):
            callers.wait_served(["/choose"])
    callers.rewarding = True


@_fault(*_REPLICATED)
def partition(callers: Callers, rng: Random) -> None:
    """The service stays with a primary that is cut off from the majority, which replaces it."""
    redis = callers.deployment.redis
    successor = replica_of(redis, node := _busy_primary(callers, rng))
    if redis.sentinels:
        with cut_off(redis, node):
            time.sleep(_PARTITION_SECONDS)
        return _wait_promoted(callers, successor)
    # A cluster's links have no login to turn off, so its two sides are stalled in turn.
    node.client.config_set("cluster-node-timeout", 2000 * _PARTITION_SECONDS)
    with stalled(*(each for each in redis.nodes if each is not node)):
        node.client.client_kill_filter(_type="replica")
        time.sleep(_PARTITION_SECONDS)
        node.send(signal.SIGSTOP)
    with stalled(node):
        _wait_promoted(callers, successor)
    node.client.config_set("cluster-node-timeout", FAILURE_MS)


@_fault("address", *_REPLICATED)
def kill_replica(callers: Callers, rng: Random) -> None:
    node = replica_of(callers.deployment.redis, _busy_primary(callers, rng))
    node.kill()
    time.sleep(rng.uniform(0.5, 1.5))
    node.start()


@_fault("cluster")
def reshard(callers: Callers, rng: Random) -> None:
    redis, source = callers.deployment.redis, _busy_primary(callers, rng)
    target = rng.choice([node for node in redis.primaries() if node is not source])
    key = rng.choice(sorted(source.client.scan_iter("manyarms:*:meta", count=10_000)))
    move_slot(redis, key, source, target)


@_fault()
def reset(callers: Callers, rng: Random) -> None:
    for _ in range(3):
        _manage(callers, rng, "POST", "/experiments/sticky/reset")
        time.sleep(0.1)
    _note_erased(callers, "sticky")


@_fault()
def change_arms(callers: Callers, rng: Random) -> None:
    for name in 3 * list(EXPERIMENTS):
        names = rng.sample("abcdef", rng.randint(2, 6))
        arms: list[object] = [*names]
        if "items" in EXPERIMENTS[name]:
            arms = [{"name": arm, "multiplier": MULTIPLIERS[arm]} for arm in sorted({"a", *names})]
        _manage(callers, rng, "PUT", f"/experiments/{name}/arms", {"arms": arms})
        time.sleep(0.03)


def _busy_primary(callers: Callers, rng: Random) -> RedisServer:
    """A primary that holds an experiment, and not only the list of them."""
    primaries = callers.deployment.redis.primaries()
    return rng.choice([node for node in primaries if node.client.dbsize() > 1])


def _manage(callers: Callers, rng: Random, method: str, path: str, body: object = None) -> None:
    def done() -> bool:
        replica = rng.choice(callers.deployment.replicas)
        response = callers.deployment.call(replica, method, path, body)
        return response.status_code != 503 and response.raise_for_status().is_success

    wait_until(done, f"{method} {path}")


def _wait_promoted(callers: Callers, successor: RedisServer) -> None:
    redis = callers.deployment.redis
    wait_until(lambda: is_primary(redis, successor), f"{HOST}:{successor.port} to take over")


def _writes(node: RedisServer) -> bool:
    with suppress(RedisError):
        return bool(node.client.info("persistence")["aof_last_write_status"] == "ok")
    return False


def _has_stopped_writing(callers: Callers, node: RedisServer) -> bool:
    redis = callers.deployment.redis
    return not _writes(node) or (bool(redis.sentinels) and not is_primary(redis, node))


def _writes_or_has_ended(node: RedisServer) -> bool:
    return _writes(node) or not node.alive


def _listens(pid: int) -> bool:
    return any(each.status == psutil.CONN_LISTEN for each in psutil.Process(pid).net_connections())


def _runs(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _recovering(callers: Callers, name: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        callers.records.failures.append((STUCK, name))


def _note_erased(callers: Callers, *names: str) -> None:
    for name in names:
        callers.records.experiments[name].erased = time.monotonic()
