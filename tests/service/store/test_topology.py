"""Replicas, Sentinel and Cluster. tests/loadtest/test_faults.py fails them over under load."""

import asyncio
import signal

import pytest

from loadtest.faults.proxy import Proxy
from loadtest.servers import HOST, wait_until
from loadtest.topologies import cluster, in_sync, replication
from service.store.connections import replicas
from service.store.format.keys import REGISTRY_SLOT, Keys, key_of
from tests.service.calls import batch, choose, ok, refused, send, status
from tests.service.store.topologies import on_topology, write


@pytest.fixture
def pair(start_redis, cleanup):
    """A primary, and a replica that follows it through a proxy."""
    primary = start_redis(repl_diskless_sync_delay=0)
    link = cleanup.enter_context(Proxy(primary.port))
    replica = start_redis(replicaof=f"{HOST} {link.port}")
    wait_until(lambda: in_sync(replica), "the replica")
    wait_until(lambda: replication(primary)["slave0"]["state"] == "online", "the primary")
    return primary, link, replica


def test_a_distant_replica_confirms_under_steady_writes(pair):
    primary, link, replica = pair

    async def work(topology):
        assert await (await write(topology)) or await (await write(topology))
        link.delay, outcomes = 0.1, []
        while not outcomes or not outcomes[0].done():
            outcomes.append(await write(topology))
        assert len(outcomes) > 1
        assert all(await asyncio.gather(*outcomes))
        assert replica.client.get("count") == primary.client.get("count")

    on_topology(primary.url, work)


def test_a_stalled_replica_confirms_nothing_and_holds_up_no_other_command(pair):
    primary, _, replica = pair
    replica.send(signal.SIGSTOP)

    async def work(topology):
        outcomes = [await write(topology) for _ in range(20)]
        assert not outcomes[0].done()
        assert not await outcomes[0]
        assert topology.node_for(0).up
        replica.send(signal.SIGCONT)

    on_topology(primary.url, work)


def test_a_write_is_not_confirmed_by_another_connections_wait(pair):
    primary, _, replica = pair
    replica.send(signal.SIGSTOP)

    async def work(topology):
        outcomes = [await write(topology) for _ in range(2)]
        primary.client.client_kill_filter(_type="normal")
        assert await asyncio.gather(*outcomes) == [False, False]

    on_topology(primary.url, work)


@pytest.mark.parametrize(("wait_replicas", "in_the_end"), [(None, True), (1, False)])
def test_a_lost_replica_is_awaited_for_a_while(pair, monkeypatch, wait_replicas, in_the_end):
    primary, _, replica = pair
    monkeypatch.setattr(replicas, "PAUSE_SECONDS", 0.5)

    async def work(topology):
        replica.kill()
        wait_until(lambda: not replication(primary)["connected_slaves"], "the primary to notice")
        outcomes = []
        for _ in range(2):
            await topology.node_for(0).inspect()
            outcomes.append(await (await write(topology)))
        return outcomes

    assert on_topology(primary.url, work, wait_replicas) == [False, in_the_end]


def test_the_sentinel_that_knows_of_the_latest_failover_is_believed(start_redis):
    old, new = start_redis(requirepass="data"), start_redis(requirepass="data")
    rules = "watcher on >eyes +sentinel|master +sentinel|get-master-addr-by-name"
    sentinels = [
        start_redis(
            sentinel=[f"monitor main {HOST} {named.port} 3", f"config-epoch main {epoch}"],
            user=rules,
        )
        for named, epoch in [(old, 1), (new, 2), (old, 1), (old, 1)]
    ]
    sentinels[0].kill()
    hosts = ",".join(f"{HOST}:{each.port}" for each in sentinels)

    async def work(topology):
        for _ in sentinels:
            await write(topology)
            await topology.refresh()

    login = "sentinel_username=watcher&sentinel_password=eyes"
    on_topology(f"redis+sentinel://:data@{hosts}/main?{login}", work)
    assert (old.client.get("count"), new.client.get("count")) == (None, b"4")


def test_one_dead_shard_does_not_hold_up_the_others(cleanup, redis_on_path, start_service, connect):
    nodes = cleanup.enter_context(cluster(redis_on_path)).nodes
    url = "redis://" + ",".join(f"{HOST}:{node.port}" for node in nodes)
    # The one that stalls also holds the list of experiments.
    dead = REGISTRY_SLOT * 3 // 2**14
    names = {Keys(key_of(name)).slot * 3 // 2**14 == dead: name for name in "abcdefghijkl"}
    cut_off, spared = names[True], names[False]
    api = connect(start_service(url))
    for name in (cut_off, spared):
        ok(api.put(f"/experiments/{name}", json={"arms": ["a", "b"]}))
    earlier = choose(api, cut_off)

    nodes[dead].send(signal.SIGSTOP)
    both = batch(api, "choose", [{"experiment": cut_off}, {"experiment": spared}])
    assert [decision["reason"] for decision in both] == ["fallback", "policy"]
    assert status(api, both[1], 1) == "applied"
    refused(send(api, earlier, 1), 503)
    scraped = api.get("/metrics").text.splitlines()
    assert f'manyarms_observations{{experiment="{spared}"}} 1' in scraped
    assert {"manyarms_store_up 0.0", "manyarms_unread_experiments 1"} <= set(scraped)
    ok(api.put(f"/experiments/{spared}/arms", json={"arms": ["c"]}))
    latecomer = connect(start_service(url))
    decision = choose(latecomer, spared)
    assert (decision["arm"], status(latecomer, decision, 1)) == ("c", "applied")
    refused(latecomer.post("/choose", json={"experiment": cut_off}), 503, "has not seen")

    nodes[dead].send(signal.SIGCONT)
    wait_until(lambda: choose(api, cut_off)["reason"] == "policy", "the shard to serve")
    assert status(api, earlier, 1) == "applied"
