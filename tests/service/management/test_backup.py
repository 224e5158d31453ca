"""`manyarms backup` and `restore`."""

import gzip
import random
import threading

import msgpack
import pytest
from click.testing import CliRunner

from loadtest.topologies import cluster
from service.cli import main
from tests.service.calls import batch, choose, choose_many, log, ok, reward_all, stats, status

SHOP = {
    "arms": [{"name": price, "price": price} for price in (10, 20)],
    "context": {"device": "category"},
    "reward": {"max": 10, "aggregate": "sum"},
}
IMPORT = {"import_id": "past", "rows": [{"arm": "10", "count": 50, "reward_sum": 5}]}
ORDER = {"experiment": "shop", "unit": "0", "event_id": "order", "reward": 2}


def fill(api):
    ok(api.put("/experiments/shop", json=SHOP))
    ok(api.post("/experiments/shop/import", json=IMPORT))
    requests = [{"experiment": "shop", "unit": i, "context": {"device": i % 3}} for i in range(150)]
    decisions = batch(api, "choose", requests)
    reward_all(api, decisions[1:40], 1)
    ok(api.post("/feedback", json=ORDER))
    return decisions


def counts(api, name):
    arms = stats(api, name)["arms"]
    return {
        n: [arm[k] for k in ("decisions", "observations", "reward_sum")] for n, arm in arms.items()
    }


def run(manyarms, *arguments):
    done = manyarms(*arguments)
    assert done.returncode == 0, done.stderr
    return done


def test_an_experiment_moves_whole_from_a_private_redis_to_a_cluster_to_a_server(
    start_service, start_redis, connect, manyarms, cleanup, tmp_path
):
    api = connect(start_service(data_dir=tmp_path / "data"))
    decisions = fill(api)
    expected = counts(api, "shop"), log(api, "shop"), ok(api.get("/experiments/shop"))
    shards, server = cleanup.enter_context(cluster()), start_redis()
    run(manyarms, "backup", "first", "--data-dir", tmp_path / "data")
    assert (tmp_path / "first").stat().st_mode & 0o077 == 0
    run(manyarms, "restore", "first", "--redis-url", shards.url)
    run(manyarms, "backup", "second", "--redis-url", shards.url)
    api = connect(start_service(server.url))
    run(manyarms, "restore", "second", "--redis-url", server.url)

    assert (counts(api, "shop"), log(api, "shop"), ok(api.get("/experiments/shop"))) == expected
    assert status(api, decisions[50], 1) == "stale"
    assert ok(api.post("/feedback", json=ORDER))["status"] == "duplicate"
    assert ok(api.post("/experiments/shop/import", json=IMPORT))["status"] == "duplicate"
    returning = choose(api, "shop", unit=50)
    assert (returning["arm"], returning["reason"]) == (decisions[50]["arm"], "sticky")
    assert status(api, returning, 1) == status(api, choose(api, "shop", unit="new"), 1) == "applied"
    assert [key for key in server.client.scan_iter() if server.client.ttl(key) != -1] == []


def test_a_backup_under_traffic_has_a_log_that_agrees_with_its_state(
    api, new_experiment, shared_redis, manyarms
):
    name = new_experiment(policy="uniform")
    waiting = choose_many(api, name, 40_000)
    random.Random(0).shuffle(waiting)
    finished = threading.Event()

    def traffic():
        while waiting and not finished.is_set():
            reward_all(api, [waiting.pop() for _ in range(10)] + choose_many(api, name, 10), 1)

    thread = threading.Thread(target=traffic)
    thread.start()
    try:
        run(manyarms, "backup", "file", name, "--redis-url", shared_redis.url)
    finally:
        finished.set()
        thread.join()
    latest, live = choose(api, name), stats(api, name)

    refusal = manyarms("restore", "file", "--redis-url", shared_redis.url)
    assert (refusal.returncode, "--replace" in refusal.stderr) == (6, True)
    run(manyarms, "restore", "file", "--replace", "--redis-url", shared_redis.url)
    restored, rows = stats(api, name), log(api, name)
    assert 0 < restored["observations"] < live["observations"]
    assert restored["decisions"] == len(rows)
    assert restored["observations"] == sum(row["status"] == "answered" for row in rows)
    assert status(api, latest, 1) == "stale"
    assert set(reward_all(api, choose_many(api, name, 100), 1)) == {"applied"}


@pytest.fixture(scope="module")
def saved(api, new_experiment, shared_redis, tmp_path_factory):
    name, path = new_experiment(), tmp_path_factory.mktemp("backup") / "file"
    choose_many(api, name, 500)
    assert (
        main(["backup", str(path), name, "--redis-url", shared_redis.url], standalone_mode=False)
        is None
    )
    api.delete(f"/experiments/{name}")
    return name, path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-20], "damaged"),
        (lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:], "damaged"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-6]), "cut short"),
        (lambda data: b"arm,reward\n", "not a manyarms backup"),
        (lambda data: b"", "not a manyarms backup"),
        (lambda data: gzip.compress(msgpack.packb(["manyarms-backup", 3])), "Upgrade"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(
    api, shared_redis, saved, tmp_path, damage, words
):
    name, data = saved
    (tmp_path / "file").write_bytes(damage(data))
    result = CliRunner().invoke(
        main, ["restore", str(tmp_path / "file"), "--redis-url", shared_redis.url]
    )
    assert (result.exit_code, words in result.output) == (1, True), result.output
    assert api.get(f"/experiments/{name}").status_code == 404


def test_a_backup_that_fails_leaves_the_old_file(shared_redis, tmp_path):
    (path := tmp_path / "file").write_text("old")
    result = CliRunner().invoke(
        main, ["backup", str(path), "no-such", "--redis-url", shared_redis.url]
    )
    assert (result.exit_code, path.read_text(), list(tmp_path.iterdir())) == (5, "old", [path])


def test_the_folder_of_make_run_is_not_passed_over_in_silence(manyarms, saved, tmp_path):
    (tmp_path / "file").write_bytes(saved[1])
    (tmp_path / "manyarms-data").mkdir()
    done = manyarms("restore", "file")
    assert (done.returncode, "--data-dir manyarms-data" in done.stderr) == (2, True)
    assert not (tmp_path / "user-data").exists()


def test_a_backup_of_a_misspelt_folder_does_not_create_it(manyarms, tmp_path):
    done = manyarms("backup", "file", "--data-dir", "misspelt")
    assert (done.returncode, "no data folder" in done.stderr) == (5, True)
    assert list(tmp_path.iterdir()) == []
