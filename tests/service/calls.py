"""Short ways for tests to call the service."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx


def ok(reply):
    assert reply.status_code in (200, 201), reply.text
    return reply.json()


def refused(reply, status, *words):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == status
    for word in words:
        assert word in problem["detail"], problem["detail"]
    return problem


def choose(api, experiment, **fields):
    return ok(api.post("/choose", json={"experiment": experiment, **fields}))


def choose_many(api, experiment, times, **fields):
    return batch(api, "choose", [{"experiment": experiment, **fields}] * times)


def batch(api, route, requests):
    parts = (requests[start : start + 1000] for start in range(0, len(requests), 1000))
    replies = [ok(api.post(f"/{route}/batch", json={"requests": part})) for part in parts]
    return [result for reply in replies for result in reply["results"]]


def send(api, decision, reward=None, **fields):
    body = {"decision_id": decision["decision_id"], **fields}
    return api.post("/feedback", json=body if reward is None else body | {"reward": reward})


def status(api, decision, reward=None, **fields):
    return ok(send(api, decision, reward, **fields))["status"]


def reward_all(api, decisions, reward):
    """`reward` is a number, or a function of the decision that may give None to send nothing."""
    rewards = [reward(d) if callable(reward) else reward for d in decisions]
    requests = [
        {"decision_id": d["decision_id"], "reward": r}
        for d, r in zip(decisions, rewards, strict=True)
        if r is not None
    ]
    return [result["status"] for result in batch(api, "feedback", requests)]


def play(api, name, rng, rates, count, batch=250, clicks_only=False, **request):
    """Serves decisions and reports their clicks. Returns the arms served."""

    def outcome(decision):
        clicked = int(rng.random() < rates[decision["arm"]])
        return None if clicks_only and not clicked else clicked

    served = []
    for _ in range(count // batch):
        decisions = choose_many(api, name, batch, **request)
        reward_all(api, decisions, outcome)
        served += [each["arm"] for each in decisions]
    return served


def stats(api, experiment):
    return ok(api.get(f"/experiments/{experiment}/stats"))


def reward_sum(api, experiment):
    return sum(arm["reward_sum"] for arm in stats(api, experiment)["arms"].values())


def closed(api, experiment):
    """The stats, once every window has closed."""
    deadline = time.monotonic() + 30
    while (found := stats(api, experiment))["pending"]:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def log(api, experiment, **query):
    reply = api.get(f"/experiments/{experiment}/decisions", params=query)
    assert reply.status_code == 200, reply.text
    return [json.loads(line) for line in reply.text.splitlines()]


def at_once(api, path, bodies, threads=20):
    """Posts over many new connections, so that every worker gets some."""
    with (
        httpx.Client(base_url=api.base_url, timeout=60, trust_env=False) as client,
        ThreadPoolExecutor(threads) as pool,
    ):
        return list(pool.map(lambda body: ok(client.post(path, json=body)), bodies))
