"""One service for the tests here, on a Redis that they may break."""

import json
import math
import signal
from typing import NamedTuple

import httpx
import pytest

from loadtest.faults.deployment import skewed
from loadtest.faults.proxy import Proxy
from loadtest.servers import HOST, RedisServer, Service, wait_until
from tests.service.calls import ok


class Rig(NamedTuple):
    redis: RedisServer
    proxy: Proxy
    service: Service
    api: httpx.Client

    def create(self, name, **definition):
        ok(self.api.put(f"/experiments/{name}", json={"arms": ["a", "b", "c"], **definition}))
        return name

    def fill_to(self, share):
        memory = self.redis.client.info("memory")
        used = memory["used_memory"] - memory["mem_not_counted_for_evict"]
        self.redis.client.config_set("maxmemory", round(used / share))

    def logged(self):
        return [json.loads(line) for line in self.service.log.splitlines()]


@pytest.fixture(scope="session")
def lasting_rig(redis_on_path):
    """Its clock is a day fast, which must make no difference."""
    with (
        RedisServer(redis_on_path) as redis,
        Proxy(redis.port) as proxy,
        Service(f"redis://{HOST}:{proxy.port}", env=skewed(86_400)) as service,
        httpx.Client(base_url=service.url, timeout=60, trust_env=False) as api,
    ):
        yield Rig(redis, proxy, service, api)


@pytest.fixture
def rig(lasting_rig):
    yield lasting_rig
    redis, proxy, _, api = lasting_rig
    redis.send(signal.SIGCONT)
    redis.client.config_set("maxmemory", 0)
    proxy.delay, proxy.slowing, proxy.losing = 0, b"", None
    proxy.bytes_per_second = math.inf
    redis.client.flushall()
    probe = {"experiment": "probe"}
    wait_until(lambda: api.put("/experiments/probe", json={"arms": ["a"]}).is_success, "Redis")
    wait_until(lambda: ok(api.post("/choose", json=probe))["decision_id"], "a decision")
