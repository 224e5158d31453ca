"""A Redis that can be read but takes no new decisions: what callers get, and what is said."""

import asyncio
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from loadtest.faults.operations import full_disk
from loadtest.servers import HOST, free_port, wait_until
from service.serving.engine import Engine
from service.serving.voiding import mark_void
from service.state.store_health import StoreHealth
from service.store.connections.conditions import Condition
from service.store.connections.topology import Topology
from service.store.format.ids import parse_id
from service.store.format.keys import Keys, key_of
from service.store.store import Store
from tests.service.calls import batch, choose, log, ok, refused, send, stats, status

PRICES = [{"name": price, "price": price} for price in (10, 20, 30)]


@contextmanager
def nearly_full(rig):
    rig.redis.client.setbit("ballast", 8 * 30_000_000, 1)  # So that its own use wavers by under 1%.
    rig.fill_to(0.95)
    yield
    rig.redis.client.config_set("maxmemory", 0)


@contextmanager
def out_of_memory(rig):
    rig.fill_to(2)
    yield
    rig.redis.client.config_set("maxmemory", 0)


@contextmanager
def out_of_disk(rig):
    client = rig.redis.client
    client.config_set("appendfsync", "everysec")
    with full_disk(rig.redis.folder, rig.redis.pid):
        client.set("too", "much")
        yield
    wait_until(lambda: client.info()["aof_last_write_status"] == "ok", "Redis to write")
    client.config_set("appendfsync", "always")


@contextmanager
def demoted(rig):
    rig.redis.client.replicaof(HOST, free_port())
    yield
    rig.redis.client.replicaof("NO", "ONE")


def conditions(api):
    return ok(api.get("/readyz"))["conditions"]


def as_sticky(decision):
    slate = {"slate": list(map(as_sticky, decision["slate"]))} if "slate" in decision else {}
    return decision | {"reason": "sticky"} | slate


@pytest.mark.parametrize(
    ("fault", "condition", "store", "words"),
    [
        (nearly_full, "memory_full", "up", None),
        (out_of_memory, "out_of_memory", "up", "maxmemory"),
        (out_of_disk, "disk_full", "down", "disk"),
        (demoted, "demoted", "down", "replica"),
    ],
)
def test_stored_decisions_are_still_repeated(rig, fault, condition, store, words):
    api, shop = rig.api, rig.create(f"shop-{condition}", arms=PRICES, policy="uniform")
    plain = rig.create(f"plain-{condition}", policy="uniform")
    units = [{"experiment": shop, "unit": n, "count": n % 3 or None} for n in range(150)]
    named = [unit | {"request_id": f"first-{unit['unit']}"} for unit in units]
    named += [{"experiment": plain, "request_id": n} for n in range(50)]
    first = batch(api, "choose", named)
    repeats = list(map(as_sticky, first[:150]))
    with_new_ids = [unit | {"request_id": f"again-{unit['unit']}"} for unit in units]
    new = [{"experiment": shop, "unit": "new"}, {"experiment": plain, "request_id": "new"}]

    with fault(rig):
        # The first batch finds the fault out; the second meets it known.
        for _ in range(2):
            served = batch(api, "choose", [*units, *with_new_ids, *with_new_ids, *named, *new])
            assert served[:-2] == 3 * repeats + first
            wait_until(lambda: condition in conditions(api), condition, 10)
        later = batch(api, "choose", [new[0] | {"unit": "later"}, units[0], {"experiment": plain}])
        assert [each["reason"] for each in later] == ["fallback", "sticky", "fallback"]
        refused(api.post("/choose", json=named[0] | {"unit": "other"}), 409)
        if words:
            refused(send(api, first[0], 1), 503, words)
        assert ok(api.get("/readyz"))["store"] == store
        scraped = api.get("/metrics").text.splitlines()
        assert f'manyarms_store_condition{{condition="{condition}"}} 1.0' in scraped
        assert f"manyarms_store_up {float(store == 'up')}" in scraped

    wait_until(lambda: not conditions(api), "all to be well")
    assert status(api, first[0], 1) == "applied"
    assert choose(api, shop, unit="later")["reason"] == "policy"


