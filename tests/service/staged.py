"""The service in the test's own process, with a seed and a clock, on a real socket and Redis.

The same calls in the same order get the same decisions, and time stands still until the test
moves it. The `staged` fixture is one of these. It has no /metrics, which needs worker processes.
"""

import asyncio
import itertools
import socket
import threading
from datetime import UTC, datetime

import httpx
import uvicorn

from loadtest.servers import HOST, wait_until
from service.http.app import create_app
from service.process.worker import server_config
from service.settings import Settings
from tests.service.calls import ok, stats

START = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def http_client(url, **options):
    """There is no TLS to verify, and loading the trusted certificates would slow every test."""
    return httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False, **options)


class _Server(uvicorn.Server):
    """Stops at once. uvicorn's own sleeps would add 0.2 s to every test."""

    stop = None

    async def main_loop(self):
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        self.stop = lambda: loop.call_soon_threadsafe(stopping.set)
        await self.on_tick(0)
        await stopping.wait()

    async def shutdown(self, sockets):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await self.lifespan.shutdown()


class Worker:
    def __init__(self, redis_url, seed, clock):
        listener = socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{listener.getsockname()[1]}"
        settings = Settings(redis_url=redis_url)
        self._server = _Server(server_config(lambda: create_app(settings, seed, clock)))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.stop, "a worker to start")
        self.api = http_client(self.url)

    def stop(self):
        self.api.close()
        self._server.stop()
        self._thread.join(60)


class Staged:
    """`api` is the client of the first of `workers`."""

    def __init__(self, redis, seed=0):
        self.redis, self.now = redis, START
        # Far from the seeds of tests' own generators, whose numbers the draws would follow.
        self._seeds, self._names = itertools.count(10**6 * (seed + 1)), itertools.count(1)
        self.workers = []
        self.add_worker()

    @property
    def api(self):
        return self.workers[0].api

    @property
    def url(self):
        return self.workers[0].url

    def add_worker(self):
        self.workers.append(Worker(self.redis.url, next(self._seeds), lambda: self.now))
        return self.workers[-1].api

    def restart(self, index=0):
        self.workers[index].stop()
        self.add_worker()
        self.workers[index] = self.workers[-1]
        del self.workers[-1]

    def wait(self, seconds):
        self.now += seconds

    def moment(self, seconds=0.0):
        """So long from now, as feedback's `time`."""
        return datetime.fromtimestamp(self.now + seconds, UTC).isoformat()

    def create(self, **definition):
        name = f"staged-{next(self._names)}"
        self.define(name, **definition)
        return name

    def define(self, name, **definition):
        return ok(
            self.api.put(f"/experiments/{name}", json={"arms": ["red", "green"]} | definition)
        )

    def closed(self, name):
        """The stats, once the windows of its present definition have closed."""
        definition = ok(self.api.get(f"/experiments/{name}"))
        self.wait(definition["sticky"] + definition["reward"]["window"] + 0.001)
        return stats(self.api, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.stop()
