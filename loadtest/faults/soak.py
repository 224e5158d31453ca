"""Traffic at full speed for many times the log's retention, to see memory level off."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from random import Random
from typing import NamedTuple

import click
import httpx
import psutil

from loadtest.faults.callers import EXPERIMENTS, request_for
from loadtest.printing import machine, print_table
from loadtest.servers import RedisServer, Service

_CALLERS, _BATCH = 3, 200
_WINDOW_SECONDS = 2
_PARTS = 4
_MOST_WORKER_GROWTH = 1.1
_MOST_REDIS_GROWTH = 0.8
"""Growth from the second quarter to the last. Redis's is divided by the growth in decisions, since
the rate varies. It is near 1 if nothing is dropped, and 0.5 if memory is level at a steady rate."""


class Peaks(NamedTuple):
    """The decisions made in one quarter of the run, and the most memory used, in bytes."""

    decisions: int
    redis: int
    worker: int


def soak(seconds: float, retention: float) -> list[Peaks]:
    with (
        RedisServer() as redis,
        Service(redis.url) as service,
        httpx.Client(base_url=service.url, timeout=60, trust_env=False) as api,
        ThreadPoolExecutor(_CALLERS) as pool,
    ):
        for name, definition in EXPERIMENTS.items():
            reward = definition["reward"] | {"window": _WINDOW_SECONDS}
            brief = definition | {"reward": reward, "retention": retention}
            api.put(f"/experiments/{name}", json=brief).raise_for_status()
        worker, started = psutil.Process(service.worker_pids[0]), time.monotonic()
        parts: list[Peaks] = []
        runs = [pool.submit(_call, api, Random(i), started + seconds) for i in range(_CALLERS)]
        for part in range(1, _PARTS + 1):
            in_redis = in_worker = 0
            while time.monotonic() < started + seconds * part / _PARTS:
                in_redis = max(in_redis, redis.client.info("memory")["used_memory"])
                in_worker = max(in_worker, worker.memory_info().rss)
                time.sleep(0.25)
            listed = api.get("/experiments").raise_for_status().json()["experiments"]
            made = sum(each["decisions"] for each in listed) - sum(p.decisions for p in parts)
            parts.append(Peaks(made, in_redis, in_worker))
        for run in runs:
            run.result()
        return parts


def is_growing(parts: list[Peaks]) -> bool:
    early, late = parts[1], parts[-1]
    made = sum(part.decisions for part in parts) / (parts[0].decisions + early.decisions)
    return (
        late.redis / early.redis / made > _MOST_REDIS_GROWTH
        or late.worker / early.worker > _MOST_WORKER_GROWTH
    )


def _call(api: httpx.Client, rng: Random, until: float) -> None:
    names = cycle(EXPERIMENTS)
    while time.monotonic() < until:
        name = next(names)
        requests = [request_for(name, rng) for _ in range(_BATCH)]
        reply = api.post("/choose/batch", json={"requests": requests}).raise_for_status()
        rewards = [
            {"decision_id": decision["decision_id"], "reward": rng.random(), "event_id": "order"}
            for decision in reply.json()["results"][::2]
        ]
        api.post("/feedback/batch", json={"requests": rewards}).raise_for_status()


@click.command(context_settings={"show_default": True})
@click.option("--seconds", type=click.FloatRange(min=1), default=180)
@click.option("--retention", type=click.FloatRange(min=0), default=8, help="In seconds.")
def main(seconds: float, retention: float) -> None:
    """Check that the memory of Redis and of a worker levels off under steady traffic."""
    parts = soak(seconds, retention)
    rows = [
        [str(number), f"{decisions:,}", f"{redis / 2**20:.0f}", f"{worker / 2**20:.0f}"]
        for number, (decisions, redis, worker) in enumerate(parts, 1)
    ]
    click.echo(machine())
    print_table(["quarter", "decisions", "Redis, MiB", "worker, MiB"], rows)
    if is_growing(parts):
        raise click.ClickException("memory is still growing")


if __name__ == "__main__":
    main()
