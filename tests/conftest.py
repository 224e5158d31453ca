"""Fixtures for every test. All servers are real, on free loopback ports, and stop by themselves.

Shared by a whole test process; do not flush, stall or stop them:

    service          a two-worker `loadtest.servers.Service` without keys (`service.url`)
    shared_redis     the `RedisServer` behind it (`.url`, `.client`)
    api              an `httpx.Client` on it
    new_experiment   new_experiment(arms=["a", "b"], policy="ucb") creates one; returns its name
    unique_name      unique_name() is a name that no other test uses

A test's own, to configure or break (a service takes a second or two to start):

    start_redis      start_redis(program=None, **config) -> RedisServer
    start_service    start_service(redis_url=None, **settings) -> Service
    connect          connect(service, key=None) -> httpx.Client
    staged           a service with a seed and a clock, for statistics and windows: see
                     tests/service/staged.py

Others:

    rng              a numpy generator with seed 0
    program          program("wrk") is its path. If missing, the test is skipped; in CI it fails
    closed_url       an http:// URL on loopback that refuses connections
    manyarms         manyarms("list", "--json", env={...}) runs the command -> CompletedProcess
"""

import compileall
import gc
import itertools
import os
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from loadtest.programs import MissingProgram, find_program
from loadtest.servers import HOST, MANYARMS, RedisServer, Service, clean_environment
from service.process.redis_program import find_redis_program
from tests.service.staged import Staged, http_client

settings.register_profile(
    "manyarms",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("manyarms")


def pytest_configure(config):
    gc.set_threshold(50_000)  # as in a worker; the default spends much of a run collecting
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the source anew.
    for package in ("service", "policies", "loadtest"):
        compileall.compile_dir(config.rootpath / package, quiet=2)


def pytest_collection_modifyitems(items):
    """Long tests go first, so that no test process is left working alone at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))
    gc.freeze()


def _client(service, key=None):
    return http_client(service.url, headers={"Authorization": f"Bearer {key}"} if key else {})


@pytest.fixture(scope="session")
def redis_on_path():
    """On a machine without Redis, tests use the one that `manyarms serve` would install."""
    path, _ = find_redis_program()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{path.parent}")
        yield str(path)


@pytest.fixture(scope="session")
def shared_redis(redis_on_path):
    with RedisServer(redis_on_path) as redis:
        yield redis


@pytest.fixture(scope="session")
def service(shared_redis):
    with Service(shared_redis.url, workers=2) as service:
        yield service


@pytest.fixture(scope="session")
def api(service):
    with _client(service) as client:
        yield client


@pytest.fixture(scope="session")
def unique_name():
    numbers = itertools.count(1)
    return lambda prefix="test": f"{prefix}-{next(numbers)}"


@pytest.fixture(scope="session")
def new_experiment(api, unique_name):
    def create(**definition):
        name = unique_name()
        reply = api.put(f"/experiments/{name}", json={"arms": ["red", "green"], **definition})
        assert reply.status_code == 201, reply.text
        return name

    return create


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_redis(cleanup, redis_on_path):
    def start(program=None, **config):
        return cleanup.enter_context(RedisServer(program or redis_on_path, **config))

    return start


@pytest.fixture
def start_service(cleanup, redis_on_path):
    return lambda redis_url=None, **settings: cleanup.enter_context(Service(redis_url, **settings))


@pytest.fixture
def connect(cleanup):
    return lambda service, key=None: cleanup.enter_context(_client(service, key))


@pytest.fixture(scope="session")
def program():
    def find(*names):
        try:
            return find_program(*names)
        except MissingProgram as missing:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))

    return find


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def closed_url():
    with socket.socket() as bound:
        bound.bind((HOST, 0))
        yield f"http://{HOST}:{bound.getsockname()[1]}"


@pytest.fixture
def manyarms(tmp_path):
    def run(*arguments, env=None, **options):
        # The default data folder must never be the developer's own.
        environment = clean_environment() | {"XDG_DATA_HOME": str(tmp_path / "user-data")}
        return subprocess.run(
            [MANYARMS, *map(str, arguments)],
            env=environment | (env or {}),
            **{"capture_output": True, "text": True, "timeout": 120, "cwd": tmp_path, **options},
        )

    return run


@pytest.fixture(scope="session")
def staged_redis(redis_on_path):
    with RedisServer(redis_on_path, appendfsync="no") as redis:
        yield redis


@pytest.fixture
def staged(staged_redis):
    staged_redis.client.flushall()
    with Staged(staged_redis) as staged:
        yield staged
