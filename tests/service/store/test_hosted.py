"""Real servers, set up as hosted ones are. A proxy blanks the fields of INFO that those hide."""

import asyncio
import subprocess

import pytest

from loadtest.faults.operations import stalled
from loadtest.faults.proxy import Proxy
from loadtest.servers import HOST, free_port, wait_until
from loadtest.topologies import replicated
from manyarms_client import Client
from service.domain.errors import Unavailable, UnsupportedStore
from service.settings import Settings
from service.store.connections.conditions import Condition
from service.store.connections.topology import Topology
from service.store.format.keys import Keys, key_of
from service.store.preflight import check_redis
from tests.service.calls import choose, choose_many, ok, refused, send
from tests.service.store.topologies import on_topology, write

NO_WAIT = {"rename_command": 'WAIT ""'}


def check(url, **settings):
    asyncio.run(check_redis(Settings(redis_url=url, **settings)))


@pytest.fixture
def hiding(cleanup):
    def url(redis, *fields):
        proxy = cleanup.enter_context(Proxy(redis.port))
        proxy.replacing = {
            b"\n%s:" % f: b"\n%s:" % (b"_" * len(f)) for f in map(str.encode, fields)
        }
        return f"redis://{HOST}:{proxy.port}"

    return url


def test_without_wait_a_reward_is_still_acknowledged_only_once_the_replica_has_it(
    cleanup, redis_on_path, start_service, connect
):
    primary, replica = cleanup.enter_context(replicated(redis_on_path, **NO_WAIT))
    api = connect(service := start_service(primary.url, redis_memory="1GiB"))
    client = cleanup.enter_context(Client(service.url))
    assert api.put("/experiments/x", json={"arms": ["a"]}).status_code == 201
    assert "refuses WAIT" in service.log
    assert "\nmanyarms_store_memory_ratio 0.00" in api.get("/metrics").text
    first, second = choose_many(api, "x", 2)
    # Just after the replica's report that confirmed the PUT, the next is furthest off.
    assert client.feedback(first["decision_id"], 1) == "applied"
    cells = Keys(key_of("x")).cells
    assert replica.client.hgetall(cells) == primary.client.hgetall(cells)
    with stalled(replica):
        refused(send(api, second, 1), 503, "replica")


def test_without_wait_or_offsets_the_risk_must_be_accepted(cleanup, redis_on_path, hiding):
    primary, _ = cleanup.enter_context(
        replicated(redis_on_path, user="default on nopass ~* &* +@all -wait")
    )
    check(primary.url)
    url = hiding(primary, "master_repl_offset")
    for settings in ({}, {"allow_no_aof": True}, {"allow_unsafe_redis": True, "wait_replicas": 1}):
        with pytest.raises(UnsupportedStore, match=r"WAIT.*--wait-replicas 0"):
            check(url, **settings)
    check(url, wait_replicas=0)
    check(url, allow_unsafe_redis=True)

    async def work(servers):
        return await (await write(servers)), list(servers.node_for(0).conditions)

    assert on_topology(url, work) == (True, [Condition.REPLICAS_UNCHECKED])
    assert on_topology(url, work, wait_replicas=0) == (True, [])


def test_another_missing_command_is_named_at_the_start(start_redis):
    with pytest.raises(UnsupportedStore, match="has no XTRIM"):
        check(start_redis(rename_command='XTRIM ""').url)


def test_no_append_only_file_can_be_accepted_without_accepting_eviction(start_redis):
    redis = start_redis(appendonly="no", rename_command='BGREWRITEAOF ""')
    with pytest.raises(UnsupportedStore, match="--allow-no-aof"):
        check(redis.url)
    check(redis.url, allow_no_aof=True)
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    with pytest.raises(UnsupportedStore, match="noeviction"):
        check(redis.url, allow_no_aof=True)
    check(redis.url, allow_unsafe_redis=True)


def test_with_a_hidden_limit_the_log_still_makes_room(start_redis, start_service, connect, hiding):
    redis = start_redis()
    api = connect(service := start_service(hiding(redis, "maxmemory", "maxmemory_policy")))
    assert list(ok(api.get("/readyz"))["conditions"]) == ["memory_unknown"]
    assert "--redis-memory" in service.log
    assert "hides its eviction policy" in service.log
    definition = {"arms": ["a"], "context": {"note": "category"}, "reward": {"window": 0.001}}
    ok(api.put("/experiments/x", json=definition))
    choose_many(api, "x", 12_000, unit="u" * 200, context={"note": "n" * 200})
    memory, log = redis.client.info("memory"), Keys(key_of("x")).log
    chunks = redis.client.xlen(log)
    redis.client.config_set("maxmemory", memory["used_memory_dataset"])
    wait_until(lambda: redis.client.xlen(log) < chunks, "the log to be dropped", 10)
    wait_until(lambda: choose(api, "x")["decision_id"], "a decision", 10)


