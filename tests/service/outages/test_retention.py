"""The log goes when its time is up or Redis is short of memory, and what was learned stays."""

import time

from loadtest.servers import wait_until
from service.store.format.keys import Keys, key_of
from tests.service.calls import (
    batch,
    choose,
    choose_many,
    closed,
    ok,
    refused,
    reward_all,
    reward_sum,
    send,
    stats,
    status,
)


def chunks(rig, name):
    return rig.redis.client.xlen(Keys(key_of(name)).log)


def weigh_down(rig, name):
    """A few MB of log, far more than Redis's own use wavers by."""
    return choose_many(rig.api, name, 5000, unit="u" * 200, context={"note": "n" * 200})


def swept(staged):
    """Returns once every log that was due to go has gone, as two have that were made to."""
    for _ in range(2):
        marker = staged.create(reward={"window": 0.001}, retention=0)
        choose(staged.api, marker)
        staged.wait(0.002)
        wait_until(lambda marker=marker: not chunks(staged, marker), "a sweep")


def test_nothing_of_a_decision_outlasts_its_retention(staged):
    rules = {"window": "1h", "aggregate": "sum"}
    api, name = staged.api, staged.create(reward=rules, retention="1h")
    kept = staged.create(reward=rules)
    choose(api, kept)
    made = batch(api, "choose", [{"experiment": name, "unit": str(n)} for n in range(112)])
    events = [{"decision_id": d["decision_id"], "reward": 1, "event_id": "e"} for d in made]
    assert {each["status"] for each in batch(api, "feedback", events)} == {"applied"}
    staged.wait(7199)
    swept(staged)
    assert chunks(staged, name) == 2
    staged.wait(1)
    wait_until(lambda: not chunks(staged, name), "the log to go")
    keys = Keys(key_of(name))
    assert staged.redis.client.exists(keys.cells, keys.units, keys.events) == 0
    assert chunks(staged, kept) == 1
    assert {each["status"] for each in batch(api, "feedback", events)} == {"late"}
    assert status(api, choose(api, name), 1) == "applied"
    assert reward_sum(api, name) == stats(api, name)["decisions"] == 113


def test_after_a_window_is_shortened_the_log_still_goes_in_order(staged):
    """Were the newer decision to go first, a retry of its event would reward the older one."""
    api, name = staged.api, staged.create(reward={"window": "4h"}, retention="1m")
    older = choose(api, name, unit="ann")
    staged.define(name, reward={"window": "30m"}, retention="1m")
    choose(api, name, unit="ann")
    order = {"experiment": name, "unit": "ann", "event_id": "order", "reward": 1}
    assert ok(api.post("/feedback", json=order))["status"] == "applied"
    staged.wait(2 * 3600)
    swept(staged)
    assert chunks(staged, name) == 2
    assert ok(api.post("/feedback", json=order))["status"] == "duplicate"
    assert status(api, older, 1) == "applied"
    staged.wait(3 * 3600)
    wait_until(lambda: not chunks(staged, name), "the log to go")
    assert reward_sum(api, name) == 2


def test_short_of_memory_the_oldest_closed_log_goes_first(rig):
    note = {"note": "category"}
    still_open = rig.create("open", context=note)
    older, newer = (rig.create(n, context=note, reward={"window": 0.1}) for n in ("old", "new"))
    waiting = weigh_down(rig, still_open)[0]
    for name in (older, older, older, newer):
        weigh_down(rig, name)
    closed(rig.api, newer)
    before = {name: chunks(rig, name) for name in (still_open, older, newer)}
    # The limit follows Redis's own use down, as it frees the buffers of those requests.
    wait_until(lambda: chunks(rig, older) < before[older] or rig.fill_to(0.83), "room", 15)
    time.sleep(0.3)
    assert chunks(rig, older) > 0
    assert [chunks(rig, name) for name in (still_open, newer)] == [before["open"], before["new"]]
    assert stats(rig.api, older)["observations"] == 15_000
    assert status(rig.api, waiting, 1) == "applied"


def test_a_full_redis_stops_decisions_first_and_feedback_last(rig):
    api, name = rig.api, rig.create("full", context={"note": "category"})
    first, *others = weigh_down(rig, name)
    wait_until(lambda: rig.fill_to(0.93) or not choose(api, name)["decision_id"], "a fallback")
    assert set(reward_all(api, others[:100], 1)) == {"applied"}
    refused(api.post("/choose", json={"experiment": "no-such"}), 404)

    rig.fill_to(1.5)
    refused(send(api, first, 1), 503, "full", "maxmemory")
    assert reward_sum(api, name) == 100
    ok(api.post(f"/experiments/{name}/reset"))
    wait_until(lambda: choose(api, name)["reason"] == "policy", "decisions to resume")
