"""Upgrades, half-closes and half-sent requests, as other HTTP clients make them."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from itertools import pairwise

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadtest.servers import HOST, Service
from service.domain import limits
from tests.service.calls import choose_many, log

H2C = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
OFREP = "/ofrep/v1/evaluate/flags"


def head(line, more=""):
    return f"{line} HTTP/1.1\r\nHost: localhost\r\n{more}\r\n".encode()


def request(line, body="", more="", chunked=False):
    """Its head, and its body."""
    body = (body if isinstance(body, str) else json.dumps(body)).encode()
    if chunked:
        chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        return head(line, f"{more}Transfer-Encoding: chunked\r\n"), chunks
    return head(line, f"{more}Content-Length: {len(body)}\r\n"), body


def dial(service):
    connection = socket.create_connection((HOST, service.port), 30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def answer(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    assert reply.getheader("date")
    return reply.status, json.load(reply)


def after_half_close(service, *packets):
    with dial(service) as connection:
        for packet in packets:
            connection.sendall(packet)
        connection.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(65536), b"")).decode()


def statuses(text):
    return [int(status) for status in re.findall(r"HTTP/1\.1 (\d+) ", text)]


@pytest.mark.parametrize("later", [False, True], ids=["together", "later"])
@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
def test_an_upgrade_is_declined_and_the_body_read(service, api, unique_name, chunked, later):
    name = unique_name()

    def call(line, body):
        start, rest = request(line, body, H2C, chunked)
        connection.sendall(start if later else start + rest)
        if later:
            api.get("/healthz")
            connection.sendall(rest)
        return answer(connection)

    with dial(service) as connection:
        assert (
            call(f"PUT /experiments/{name}", {"arms": ["a"], "context": {"x": "number"}})[0] == 201
        )
        _, decision = call("POST /choose", {"experiment": name, "unit": "ann"})
        event = {"decision_id": decision["decision_id"], "reward": 1}
        assert call("POST /feedback", event) == (200, {"status": "applied"})
        assert call(f"POST {OFREP}/{name}", {"context": {"targetingKey": "bob", "x": 2}})[0] == 200
        connection.sendall(head("GET /healthz", H2C))
        assert answer(connection)[0] == 200
    assert [(row["unit"], row["context"]) for row in log(api, name)][1] == ("bob", {"x": 2})
    assert "pgrade" not in service.log


def test_curl_that_asks_for_http2(service, program, new_experiment):
    body = json.dumps({"experiment": new_experiment(arms=["only"])})
    command = [program("curl"), "-s", "--noproxy", "*", "--http2", "-d", body]
    assert json.loads(subprocess.check_output([*command, f"{service.url}/choose"]))["arm"] == "only"


def test_an_upgrade_on_a_connection_that_is_to_close(service, new_experiment):
    more = "Connection: close, upgrade\r\nUpgrade: websocket\r\n"
    sent = request("POST /choose", {"experiment": new_experiment()}, more)
    assert statuses(after_half_close(service, b"".join(sent))) == [200]


@pytest.fixture(scope="module")
def calls(new_experiment):
    name = new_experiment()
    return [
        ("POST /choose", {"experiment": name}, 200),
        ("POST /choose", "{", 422),
        ("POST /choose", {"experiment": "no-such"}, 404),
        (f"PUT /experiments/{name}", {"arms": ["red", "green"]}, 200),
        (f"GET /experiments/{name}/decisions", "{}", 200),
        ("POST /nowhere", "{}", 404),
    ]


CALL = st.tuples(st.integers(0, 5), st.sampled_from(["", H2C]), st.booleans())
ENDINGS = {
    "nothing": (b"", []),
    "half a head": (b"POST /cho", [400]),
    "half a body": (b"".join(request("POST /choose", "{}"))[:-1], [400]),
    "half a chunk": (b"".join(request("PUT /experiments/x", "{}", H2C, chunked=True))[:-3], [400]),
    "TLS": (b"\x16\x03\x01 hello", [400]),
    "a tunnel": (head("CONNECT /choose"), [400]),
    "a long head": (head("GET /healthz", f"Cookie: {'x' * limits.HEADER_BYTES}\r\n"), [431]),
}


@given(st.lists(CALL, max_size=5), st.sampled_from([*ENDINGS]), st.lists(st.integers(0, 900)))
def test_complete_requests_are_answered_whatever_follows(service, calls, picks, ending, cuts):
    sent = [request(*calls[index][:2], more, chunked) for index, more, chunked in picks]
    unusable, refusal = ENDINGS[ending]
    stream = b"".join(map(b"".join, sent)) + unusable
    cuts = [0, *sorted(cuts), len(stream)]
    packets = [stream[start:end] for start, end in pairwise(cuts)]
    expected = [calls[index][2] for index, *_ in picks] + refusal
    assert statuses(after_half_close(service, *packets)) == expected


def test_a_stream_runs_to_its_end_after_a_half_close(service, api, new_experiment):
    name = new_experiment()
    choose_many(api, name, 3000)
    text = after_half_close(service, head(f"GET /experiments/{name}/decisions"))
    assert (text.count('"decision_id"'), text[-5:]) == (3000, "0\r\n\r\n")


@pytest.fixture(scope="module")
def worker(shared_redis):
    with Service(shared_redis.url) as service:
        yield service


@pytest.fixture
def grown(worker):
    """A function that gives the MiB by which the worker has grown during the test."""
    process = psutil.Process(worker.worker_pids[0])
    before = process.memory_info().rss
    yield lambda: (process.memory_info().rss - before) / 2**20
    assert '"error"' not in worker.log


def assert_still_serves(worker, name):
    for padding in (0, limits.BODY_BYTES):
        for chunked in (False, True):
            body = json.dumps({"experiment": name}).ljust(padding)
            with dial(worker) as connection:
                for part in request("POST /choose", body, chunked=chunked):
                    connection.sendall(part)
                assert answer(connection)[0] == 200


@pytest.mark.parametrize(
    ("line", "chunked"),
    [("POST /choose", False), ("POST /feedback", True), ("PUT /experiments/x", False)],
)
def test_half_sent_bodies_count_and_lock_nobody_out(worker, grown, new_experiment, line, chunked):
    unfinished = b"".join(request(line, " " * limits.BODY_BYTES, chunked=chunked))[:-10]
    with ExitStack() as stack:
        senders = [stack.enter_context(dial(worker)) for _ in range(60)]
        for sender in senders:
            sender.sendall(unfinished)
        assert grown() < 64 + 24  # of 240 sent; the rest is the allocator's and the connections'
        assert_still_serves(worker, new_experiment())
        status, problem = answer(senders[0])
        assert (status, problem["code"]) == (503, "overloaded")


def test_small_half_sent_bodies_do_not_lock_out_a_large_one(worker, grown, new_experiment):
    unfinished = b"".join(request("POST /choose", " " * 400_000))[:-1]
    with ExitStack() as stack:
        senders = [stack.enter_context(dial(worker)) for _ in range(200)]
        for sender in senders:
            sender.sendall(unfinished)
        assert answer(senders[0])[0] == 503
        assert_still_serves(worker, new_experiment())


def test_pipelined_requests_count_too(worker, grown, new_experiment):
    with ExitStack() as stack:
        for _ in range(20):
            with suppress(ConnectionError):
                stack.enter_context(dial(worker)).sendall(head("GET /healthz") * 3000)
        with dial(worker) as connection:
            connection.sendall(b"".join(request("POST /choose", {"experiment": new_experiment()})))
            assert answer(connection)[0] == 200
        assert grown() < 64 + 24


def test_answered_bytes_are_released(worker, new_experiment):
    """Of the limit's worth of each kind, any that stayed counted would drop the waiting request."""
    waiting = b"".join(request("POST /choose", json.dumps({"experiment": "x"}).ljust(2**22)))
    large = "{}".ljust(2**20)
    with dial(worker) as patient, ExitStack() as stack:
        patient.sendall(waiting[:-1])
        for line, chunked in [("POST /choose", False), ("POST /choose", True), ("PUT /x", False)]:
            for _ in range(65):
                connection = stack.enter_context(dial(worker))
                connection.sendall(b"".join(request(line, large, chunked=chunked)))
                assert answer(connection)[0] in (404, 422)
        patient.sendall(waiting[-1:])
        assert answer(patient)[0] == 404
