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
from loadtest.faults.callers import EXPERIMENTS, Load
from loadtest.faults.deployment import KINDS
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
    inject: Callable[[Load, Random], None]
    kinds: tuple[str, ...]
    """Of Redis, that it can be done to."""


FAULTS: dict[str, Fault] = {}
FLUSH = "flush"
_REPLICATED = ("sentinel", "cluster")
_PARTITION_SECONDS = 12
"""Longer than the service waits for a replica that has gone."""
_LARGE = {"arms": list("abcd"), "context": {f"x{i}": "number" for i in range(256)}}
"""About 4 MB of state."""


def _fault(*kinds: str) -> Callable[[Callable[[Load, Random], None]], None]:
    def enter(inject: Callable[[Load, Random], None]) -> None:
        FAULTS[inject.__name__.replace("_", "-")] = Fault(inject, kinds or KINDS)

    return enter


@_fault()
def kill_worker(load: Load, rng: Random) -> None:
    replica = rng.choice(load.deployment.replicas)
    workers = replica.worker_pids
    with load.deployment.losing_process(replica):
        os.kill(rng.choice(workers), signal.SIGKILL)
        wait_until(lambda: any(map(_listens, {*replica.worker_pids} - {*workers})), "a new worker")


@_fault()
def kill_master(load: Load, rng: Random) -> None:
    replica = rng.choice(load.deployment.replicas)
    workers = [psutil.Process(pid) for pid in replica.worker_pids]
    with load.deployment.losing_process(replica):
        replica.kill()
        wait_until(lambda: not any(map(_runs, workers)), "the orphaned workers to end")
        replica.start()


@_fault()
def terminate(load: Load, rng: Random) -> None:
    """SIGTERM while Redis holds up writes, so that there are requests in flight."""
    replica = rng.choice(load.deployment.replicas)
    with load.deployment.losing_process(replica):
        for node in load.deployment.redis.primaries():
            node.client.client_pause(150, all=False)
        time.sleep(0.05)
        replica.restart()


@_fault()
def rolling_restart(load: Load, rng: Random) -> None:
    for replica in load.deployment.replicas:
        with load.deployment.losing_process(replica):
            replica.restart()


@_fault("standalone")
def restart_large(load: Load, rng: Random) -> None:
    """A restart on states that each take longer to arrive than a commit may take."""
    deployment, paths = load.deployment, [f"/experiments/large-{index}" for index in range(2)]
    assert deployment.proxy is not None
    for path in paths:
        _manage(load, rng, "PUT", path, _LARGE)
    deployment.proxy.bytes_per_second = 1.5e6
    with deployment.losing_process(replica := rng.choice(deployment.replicas)):
        replica.restart()
    with _recovering(load, "restart-large"):
        wait_until(lambda: deployment.call(replica, "GET", "/experiments").is_success, "a list", 20)
    deployment.proxy.bytes_per_second = math.inf
    for path in paths:
        _manage(load, rng, "DELETE", path)


@_fault()
def kill_redis(load: Load, rng: Random) -> None:
    """It restarts from its own files, too soon to be replaced."""
    node = _busy_primary(load, rng)
    node.kill()
    time.sleep(rng.uniform(0, 0.4))
    node.start()


@_fault()
def stall_redis(load: Load, rng: Random) -> None:
    """Alone, for long enough that connections time out; else too briefly to be replaced."""
    with stalled(_busy_primary(load, rng)):
        time.sleep(rng.uniform(0.3, 2.5 if load.deployment.kind == "standalone" else 0.6))


@_fault()
def fill_redis(load: Load, rng: Random) -> None:
    """First so that only feedback fits, then so that nothing does."""
    client = _busy_primary(load, rng).client
    memory = client.info("memory")
    used = memory["used_memory"] - memory["mem_not_counted_for_evict"]
    for limit in (used / 0.93, used / 2):
        client.config_set("maxmemory", round(limit))
        time.sleep(0.8)
    client.config_set("maxmemory", 0)


@_fault()
def fill_disk(load: Load, rng: Random) -> None:
    """First Redis refuses writes, as under `everysec`; then it exits, as under `always`.

    Sentinel may take either for a failure, and replace the server.
    """
    for sync in ("everysec", "always"):
        node = _busy_primary(load, rng)
        node.client.config_set("appendfsync", sync)
        with full_disk(node.folder, node.pid):
            wait_until(partial(_has_stopped_writing, load, node), "a write to fail")
            time.sleep(0.6 if sync == "everysec" else 0.1)
        wait_until(partial(_writes_or_has_ended, node), "a write to succeed")
        if node.alive:
            node.client.config_set("appendfsync", "always")
        else:
            node.start()
        wait_until_healthy(load.deployment.redis)


@_fault()
def flush(load: Load, rng: Random) -> None:
    with _erasing(load, *EXPERIMENTS):
        for node in load.deployment.redis.primaries():
            node.client.flushall()


@_fault()
def flush_scripts(load: Load, rng: Random) -> None:
    for _ in range(10):
        _busy_primary(load, rng).client.script_flush()
        time.sleep(0.03)


@_fault("standalone")
def lose_replies(load: Load, rng: Random) -> None:
    proxy = load.deployment.proxy
    assert proxy is not None

    def lose_one() -> None:
        lost, proxy.losing = proxy.lost, b"EVALSHA"
        wait_until(lambda: proxy.lost > lost, "a reply to lose")
        proxy.losing = None

    for _ in range(10):
        lose_one()
        time.sleep(rng.uniform(0, 0.15))


