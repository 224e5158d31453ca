"""The fast path agrees with FastAPI's, and unusual or stalled clients are dealt with."""

import json
import re
import socket
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import pytest

from service.domain import limits
from service.http import connection as guard
from tests.service.calls import choose


@pytest.fixture
def dial(service, cleanup):
    def connect(url=service.url):
        address = urlsplit(url)
        return cleanup.enter_context(socket.create_connection((address.hostname, address.port), 30))

    return connect


def post(body, path="/choose", more=""):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{more}\r\n"
    return (head + body).encode()


def took_fast_path(headers):
    """Only the order of the headers tells."""
    return next(iter(headers)) != "date"


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65536), b"")).decode()


@pytest.mark.parametrize("path", ["/choose", "/feedback", "/choose/batch", "/feedback/batch"])
def test_both_paths_give_the_same_answers(api, new_experiment, path):
    name = new_experiment(arms=["only"])
    retried = {"experiment": name, "request_id": "r"}
    forced = {"decision_id": choose(api, name, force="only")["decision_id"], "reward": 1}
    items = [retried, forced, {"experiment": "no-such"}, {"experimnt": 1}, {"decision_id": "x"}]
    texts = [json.dumps(each) for each in (*items, {"requests": items}, [], None)]
    for body in (*(text.encode() for text in texts), b"", b"{", b"\xff", b"[" * 99):
        # A chunked body is left to FastAPI.
        fast, slow = (api.post(path, content=content) for content in (body, iter([body])))
        assert (took_fast_path(fast.headers), took_fast_path(slow.headers)) == (True, False)
        sent = [parsedate_to_datetime(reply.headers["date"]) for reply in (fast, slow)]
        assert abs(sent[0] - sent[1]).total_seconds() < 60
        assert (fast.status_code, fast.content) == (slow.status_code, slow.content)
        assert fast.headers["content-type"] == slow.headers["content-type"]


def test_pipelined_requests_are_answered_in_order(dial, new_experiment):
    bodies = [json.dumps({"experiment": new_experiment(arms=[arm])}) for arm in "abc"]
    connection = dial()
    probe = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    last = post(bodies[2], more="Connection: close\r\n")
    connection.sendall(post(bodies[0]) + probe + post("{") + post(bodies[1]) + last)
    found = re.findall(r'"(?:arm|status)":"?(\w+)', until_closed(connection))
    assert found == ["a", "ok", "422", "b", "c"]


def test_a_request_may_arrive_a_byte_at_a_time(dial, new_experiment):
    connection = dial()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in post(json.dumps({"experiment": new_experiment()}), more="Connection: close\r\n"):
        connection.sendall(bytes([byte]))
    assert until_closed(connection).startswith("HTTP/1.1 200")


def test_a_client_that_expects_a_go_ahead_gets_one(dial):
    connection = dial()
    connection.sendall(post("{}", more="Expect: 100-continue\r\n")[:-2])
    assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_a_huge_body_is_refused_before_it_is_sent(dial):
    connection = dial()
    connection.sendall(post("").replace(b"Length: 0", b"Length: 99999999999"))
    assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(("more", "status"), [(-200, 422), (200, 431)])
def test_the_limit_on_headers(dial, more, status):
    connection = dial()
    connection.sendall(post("{}", more=f"Cookie: {'x' * (limits.HEADER_BYTES + more)}\r\n"))
    assert connection.recv(100).startswith(b"HTTP/1.1 %d" % status)


def test_stalled_clients_are_dropped(dial, staged, monkeypatch):
    assert limits.STALLED_SECONDS + guard._CHECK_SECONDS < 30
    monkeypatch.setattr(limits, "STALLED_SECONDS", 1)
    monkeypatch.setattr(guard, "_CHECK_SECONDS", 0.2)
    starts = [b"", b"POST /cho", post("{}")[:-1], post("{}", "/experiments/x/import")[:-1]]
    connections = []
    for start in starts:
        connections.append(dial(staged.url))
        connections[-1].sendall(start)
    assert staged.api.get("/healthz").status_code == 200
    assert [until_closed(each)[:12] for each in connections] == [""] + ["HTTP/1.1 408"] * 3