def test_a_condition_gets_one_line_when_it_begins_and_one_when_it_ends(rig):
    def lines():
        return [x for x in rig.logged()[before:] if x.get("condition") == "writes_refused"]

    api, name, before = rig.api, rig.create("logged"), len(rig.logged())
    for _ in range(2):
        rig.redis.client.config_set("min-replicas-to-write", 1)
        assert [choose(api, name)["reason"] for _ in range(3)] == ["fallback"] * 3
        rig.redis.client.config_set("min-replicas-to-write", 0)
        wait_until(lambda: choose(api, name)["decision_id"], "a decision")
    wait_until(lambda: len(lines()) > 1, "the end to be logged", 10)
    began, ended = lines()
    assert (began["level"], ended["level"]) == ("error", "info")
    assert (began["redis"], began["cause"][:10]) == (f"{HOST}:{rig.proxy.port}", "NOREPLICAS")


def test_a_refusal_that_only_some_commands_get_is_named_too(rig):
    name, before = rig.create("damaged"), len(rig.logged())
    rig.redis.client.set(Keys(key_of(name)).log, "another program's")
    assert choose(rig.api, name)["reason"] == "fallback"
    assert "command_refused" in conditions(rig.api)
    assert choose(rig.api, rig.create("whole"))["reason"] == "policy"
    (line,) = (x for x in rig.logged()[before:] if x.get("condition") == "command_refused")
    assert "WRONGTYPE" in line["cause"]
    ok(rig.api.post(f"/experiments/{name}/reset"))
    wait_until(lambda: not conditions(rig.api), "all to be well", 10)


def test_one_refusal_is_not_said_to_be_over_while_another_hides_it(caplog, monkeypatch):
    monkeypatch.setattr("service.state.store_health._SETTLED_SECONDS", -1)
    caplog.set_level("INFO")
    health = StoreHealth(SimpleNamespace(nodes=[], conditions={}))
    health.note(Condition.WRITES_REFUSED, "NOREPLICAS")
    health.note(Condition.DISK_FULL, "MISCONF")
    for condition, said in ((Condition.WRITES_REFUSED, False), (Condition.DISK_FULL, True)):
        health.note(condition, None)
        health.log_changes()
        assert (Condition.WRITES_REFUSED.end in caplog.messages) == said


def test_dropping_the_log_early_is_logged(rig):
    rig.redis.client.setbit("ballast", 8 * 30_000_000, 1)
    rig.fill_to(0.85)
    wait_until(lambda: list(conditions(rig.api)) == ["memory_crowded"], "it to be noticed", 10)
    line = [each for each in rig.logged() if each.get("condition") == "memory_crowded"][-1]
    assert "dropped from the log before their retention" in line["message"]


def test_a_repeat_that_could_not_be_noted_is_never_left_void(rig):
    """A decision is voided if its first caller got a fallback, unless another caller got it."""
    api, name = rig.api, rig.create("repeated", sticky=3600)
    returning, voided = (choose(api, name, unit=unit) for unit in ("ann", "bob"))
    void(rig, name, voided)
    with out_of_memory(rig):
        assert choose(api, name, unit="ann") == as_sticky(returning)
        assert choose(api, name, unit="bob")["reason"] == "fallback"
    void(rig, name, returning)
    expected = ["pending", "void"]
    wait_until(lambda: [row["status"] for row in log(api, name)] == expected, "it to count", 10)
    assert stats(api, name)["decisions"] == 1


def void(rig, name, decision):
    """As another worker would."""

    async def work():
        engine, id_ = Engine(Store(Topology(rig.redis.url))), parse_id(decision["decision_id"])
        await engine.queue(name).mark([(id_.token, id_.number)], mark_void)
        await engine.close()

    asyncio.run(work())