@_fault()
def cut_connections(load: Load, rng: Random) -> None:
    for _ in range(20):
        _busy_primary(load, rng).client.client_kill_filter(_type="normal")
        time.sleep(0.03)


@_fault(*_REPLICATED)
def kill_primary(load: Load, rng: Random) -> None:
    """Its replica is cut off first, and so lacks the last writes when it takes over."""
    successor = replica_of(load.deployment.redis, node := _busy_primary(load, rng))
    with stalled(successor):
        node.client.client_kill_filter(_type="replica")
        time.sleep(0.3)
        node.kill()
    _wait_promoted(load, successor)
    node.start()


@_fault(*_REPLICATED)
def stall_primary(load: Load, rng: Random) -> None:
    """It wakes after it was replaced, with writes waiting, and believes that it still leads."""
    successor = replica_of(load.deployment.redis, node := _busy_primary(load, rng))
    with stalled(node):
        _wait_promoted(load, successor)


@_fault(*_REPLICATED)
def switch_over(load: Load, rng: Random) -> None:
    """Under Sentinel, the old primary goes on taking writes that are then thrown away."""
    redis = load.deployment.redis
    successor = replica_of(redis, _busy_primary(load, rng))
    promote(redis, successor)
    _wait_promoted(load, successor)


@_fault("address")
def move_address(load: Load, rng: Random) -> None:
    """The address leads to the new primary, but connections to the demoted one stay open.

    Once with feedback and once without, since feedback may break those connections by chance.
    """
    assert load.deployment.proxy is not None
    for load.rewarding in (True, False):
        successor = replica_of(load.deployment.redis, node := _busy_primary(load, rng))
        time.sleep(0.1)
        swap_roles(node, successor)
        time.sleep(rng.uniform(0, 0.5))
        load.deployment.proxy.server_port = successor.port
        with _recovering(load, "move-address"):
            load.wait_served(["/choose"])
    load.rewarding = True


@_fault(*_REPLICATED)
def partition(load: Load, rng: Random) -> None:
    """The service stays with a primary that is cut off from the majority, which replaces it."""
    redis = load.deployment.redis
    successor = replica_of(redis, node := _busy_primary(load, rng))
    if redis.sentinels:
        with cut_off(redis, node):
            time.sleep(_PARTITION_SECONDS)
        return _wait_promoted(load, successor)
    # A cluster's links have no login to turn off, so its two sides are stalled in turn.
    node.client.config_set("cluster-node-timeout", 2000 * _PARTITION_SECONDS)
    with stalled(*(each for each in redis.nodes if each is not node)):
        node.client.client_kill_filter(_type="replica")
        time.sleep(_PARTITION_SECONDS)
        node.send(signal.SIGSTOP)
    with stalled(node):
        _wait_promoted(load, successor)
    node.client.config_set("cluster-node-timeout", FAILURE_MS)


@_fault("address", *_REPLICATED)
def kill_replica(load: Load, rng: Random) -> None:
    node = replica_of(load.deployment.redis, _busy_primary(load, rng))
    node.kill()
    time.sleep(rng.uniform(0.5, 1.5))
    node.start()


@_fault("cluster")
def reshard(load: Load, rng: Random) -> None:
    redis, source = load.deployment.redis, _busy_primary(load, rng)
    target = rng.choice([node for node in redis.primaries() if node is not source])
    key = rng.choice(sorted(source.client.scan_iter("manyarms:*:meta", count=10_000)))
    move_slot(redis, key, source, target)


@_fault()
def reset(load: Load, rng: Random) -> None:
    with _erasing(load, "sticky"):
        for _ in range(3):
            _manage(load, rng, "POST", "/experiments/sticky/reset")
            time.sleep(0.1)


@_fault()
def change_arms(load: Load, rng: Random) -> None:
    for name in 3 * list(EXPERIMENTS):
        arms = rng.sample("abcdef", rng.randint(2, 6))
        _manage(load, rng, "PUT", f"/experiments/{name}/arms", {"arms": arms})
        time.sleep(0.03)


def _busy_primary(load: Load, rng: Random) -> RedisServer:
    """One that holds an experiment, and not only the list of them."""
    return rng.choice(
        [node for node in load.deployment.redis.primaries() if node.client.dbsize() > 1]
    )


def _manage(load: Load, rng: Random, method: str, path: str, body: object = None) -> None:
    def done() -> bool:
        response = load.deployment.call(rng.choice(load.deployment.replicas), method, path, body)
        return response.status_code != 503 and response.raise_for_status().is_success

    wait_until(done, f"{method} {path}")


def _wait_promoted(load: Load, successor: RedisServer) -> None:
    wait_until(
        lambda: is_primary(load.deployment.redis, successor),
        f"{HOST}:{successor.port} to take over",
    )


def _writes(node: RedisServer) -> bool:
    with suppress(RedisError):
        return bool(node.client.info("persistence")["aof_last_write_status"] == "ok")
    return False


def _has_stopped_writing(load: Load, node: RedisServer) -> bool:
    redis = load.deployment.redis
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
def _recovering(load: Load, name: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        load.records.failures.append((STUCK, name))


@contextmanager
def _erasing(load: Load, *names: str) -> Iterator[None]:
    yield
    for name in names:
        load.records.experiments[name].erased = time.monotonic()
