"""Data that was stored in format 1 opens whole. The files in format_1/ are never made again.

`keys.json.gz` has every Redis key of a few experiments: with a snapshot and a journal after it,
decisions that stay open for ten years, a sticky unit, an import, and arms that came and went.
`backup` is a backup of the same, and `expected.json.gz` is what the service said of them.
Their snapshots of `auto` are older than the release, and start from each arm's totals.

`learned/` was written by the release itself, commit 1809c10. It has `auto` with and without
context, prices and arm features, and `tables.npz` is the state that each policy chose from.
"""

import asyncio
import base64
import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from service.state.local_copy import LocalCopy
from service.store.connections.topology import Topology
from service.store.format.keys import Keys, key_of
from service.store.messages import Lookups
from service.store.store import Store
from tests.service.calls import choose, choose_many, log, ok, stats, status

FOLDER = Path(__file__).with_name("format_1")
EXPECTED = json.loads(gzip.decompress((FOLDER / "expected.json.gz").read_bytes()))
LEARNED = json.loads((FOLDER / "learned/expected.json").read_text())
COUNTS = ("decisions", "observations", "pending", "reward_sum")


def check(api):
    listed = [each["name"] for each in ok(api.get("/experiments"))["experiments"]]
    assert listed == sorted(EXPECTED)
    for name, expected in EXPECTED.items():
        assert ok(api.get(f"/experiments/{name}")).items() >= expected["definition"].items()
        found = stats(api, name)
        for arm, counts in expected["arms"].items():
            assert [found["arms"][arm][count] for count in COUNTS] == pytest.approx(counts)
        for row, was in zip(log(api, name), expected["log"], strict=True):
            assert row.items() >= was.items()
    sticky = next(row for row in EXPECTED["shop"]["log"] if row["unit"] == "ann")
    assert choose(api, "shop", unit="ann")["arm"] == sticky["arm"]
    order = {"experiment": "shop", "unit": "ann", "event_id": "order-1", "reward": 2}
    assert ok(api.post("/feedback", json=order))["status"] == "duplicate"
    # The weights of Exp3 are its own, and could not be had from the arms' totals.
    decision = choose(api, "weights")
    assert decision["probability"] == pytest.approx(EXPECTED["weights"]["next"][decision["arm"]])


def first(name, wanted):
    return next(row for row in EXPECTED[name]["log"] if row["status"] == wanted)


def load_keys(redis, folder):
    for command in json.loads(gzip.decompress((folder / "keys.json.gz").read_bytes())):
        redis.client.execute_command(*map(base64.b64decode, command))


def test_redis_keys_open(start_redis, start_service, connect):
    redis = start_redis()
    load_keys(redis, FOLDER)
    api = connect(start_service(redis.url))
    check(api)
    assert status(api, first("carousel", "pending"), 1) == "applied"
    assert redis.client.hget(Keys(key_of("carousel")).meta, "format") == b"2"
    assert status(api, first("carousel", "answered"), 1) == "duplicate"


def test_a_backup_opens(start_redis, start_service, connect, manyarms):
    redis = start_redis()
    done = manyarms("restore", FOLDER / "backup", "--redis-url", redis.url)
    assert done.returncode == 0, done.stderr
    api = connect(start_service(redis.url))
    check(api)
    assert status(api, first("carousel", "pending"), 1) == "stale"


async def policy_tables(redis):
    topology = Topology(redis.url, None)
    await topology.discover()
    tables = {}
    for name in LEARNED:
        await (copy := LocalCopy(Store(topology), key_of(name))).read(Lookups())
        copy.state.fold()
        state, _ = copy.state.learned.weighted_state(copy.now / 1000)
        tables |= {f"{name}.{table}": sums for table, sums in state.items()}
    await topology.close()
    return tables


@pytest.mark.parametrize("source", ["keys", "backup"])
def test_each_policy_keeps_all_that_it_had_learned(staged, manyarms, tmp_path, source):
    def succeeds(*arguments):
        done = manyarms(*arguments, "--redis-url", staged.redis.url)
        assert done.returncode == 0, done.stderr

    staged.wait(30 * 86_400)
    if source == "keys":
        load_keys(staged.redis, FOLDER / "learned")
    else:
        # By way of a backup in today's format, so that what is written again is checked too.
        succeeds("restore", FOLDER / "learned/backup")
        succeeds("backup", tmp_path / "again")
        succeeds("restore", tmp_path / "again", "--replace")
    found = asyncio.run(policy_tables(staged.redis))
    for name, table in np.load(FOLDER / "learned/tables.npz").items():
        np.testing.assert_allclose(found[name], table, rtol=1e-9, atol=1e-9, err_msg=name)
    for name, expected in LEARNED.items():
        assert stats(staged.api, name)["decisions"] == expected["decisions"]
        # The arms' totals alone would lead to another arm, or to none.
        for context, arm in expected["favourites"]:
            served = choose_many(staged.api, name, 100, context=context)
            assert sum(decision["arm"] == arm for decision in served) > 70, name


def test_the_lift_is_what_it_was_less_the_holdout_that_got_another_arm(staged):
    staged.wait(30 * 86_400)
    load_keys(staged.redis, FOLDER / "learned")
    for name in ("switched", "prices", "modelled"):
        found, was = stats(staged.api, name), LEARNED[name]
        assert found["winner"] == was["winner"]
        for figure, value in was["lift"].items():
            close = value if isinstance(value, str) else pytest.approx(value, rel=1e-3)
            assert found["lift"][figure] == close, name
    found, was = stats(staged.api, "paused")["lift"], LEARNED["paused"]["lift_before_the_pause"]
    assert was["interval"][0] < found["per_decision"] < was["interval"][1]
    # Format 1 cannot tell which part of one period came before the pause.
    assert 0.85 * was["decisions"] < found["decisions"] <= was["decisions"]
