"""Each stated limit, just under and just over, on a worker whose memory is capped."""

import json
import resource

import httpx
import pytest

from loadtest.servers import RedisServer, Service
from service.domain import limits
from service.store.format.keys import REGISTRY
from tests.service.calls import choose, ok, refused, stats, status

HEADROOM_BYTES = 768 * 2**20


@pytest.fixture(scope="module")
def redis(redis_on_path):
    with RedisServer(redis_on_path) as server:
        yield server


@pytest.fixture(scope="module")
def api(redis):
    with (
        Service(redis.url) as service,
        httpx.Client(base_url=service.url, timeout=30, trust_env=False) as client,
    ):
        if hasattr(resource, "prlimit"):
            (worker,) = service.worker_pids
            with open(f"/proc/{worker}/statm") as sizes:
                cap = int(sizes.read().split()[0]) * resource.getpagesize() + HEADROOM_BYTES
            resource.prlimit(worker, resource.RLIMIT_AS, (cap, cap))
        ok(client.put("/experiments/small", json={"arms": list(range(200))}))
        yield client


def padded(size):
    return '{"experiment": "small"}'.ljust(size)


def nested(depth):
    return {
        "experiment": "small",
        "context": {'k"[': json.loads("[" * (depth - 2) + "]" * (depth - 2))},
    }


def numbers(count):
    return {f"x{index}": "number" for index in range(count)}


CASES = {
    "depth": (32, "POST", "/choose", nested),
    "choose batch": (
        1000,
        "POST",
        "/choose/batch",
        lambda n: {"requests": [{"experiment": "small"}] * n},
    ),
    "feedback batch": (1000, "POST", "/feedback/batch", lambda n: {"requests": [{}] * n}),
    "slate": (100, "POST", "/choose", lambda n: {"experiment": "small", "count": n}),
    "eligible": (
        10_000,
        "POST",
        "/choose",
        lambda n: {"experiment": "small", "eligible": [*range(n)]},
    ),
    "unit": (200, "POST", "/choose", lambda n: {"experiment": "small", "unit": "é" * n}),
    "arms": (10_000, "PUT", "/experiments/arms", lambda n: {"arms": [*range(n)]}),
    "arm name": (200, "PUT", "/experiments/name", lambda n: {"arms": ["x" * n]}),
    "numbers": (256, "PUT", "/experiments/numbers", lambda n: {"arms": [1], "context": numbers(n)}),
    "values": (
        256,
        "PUT",
        "/experiments/values",
        lambda n: {"arms": [1], "context": {"c": [*range(n)]}},
    ),
    "arm features": (
        *(256, "PUT", "/experiments/features"),
        lambda n: {"arms": [{"name": 1, "features": dict.fromkeys(numbers(n), 1)}]},
    ),
    "range": (10**15, "PUT", "/experiments/range", lambda n: {"arms": [1], "reward": {"max": n}}),
    "import": (
        *(10_000, "POST", "/experiments/small/import"),
        lambda n: {"import_id": n, "rows": [{"arm": 1, "reward_sum": 1}] * n},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_just_under_and_just_over(api, case):
    limit, method, path, body_of = CASES[case]
    ok(api.request(method, path, json=body_of(limit)))
    refused(api.request(method, path, json=body_of(limit + 1)), 422, str(limit))


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_of_a_body(api, chunked):
    def post(size):
        body = padded(size).encode()
        return api.post("/choose", content=iter([body]) if chunked else body)

    ok(post(4 * 2**20))
    refused(post(4 * 2**20 + 1), 413, "4 MiB")


def test_the_length_of_an_experiments_name(api):
    ok(api.put(f"/experiments/{'x' * 200}", json={"arms": [1]}))
    refused(api.put(f"/experiments/{'x' * 201}", json={"arms": [1]}), 422, "200")


def test_the_number_of_experiments(api, redis):
    room = limits.EXPERIMENTS - redis.client.zcard(REGISTRY)
    # With a stamp of 0, no worker takes these for news and goes to read them.
    filler = dict.fromkeys((f"filler-{index}" for index in range(room - 1)), 0)
    redis.client.zadd(REGISTRY, filler)
    ok(api.put("/experiments/last", json={"arms": [1]}))
    refused(api.put("/experiments/one-more", json={"arms": [1]}), 422, "10000")
    ok(api.put("/experiments/last", json={"arms": [2]}))
    redis.client.zrem(REGISTRY, *filler)


def test_the_payloads_of_a_batch(api):
    ok(api.put("/experiments/heavy", json={"arms": [{"name": 1, "payload": "x" * (2**20 - 2)}]}))
    results = ok(api.post("/choose/batch", json={"requests": [{"experiment": "heavy"}] * 1000}))
    assert ["error" in result for result in results["results"]] == [False] * 64 + [True] * 936
    assert stats(api, "heavy")["decisions"] == 64


def test_the_budget_for_state(api):
    definition = {"arms": [*range(10_000)], "context": numbers(256), "policy": "linucb"}
    refused(api.put("/experiments/huge", json=definition), 422, "16 MiB")
    refused(api.get("/experiments/huge"), 404)


@pytest.mark.parametrize(
    ("definition", "fields"),
    [
        ({"arms": [*range(10_000)]}, {"count": 100}),
        (
            {"arms": [*range(10)], "context": numbers(256)},
            {"context": dict.fromkeys(numbers(256), 2)},
        ),
    ],
    ids=["arms", "context"],
)
def test_the_largest_experiments_serve(api, unique_name, definition, fields):
    name = unique_name()
    ok(api.put(f"/experiments/{name}", json=definition))
    for _ in range(3):
        assert status(api, choose(api, name, **fields), 1) == "applied"
    assert stats(api, name)["observations"] == 3


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/choose", {"experiment": "small", "eligible": [None] * 500_000}),
        ("/choose", dict.fromkeys(map(str, range(250_000)), 0)),
        ("/choose/batch", {"requests": [{}] * 900_000}),
        ("/feedback", {"decision_id": "x", "rewards": dict.fromkeys(map(str, range(250_000)), "")}),
    ],
    ids=["items", "fields", "batch", "rewards"],
)
def test_a_body_full_of_mistakes_gets_a_short_answer(api, path, body):
    assert len(refused(api.post(path, json=body), 422)["detail"]) < 2000
