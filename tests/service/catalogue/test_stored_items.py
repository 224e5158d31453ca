"""A catalogue's items through snapshots, workers that fall behind, failovers and backups."""

import math

import pytest

from loadtest.servers import wait_until
from service.management import housekeeping
from service.state import item_loader
from service.store.format.keys import Keys, key_of
from tests.service.calls import choose, ok
from tests.service.catalogue.shop import CATALOGUE, assert_alike, figures, item, trade
from tests.service.staged import Staged

ITEMS = 6000


@pytest.fixture
def own(start_redis):
    with Staged(start_redis()) as staged:
        staged.define("shop", **CATALOGUE)
        yield staged


@pytest.fixture
def rows_read(monkeypatch):
    """The bytes of each part that any worker reads."""
    sizes, read_part = [], item_loader.read_part

    def counting(table, part):
        sizes.append(len(part))
        read_part(table, part)

    monkeypatch.setattr(item_loader, "read_part", counting)
    return sizes


KEYS = Keys(key_of("shop"))


def stored_bytes(staged):
    return sum(len(fields[b"p"]) for _, fields in staged.redis.client.xrange(KEYS.items))


def until_snapshots(staged, rng, count, among, api=None):
    """Light traffic, until so many more snapshots are stored."""
    seen = set()
    while len(seen) <= count:
        seen.add(staged.redis.client.hget(KEYS.meta, "snapshot_position"))
        staged.wait(2)
        trade(api or staged.api, "shop", rng, rng.choice(among, 60).tolist())


def test_a_snapshot_stores_few_items_and_a_worker_that_is_behind_reads_few(
    own, rng, rows_read, monkeypatch
):
    monkeypatch.setattr(housekeeping, "_SYNC_SECONDS", math.inf)  # or it might keep up unasked
    trade(own.api, "shop", rng, range(ITEMS))
    until_snapshots(own, rng, 2, range(50))
    assert stored_bytes(own) < 450 * ITEMS
    second = own.add_worker()
    assert_alike(figures(second, "shop"), figures(own.api, "shop"))
    whole, rows_read[:] = sum(rows_read), []
    until_snapshots(own, rng, 3, range(50))
    assert_alike(figures(second, "shop"), figures(own.api, "shop"))
    assert 0 < sum(rows_read) < whole / 3


@pytest.mark.long
def test_workers_that_take_turns_agree_and_old_parts_are_dropped(own, rng):
    second = own.add_worker()
    trade(own.api, "shop", rng, range(1500))
    for turn in range(8):
        until_snapshots(own, rng, 1 + turn % 3, range(1600), (own.api, second)[turn % 2])
        assert stored_bytes(own) < 450 * 1600
    expected = figures(own.api, "shop")
    assert_alike(figures(second, "shop"), expected)
    assert_alike(figures(own.add_worker(), "shop"), expected)


@pytest.mark.parametrize("snapshots_lost", [0, 2])
def test_what_a_failover_lost_is_gone_from_the_worker_too(own, rng, snapshots_lost):
    trade(own.api, "shop", rng, range(2000))
    until_snapshots(own, rng, 1, range(50))
    expected, redis = figures(own.add_worker(), "shop"), own.redis.client
    with redis.pipeline() as together:
        for key in KEYS.all:
            together.dump(key)
        replica = {
            key: dump for key, dump in zip(KEYS.all, together.execute(), strict=True) if dump
        }
    if snapshots_lost:
        until_snapshots(own, rng, snapshots_lost, range(1990, 2050))
    trade(own.api, "shop", rng, [1000, 9999])
    assert figures(own.api, "shop") != expected
    with redis.pipeline() as together:
        together.delete(*KEYS.all)
        for key, dump in replica.items():
            together.restore(key, 0, dump)
        together.execute()
    assert_alike(figures(own.api, "shop"), expected)


def test_a_backup_has_the_items_and_a_reset_drops_them(own, rng, manyarms, tmp_path):
    trade(own.api, "shop", rng, range(2500))
    first = choose(own.api, "shop", unit="ann", item=item(3))
    expected, options = figures(own.api, "shop"), ("--redis-url", own.redis.url)
    done = manyarms("backup", str(file := tmp_path / "shop.backup"), *options)
    assert done.returncode == 0, done.stderr
    ok(own.api.post("/experiments/shop/reset"))
    assert ok(own.api.get("/experiments/shop/items")) == {"items": [], "next": None, "total": 0}
    assert not own.redis.client.exists(KEYS.items)
    done = manyarms("restore", str(file), "--replace", *options)
    assert done.returncode == 0, done.stderr
    assert_alike(figures(own.api, "shop"), expected)
    again = choose(own.api, "shop", unit="ann", item=item(3))
    assert (again["reason"], again["price"]) == ("sticky", first["price"])
    until_snapshots(own, rng, 2, range(50))
    assert_alike(figures(own.add_worker(), "shop"), figures(own.api, "shop"))


def test_the_index_of_units_leaves_with_the_log(own, rng):
    trade(own.api, "shop", rng, range(100))
    assert own.redis.client.zcard(KEYS.units) == 100
    own.wait(23 * 86_400)
    wait_until(lambda: not own.redis.client.exists(KEYS.units), "the log to be trimmed")
