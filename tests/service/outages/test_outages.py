"""What callers get while Redis is away, and what is left afterwards."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.client import HTTPResponse

import pytest

from loadtest.servers import HOST, wait_until
from service.domain import limits
from service.store.format.keys import Keys, key_of
from service.store.format.records import FORMAT
from tests.service.calls import (
    choose,
    choose_many,
    log,
    ok,
    refused,
    reward_all,
    reward_sum,
    send,
    stats,
    status,
)


def recovered(api, name, **fields):
    found = []
    wait_until(lambda: found.append(choose(api, name, **fields)) or found[-1]["decision_id"], name)
    return found[-1]


def statuses(api, name):
    reply = api.get(f"/experiments/{name}/decisions")
    return reply.is_success and [json.loads(line)["status"] for line in reply.text.splitlines()]


def test_choose_falls_back_while_feedback_still_waits_for_a_stalled_redis(rig):
    api, name = rig.api, rig.create("stalled", policy="uniform")
    controlled = rig.create("controlled", control="c")
    reward_all(api, choose_many(api, name, 90), lambda d: {"a": 0, "b": 1, "c": 0.5}[d["arm"]])
    decision = choose(api, name)
    before = reward_sum(api, name)

    rig.redis.send(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        feedback = pool.submit(send, api, decision, 1)
        fallbacks = [*choose_many(api, name, 3), choose(api, name, eligible=["a", "c"])]
        assert not feedback.done()
    assert [each["arm"] for each in fallbacks] == ["b", "b", "b", "c"]
    assert {(each["reason"], each["decision_id"]) for each in fallbacks} == {("fallback", None)}
    assert choose(api, controlled)["arm"] == "c"
    assert refused(feedback.result(), 503)["code"] == "store_unavailable"
    assert feedback.result().headers["retry-after"] == "1"
    assert ok(api.get("/readyz"))["store"] == "down"

    rig.redis.send(signal.SIGCONT)
    recovered(api, name)
    assert status(api, decision, 1) in ("applied", "duplicate")
    assert reward_sum(api, name) == before + 1


def test_a_restarted_redis_is_used_again_with_nothing_lost(rig):
    api, name = rig.api, rig.create("restarted")
    answered, waiting = choose_many(api, name, 2)
    assert status(api, answered, 1) == "applied"
    rig.redis.kill()
    assert choose(api, name)["reason"] == "fallback"
    refused(send(api, waiting, 1), 503)
    rig.redis.start()
    recovered(api, name)
    assert reward_all(api, [answered, waiting], 1) == ["duplicate", "applied"]


def test_a_reward_whose_reply_was_lost_counts_once_when_it_is_sent_again(rig):
    api, name = rig.api, rig.create("resent", reward={"aggregate": "sum", "max": 9})
    decision = choose(api, name)
    rig.proxy.losing = b"applied"  # Only a commit holds the name of this tally.
    refused(send(api, decision, 2, event_id="order"), 503)
    rig.proxy.losing = None
    recovered(api, name)
    assert status(api, decision, 2, event_id="order") == "duplicate"
    assert reward_sum(api, name) == 2


@pytest.mark.parametrize("reply", ["lost", "slow"])
def test_decisions_that_were_stored_but_not_served_are_voided(rig, reply):
    api, name = rig.api, rig.create(f"voided-{reply}", policy="uniform")
    choose(api, name)
    rig.proxy.slowing, rig.proxy.delay = b"visitor", 0.4
    rig.proxy.losing = b"visitor" if reply == "lost" else None
    assert {d["reason"] for d in choose_many(api, name, 70, unit="visitor")} == {"fallback"}
    rig.proxy.losing, rig.proxy.delay = None, 0
    wait_until(lambda: statuses(api, name) == ["pending"] + ["void"] * 70, "them to be voided")
    found = stats(api, name)
    assert (found["decisions"], found["pending"]) == (1, 1)


def test_a_voided_decision_counts_again_once_a_retry_gets_it(rig):
    api, name = rig.api, rig.create("retried")
    rig.proxy.losing = b"visitor"
    assert choose(api, name, unit="visitor", request_id="1")["reason"] == "fallback"
    rig.proxy.losing = None
    wait_until(lambda: statuses(api, name) == ["void"], "it to be voided")
    assert status(api, recovered(api, name, unit="visitor", request_id="1"), 1) == "applied"
    assert (stats(api, name)["decisions"], statuses(api, name)) == (1, ["answered"])


def test_after_a_flush_an_experiment_starts_again_and_old_ids_reward_nothing(rig):
    api, name = rig.api, rig.create("flushed")
    old = choose(api, name)
    rig.redis.client.flushall()
    assert status(api, old, 1) == "stale"
    new = choose(api, name)
    assert [status(api, old, 1), status(api, new, 0.5)] == ["stale", "applied"]
    assert reward_sum(api, name) == 0.5
    lines = [json.loads(line) for line in rig.service.log.splitlines()]
    assert [line["level"] for line in lines if line.get("experiment") == name] == ["error"]
    assert [each["name"] for each in ok(api.get("/experiments"))["experiments"]] == [name]


def test_only_the_clock_of_redis_counts(rig):
    api, name = rig.api, rig.create("clocks", sticky=60)
    served = datetime.fromisoformat(json.loads(rig.service.log.splitlines()[0])["time"])
    assert served.timestamp() > time.time() + 80_000
    started, decision = time.time(), choose(api, name, unit="ann")
    made = datetime.fromisoformat(log(api, name)[0]["time"]).timestamp()
    assert started - 0.001 <= made <= time.time()
    assert choose(api, name, unit="ann")["reason"] == "sticky"
    assert stats(api, name)["pending"] == 1
    assert status(api, decision, 1) == "applied"


def test_a_newer_format_is_refused_and_left_alone(rig):
    api, name = rig.api, rig.create("newer")
    keys, redis = Keys(key_of(name)), rig.redis.client
    redis.hset(keys.meta, mapping={"format": FORMAT + 1, "epoch": "next"})
    redis.set(keys.journal, "laid out in some other way")
    before = [redis.dump(key) for key in keys.all]
    for reply in (
        api.post("/choose", json={"experiment": name}),
        api.get(f"/experiments/{name}/stats"),
        api.put(f"/experiments/{name}", json={"arms": ["z"]}, params={"reset": True}),
        api.delete(f"/experiments/{name}"),
    ):
        refused(reply, 503, f"format {FORMAT + 1}", "Upgrade")
    assert [redis.dump(key) for key in keys.all] == before


def test_past_its_limit_a_worker_refuses_and_does_not_queue(rig, cleanup):
    api, name = rig.api, rig.create("overloaded")
    item = {"decision_id": choose(api, name)["decision_id"], "reward": 1}
    body = json.dumps({"requests": [item] * limits.BATCH_ITEMS}).encode()
    head = f"POST /feedback/batch HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
    room = limits.WAITING_ITEMS // limits.BATCH_ITEMS
    callers = [
        cleanup.enter_context(socket.create_connection((HOST, rig.service.port)))
        for _ in range(room + 5)
    ]
    for caller in callers:
        caller.sendall(head.encode() + body[:-1])
    rig.redis.send(signal.SIGSTOP)
    for caller in callers:
        caller.sendall(body[-1:])
    codes = []
    for reply in map(HTTPResponse, callers):
        reply.begin()
        codes.append((reply.status, json.load(reply)["code"]))
    assert sorted(codes) == [(503, "overloaded")] * 5 + [(503, "store_unavailable")] * room
    rig.redis.send(signal.SIGCONT)
    assert status(api, recovered(api, name), 1) == "applied"
