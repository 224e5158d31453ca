"""Following the primary, and when it is trusted without its replicas."""

import asyncio
import time

import pytest

from loadtest.faults.operations import stalled
from loadtest.faults.proxy import Proxy
from loadtest.servers import HOST, wait_until
from loadtest.topologies import cluster, online, replicated
from service.store.connections import replicas, topology
from service.store.connections.conditions import Condition
from service.store.format.keys import key_among
from tests.service.calls import choose, ok, status
from tests.service.store.topologies import on_topology, write


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr(replicas, "PAUSE_SECONDS", 0)


async def trusted(servers, slot=0):
    """Whether a write would be acknowledged without the replicas that are missing."""
    for _ in range(2):
        await servers.node_for(slot).inspect()
    await servers.refresh()
    return Condition.REPLICA_MISSING not in servers.node_for(slot).conditions


def slots_of(node):
    return node.client.execute_command("CLUSTER", "SLOTS")


async def until(answer, ask):
    deadline = time.monotonic() + 15
    while await ask() != answer:
        assert time.monotonic() < deadline
        await asyncio.sleep(0.05)


def test_a_worker_leaves_a_demoted_server_once_its_address_leads_elsewhere(
    cleanup, redis_on_path, start_service, connect
):
    old, new = cleanup.enter_context(replicated(redis_on_path))
    proxy = cleanup.enter_context(Proxy(old.port))
    api = connect(service := start_service(f"redis://{HOST}:{proxy.port}"))
    ok(api.put("/experiments/moved", json={"arms": ["a"]}))
    wait_until(lambda: new.client.info()["uptime_in_seconds"] > 2, "it to be no mere restart")
    new.client.replicaof("NO", "ONE")
    old.client.replicaof(HOST, new.port)
    wait_until(lambda: ok(api.get("/readyz"))["store"] == "down", "it to be noticed", 10)
    assert "read-only replica" in service.log

    proxy.server_port = new.port
    wait_until(lambda: choose(api, "moved")["decision_id"], "a decision", 10)
    assert status(api, choose(api, "moved"), 1) == "applied"
    ok(api.post("/experiments/moved/reset"))
    assert ok(api.get("/readyz")) == {"status": "ok", "store": "up", "conditions": {}}
    assert service.log.count("leads to a new primary") == 1


def test_an_address_is_followed_though_the_old_server_is_never_demoted(
    start_redis, cleanup, monkeypatch
):
    monkeypatch.setattr(topology, "_PROBE_SECONDS", 0)
    old, new = start_redis(), start_redis()
    proxy = cleanup.enter_context(Proxy(old.port))

    async def work(servers):
        node = servers.node_for(0)
        for proxy.server_port in (old.port, new.port):
            await servers.refresh()
            await asyncio.gather(*(each.send(("INCR", "n")) for each in (node.urgent, node.bulk)))

    on_topology(f"redis://{HOST}:{proxy.port}", work)
    assert old.client.get("n") == new.client.get("n") == b"2"


def test_a_primary_is_trusted_alone_only_while_most_sentinels_reach_it(
    cleanup, redis_on_path, start_redis, no_pause
):
    """The URL names one Sentinel of three. They would take a minute to declare a failure."""
    primary, replica = cleanup.enter_context(replicated(redis_on_path, user="app on >w ~* +@all"))
    lines = [f"monitor main {HOST} {primary.port} 2", "down-after-milliseconds main 60000"]
    sentinels = [start_redis(sentinel=lines) for _ in range(3)]
    known = {"slaves": 1, "sentinels": 3}.items()
    wait_until(lambda: sentinels[0].client.info()["master0"].items() >= known, "the others")
    url = f"redis+sentinel://app:w@{HOST}:{sentinels[0].port}/main"

    async def newcomer(servers):
        return await (await write(servers))

    async def work(servers):
        await servers.refresh()
        with stalled(*sentinels[1:]):
            assert await trusted(servers)
            replica.kill()
            wait_until(lambda: not online(primary), "the primary to notice")
            assert not await trusted(servers)
            assert not await asyncio.to_thread(on_topology, url, newcomer)
        await until(True, lambda: trusted(servers))
        assert await (await write(servers))

        # Every Sentinel can be reached, but none reaches the primary.
        primary.client.execute_command("ACL", "SETUSER", "default", "off")
        primary.client.client_kill_filter(user="default")
        await until(False, lambda: trusted(servers))

    on_topology(url, work)


def test_a_shard_is_trusted_alone_only_while_most_primaries_reach_it(
    cleanup, redis_on_path, start_redis, no_pause
):
    nodes = cleanup.enter_context(cluster(redis_on_path, replicas=1)).nodes
    primary, *others = nodes[:3]
    # A cluster lists a replica only once it has had a write.
    primary.client.set(key_among(range(1000)), 1)
    for node in nodes:
        wait_until(lambda node=node: len(min(slots_of(node))) == 4, "it to be listed")
    for node in nodes:
        node.client.config_set("cluster-node-timeout", 60_000)

    async def work(servers):
        nodes[3].kill()
        wait_until(lambda: not online(primary), "the primary to notice")
        assert await trusted(servers)
        with stalled(*others):
            assert not await trusted(servers)
        await until(True, lambda: trusted(servers))

        for node in nodes[:3]:
            node.client.execute_command("ACL", "SETUSER", "default", "-cluster|nodes")
        assert await trusted(servers)
        with stalled(*others):
            assert not await trusted(servers)

    on_topology(primary.url, work)
