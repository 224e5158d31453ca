"""Every script runs on each kind of server, over TLS, with only the rights that the docs give."""

import asyncio
import re
import subprocess
from pathlib import Path

import pytest

from loadtest.servers import HOST, free_port, wait_until
from service.domain.errors import Unavailable
from service.management import housekeeping
from service.settings import Settings
from service.store.preflight import check_redis
from tests.service.calls import choose, choose_many, log, ok, reward_all, reward_sum, stats, status
from tests.service.staged import Staged

ROOT = Path(__file__).parents[3]
RULES = re.search(
    r"ACL SETUSER manyarms on >PASSWORD (.*)", (ROOT / "docs/operations/redis.md").read_text()
)[1]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory, program):
    """Signed by itself, so it is the server's, the client's and their authority."""
    file = tmp_path_factory.mktemp("tls") / "loopback.pem"
    options = f"-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    command = [program("openssl"), "req", *options.split(), "-keyout", file, "-out", file]
    subprocess.run(command, check=True, capture_output=True)
    return file


@pytest.fixture
def start_guarded(start_redis, certificate):
    def start(server=None):
        port = free_port()
        files = dict.fromkeys(["tls_cert_file", "tls_key_file", "tls_ca_cert_file"], certificate)
        redis = start_redis(server, tls_port=port, user=f"manyarms on >word {RULES}", **files)
        return redis, f"rediss://manyarms:word@{HOST}:{port}?ssl_certfile={certificate}"

    return start


@pytest.mark.parametrize("server", ["redis-server", "redis-8", "valkey-server"])
def test_an_experiments_whole_life(
    server, program, start_guarded, certificate, start_service, connect
):
    redis, url = start_guarded(program(server))
    api = connect(start_service(f"{url}&ssl_ca_certs={certificate}"))
    definition = {"arms": ["a", "b"], "reward": {"window": 2, "aggregate": "max"}, "retention": 0}
    ok(api.put("/experiments/life", json=definition))
    decision = choose(api, "life", unit="ann", request_id="1")
    assert choose(api, "life", unit="ann", request_id="1") == decision
    assert [status(api, decision, 1, event_id="e") for _ in "12"] == ["applied", "duplicate"]
    by_unit = {"experiment": "life", "unit": "ann", "event_id": "e", "reward": 1}
    assert ok(api.post("/feedback", json=by_unit)) == {"status": "duplicate"}
    for _ in range(2):
        assert set(reward_all(api, choose_many(api, "life", 1000), 1)) == {"applied"}
    ok(api.put("/experiments/life/arms", json={"arms": ["b", "c"]}))
    wait_until(lambda: not log(api, "life", since=1), "the log to be trimmed")
    assert reward_sum(api, "life") == stats(api, "life")["decisions"] == 2001
    ok(api.post("/experiments/life/reset"))
    assert api.delete("/experiments/life").is_success
    assert status(api, decision, 1) == "stale"
    # redis-py offers its own name to each server, and does not mind being refused.
    assert {entry["object"] for entry in redis.client.acl_log()} <= {"client|setinfo"}


def test_a_certificate_that_is_not_trusted_is_refused(start_guarded):
    with pytest.raises(Unavailable, match="certificate verify failed"):
        asyncio.run(check_redis(Settings(redis_url=start_guarded()[1])))


def test_the_docs_and_the_check_at_the_start_list_just_the_commands_that_are_used():
    scripts = {file.stem: file.read_text() for file in (ROOT / "service/store/lua").glob("*.lua")}
    checked = set(re.findall(r"\{'([A-Z]+)'", scripts.pop("permitted")))
    in_scripts = set(re.findall(r"redis\.call\('(\w+)'", "".join(scripts.values())))
    assert checked == in_scripts | {"EVALSHA", "WAIT", "ZRANGEBYSCORE", "HSCAN", "ZSCAN"}
    assert set(re.findall(r"\+(\w+)", RULES.upper())) == checked | {"EVAL", "INFO"}


def test_an_experiment_is_listed_again_if_the_list_alone_is_lost(start_redis, cleanup, monkeypatch):
    assert housekeeping._RELIST_SECONDS < 60
    monkeypatch.setattr(housekeeping, "_RELIST_SECONDS", 0.5)
    redis = start_redis()
    api = cleanup.enter_context(Staged(redis)).api
    ok(api.put("/experiments/kept", json={"arms": ["a"]}))
    redis.client.delete("manyarms:experiments")
    wait_until(lambda: ok(api.get("/experiments"))["experiments"], "the list")
    assert [each["name"] for each in ok(api.get("/experiments"))["experiments"]] == ["kept"]