@pytest.mark.parametrize(
    ("hidden", "share", "expected"),
    [
        (["maxmemory"], 0.5, set()),
        (["maxmemory"], 0.85, {"memory_crowded"}),
        (["maxmemory"], 0.95, {"memory_crowded", "memory_full"}),
        ([], 0.95, {"memory_crowded", "memory_full"}),
        (["maxmemory", "used_memory", "run_id"], 0.95, {"memory_unmeasured"}),
    ],
)
def test_a_limit_that_is_given_stands_in_for_none(start_redis, hiding, hidden, share, expected):
    redis = start_redis()
    redis.client.setbit("ballast", 8 * 30_000_000, 1)
    limit = round(redis.client.info("memory")["used_memory"] / share)

    async def work():
        servers = Topology(hiding(redis, *hidden), memory_limit=limit)
        await servers.discover()
        found = {condition.code for condition in servers.node_for(0).conditions}
        await servers.close()
        return found

    assert asyncio.run(work()) == expected


def test_eviction_is_noticed_where_the_policy_is_hidden(start_redis, hiding):
    redis = start_redis(maxmemory_policy="allkeys-lru")

    async def work(servers):
        await write(servers)
        redis.client.config_set("maxmemory", 1)
        await servers.node_for(0).inspect()
        return servers.node_for(0).conditions

    assert Condition.EVICTING in on_topology(hiding(redis, "maxmemory_policy"), work)


@pytest.fixture
def start_tls(start_redis, program, tmp_path):
    """Servers whose certificate, signed by itself, holds only this name."""

    def start(name, **config):
        file, port = tmp_path / f"{name}.pem", free_port()
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
        command = [program("openssl"), "req", *options.split(), "-keyout", file, "-out", file]
        if not file.exists():
            names = ["-addext", f"subjectAltName=DNS:{name}"]
            subprocess.run([*command, *names], check=True, capture_output=True)
        files = dict.fromkeys(["tls_cert_file", "tls_key_file", "tls_ca_cert_file"], file)
        return start_redis(tls_port=port, tls_auth_clients="no", **files, **config), port, file

    return start


@pytest.mark.parametrize(
    ("name", "announced", "accepted"),
    [("localhost", '""', True), ("own.test", "own.test", True), ("other.test", '""', False)],
)
def test_a_tls_cluster_may_name_its_nodes_by_address(
    start_tls, tmp_path, name, announced, accepted
):
    """The URL's node holds no slot, and sends the service on to one that it names by IP address."""
    authorities = tmp_path / "both.pem"
    buses = free_port(), free_port()
    shared = {"cluster_enabled": "yes", "cluster_announce_ip": HOST}
    first, port, file = start_tls("localhost", cluster_port=buses[0], **shared)
    holder, holder_port, other_file = start_tls(
        name, cluster_port=buses[1], cluster_announce_hostname=announced, **shared
    )
    authorities.write_text(file.read_text() + other_file.read_text())
    for node in (first, holder):
        node.client.config_set("tls-ca-cert-file", str(authorities), "tls-cluster", "yes")
    holder.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16_383)
    first.client.execute_command("CLUSTER", "MEET", HOST, holder_port, buses[1])
    heard = announced.strip('"') or HOST
    wait_until(lambda: heard in str(first.client.execute_command("CLUSTER", "SLOTS")), "the news")
    url = f"rediss://localhost:{port}?ssl_ca_certs={authorities}"
    if accepted:
        check(url)
    else:
        with pytest.raises(Unavailable, match="certificate is not valid for"):
            check(url)


def test_a_sentinel_may_name_a_tls_primary_by_address(start_tls):
    _, primary_port, file = start_tls("localhost")
    lines = [f"monitor main {HOST} {primary_port} 1"]
    _, port, _ = start_tls("localhost", sentinel=lines, tls_replication="yes")
    check(f"rediss+sentinel://localhost:{port}/main?ssl_ca_certs={file}")
