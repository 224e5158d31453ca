"""Starts the system that the faults are injected into."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from loadtest.faults.proxy import Proxy
from loadtest.servers import HOST, Service
from loadtest.topologies import Topology, cluster, replicated, sentinel_group

REDIS_KINDS = ("standalone", "address", "sentinel", "cluster")
"""`address` is a primary and a replica behind one address, as hosted Redis is."""
_SKEWS = (3 * 3600, -3 * 3600)
"""More than a window, so a worker that read its own clock would find feedback late."""


@dataclass
class Deployment:
    """Two replicas of the service, with clocks hours apart, on one kind of Redis."""

    kind: str
    redis: Topology
    replicas: list[Service]
    proxy: Proxy | None
    """Between the replicas and a Redis that has one address."""
    http: httpx.Client
    intact_since: dict[Service, float] = field(default_factory=dict)
    """When each replica last recovered from losing a process. Older connections may break."""

    @contextmanager
    def losing_process(self, replica: Service) -> Iterator[None]:
        self.intact_since[replica] = math.inf
        yield
        self.intact_since[replica] = time.monotonic()

    def call(self, replica: Service, method: str, path: str, body: Any = None) -> httpx.Response:
        return self.http.request(method, replica.url + path, json=body)


@contextmanager
def deployed(kind: str, program: str | None = None, **settings: Any) -> Iterator[Deployment]:
    """Keywords are the settings of the replicas."""
    with ExitStack() as stack:
        proxy = None
        if kind in ("standalone", "address"):
            nodes = stack.enter_context(replicated(program, replicas=int(kind == "address")))
            proxy = stack.enter_context(Proxy(nodes[0].port))
            redis = Topology(f"redis://{HOST}:{proxy.port}", nodes, [])
        elif kind == "sentinel":
            redis = stack.enter_context(sentinel_group(program))
        else:
            redis = stack.enter_context(cluster(program, replicas=1))
        replicas = [Service(redis.url, env=skewed(skew), **settings) for skew in _SKEWS]
        for replica in replicas:
            stack.push(replica)
            replica.start(wait=False)
        for replica in replicas:
            replica.wait_ready()
        fresh = httpx.Limits(max_keepalive_connections=0)
        http = stack.enter_context(httpx.Client(timeout=60, trust_env=False, limits=fresh))
        yield Deployment(kind, redis, replicas, proxy, http)


def skewed(seconds: int) -> dict[str, str]:
    """The environment of a service whose wall clock is wrong."""
    folders = [str(Path(__file__).parent / "skewed"), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "CLOCK_SKEW_SECONDS": str(seconds),
    }
