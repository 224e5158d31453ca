"""Starts a fresh server to measure, and fills it with decisions."""

import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import httpx
import psutil

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.shapes import Shape
from loadtest.servers import RedisServer, Server, Service

_BATCH = 1000


@dataclass(frozen=True)
class MeasuredSystem:
    """A server with its own Redis, and the CPU time and memory that each has used."""

    server: Server
    redis: RedisServer
    key: str
    http: httpx.Client

    @property
    def worker(self) -> psutil.Process:
        server = self.server
        return psutil.Process(server.worker_pids[0] if isinstance(server, Service) else server.pid)

    def call(self, method: str, path: str, body: object = None) -> httpx.Response:
        reply = self.http.request(method, path, json=body)
        if not reply.is_success:
            raise BenchmarkError(f"{method} {path}: {reply.status_code} {reply.text[:300]}")
        return reply

    def create(self, shape: Shape) -> None:
        for name in shape.experiment_names:
            self.call("PUT", f"/experiments/{name}", shape.definition)
            for start in range(1, shape.items + 1, _BATCH):
                numbers = range(start, min(start + _BATCH, shape.items + 1))
                visits = [{"experiment": name, "unit": "first", "item": _item(n)} for n in numbers]
                self.call("POST", "/choose/batch", {"requests": visits})

    def stats(self, shape: Shape) -> list[dict[str, Any]]:
        names = shape.experiment_names
        return [self.call("GET", f"/experiments/{name}/stats").json() for name in names]

    def redis_bytes(self) -> int:
        """The memory of Redis's data, without the buffers that vary with the traffic."""
        memory = self.redis.client.info("memory")
        clients = sum(int(client["tot-mem"]) for client in self.redis.client.client_list())
        return int(memory["used_memory"] - memory["mem_aof_buffer"] - clients)

    def redis_seconds(self) -> float:
        cpu = self.redis.client.info("cpu")
        return float(sum(value for name, value in cpu.items() if "main_thread" not in name))

    def worker_bytes(self) -> int:
        return int(self.worker.memory_info().rss)

    def worker_seconds(self) -> float:
        cpu = self.worker.cpu_times()
        return cpu.user + cpu.system


@contextmanager
def fresh_system(baseline: str | None = None) -> Iterator[MeasuredSystem]:
    """manyarms with one worker, or a baseline, on a Redis with `appendfsync always`."""
    key = secrets.token_hex(16)
    with ExitStack() as stack:
        # Tracking takes 24 KB at each command's first use, which would be charged to decisions.
        redis = stack.enter_context(RedisServer(latency_tracking="no"))
        server = _baseline(baseline, redis, key) if baseline else Service(redis.url, admin_keys=key)
        stack.enter_context(server)
        http = httpx.Client(
            base_url=server.url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=600,
            trust_env=False,
        )
        yield MeasuredSystem(server, redis, key, stack.enter_context(http))


def _baseline(module: str, redis: RedisServer, key: str) -> Server:
    """Under uvicorn, set up as `manyarms serve` sets it up."""
    server = Server({"REDIS_URL": redis.url, "API_KEY": key, "OPENBLAS_NUM_THREADS": "1"})
    server.command = [
        *(sys.executable, "-m", "uvicorn", f"loadtest.benchmark.baselines.{module}:app"),
        *("--port", str(server.port), "--loop", "uvloop", "--http", "httptools", "--ws", "none"),
        *("--lifespan", "on" if module == "asgi" else "off"),
        *("--no-access-log", "--no-server-header", "--no-proxy-headers"),
    ]
    return server


def _item(number: int) -> dict[str, Any]:
    """As in traffic.lua."""
    price, features = 10 + number % 90, {"category": f"c{number % 50}", "brand": f"b{number % 997}"}
    return {"id": f"item-{number}", "price": price, "unit_cost": price / 2, "features": features}


def fill(system: MeasuredSystem, shape: Shape, decisions: int) -> None:
    """Spreads this many decisions evenly over the shape's experiments."""
    rng, rates, names = random.Random(1), shape.rates, shape.experiment_names
    for start in range(0, decisions, _BATCH):
        choices = [
            {"experiment": names[number * len(names) // decisions]}
            for number in range(start, min(start + _BATCH, decisions))
        ]
        made = system.call("POST", "/choose/batch", {"requests": choices}).json()["results"]
        if failed := [result for result in made if not result.get("decision_id")]:
            raise BenchmarkError(f"filling {shape.name}: {failed[0]}")
        rewards = [
            {"decision_id": each["decision_id"], "reward": int(rng.random() < rates[each["arm"]])}
            for each in made
        ]
        taken = system.call("POST", "/feedback/batch", {"requests": rewards}).json()["results"]
        if failed := [result for result in taken if result.get("status") != "applied"]:
            raise BenchmarkError(f"filling {shape.name}: {failed[0]}")
