"""Callers that choose and reward through both replicas, as an application should."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from itertools import cycle, product
from random import Random
from typing import Any

from pydantic_core import from_json, to_json

from loadtest.faults.audit import FAILED, WRONG, CallerRecords, ReceivedDecision, SentReward
from loadtest.faults.deployment import Deployment
from loadtest.servers import HOST, Service, wait_until

Json = dict[str, Any]
Owed = list[tuple[SentReward, Json]]

_MOST = 1_000
_ARMS = ["a", "b", "c", "d"]
MULTIPLIERS = dict(zip("abcdef", (1, 0.9, 1.1, 1.2, 0.8, 1.3), strict=True))
EXPERIMENTS: dict[str, Json] = {
    "plain": {"arms": _ARMS, "reward": {"max": _MOST}},
    "orders": {"arms": _ARMS, "policy": "ucb", "reward": {"max": 3 * _MOST, "aggregate": "sum"}},
    "sticky": {"arms": _ARMS, "policy": "thompson", "reward": {"max": _MOST}, "sticky": 1},
    "slates": {"arms": _ARMS, "reward": {"max": _MOST}, "context": {"age": "number"}},
    "prices": {
        "arms": [{"name": arm, "multiplier": MULTIPLIERS[arm]} for arm in _ARMS],
        "items": {"category": "category"},
        "reward": {"max": _MOST},
        "sticky": 1,
    },
}
_CALLERS = 4
_BATCHES = (1, 1, 10, 50, 200)
_PATIENCE_SECONDS = 30
_NO_REPLY = _NOT_SENT, _CUT_OFF = -1, -2
"""In place of a status."""


def request_for(name: str, rng: Random) -> Json:
    request: Json = {"experiment": name}
    if name == "orders":
        return request | {"unit": rng.randbytes(8).hex()}
    if name == "sticky":
        return request | {"unit": str(rng.randrange(2_000))}
    if name == "prices":
        number = rng.randrange(3_000)
        item = {"id": str(number), "price": 20, "features": {"category": number % 7}}
        return request | {"unit": str(rng.randrange(20)), "item": item}
    if name == "slates":
        return request | {"count": 2, "context": {"age": rng.randrange(90)}}
    return request


class Callers:
    """The running callers. They resend feedback until it is answered, and some again after that."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.records = deployment, CallerRecords()
        self.served: dict[tuple[Service, str, str], float] = {}
        """By replica, experiment and route: when the last fully served call was sent."""
        self.stopping = threading.Event()
        self.rewarding = True
        """If not, callers keep their feedback for later."""

    @contextmanager
    def running(self, rng: Random, per_second: float) -> Iterator[None]:
        """By the end of the block, all feedback has its answer."""
        callers = [_Caller(self, Random(rng.random())) for _ in range(_CALLERS)]
        with ThreadPoolExecutor(_CALLERS) as pool:
            runs = [pool.submit(caller.run, per_second / _CALLERS) for caller in callers]
            try:
                yield
            finally:
                self.stopping.set()
            for run in runs:
                run.result()

    def wait_served(self, routes: Sequence[str] = ("/choose", "/feedback")) -> None:
        """Waits until each replica has stored decisions and rewards for each experiment."""
        since = time.monotonic()
        every = list(product(self.deployment.replicas, EXPERIMENTS, routes))
        wait_until(
            lambda: all(self.served.get(each, -math.inf) > since for each in every),
            "the service to recover",
        )


class _Caller:
    def __init__(self, group: Callers, rng: Random) -> None:
        self._group, self._records, self._rng = group, group.records, rng
        self._connections = {
            replica: HTTPConnection(HOST, replica.port, timeout=_PATIENCE_SECONDS)
            for replica in group.deployment.replicas
        }
        self._opened: dict[Service, float] = {}
        self._owed: deque[tuple[str, Owed]] = deque()
        self._unserved: list[Json] = []
        """Requests with a `request_id` that got no decision, and will be sent again."""

    def run(self, per_second: float) -> None:
        rng, due, pause = self._rng, time.monotonic(), 0.0
        turns = list(product(self._group.deployment.replicas, EXPERIMENTS))
        for replica, name in cycle(rng.sample(turns, len(turns))):
            if self._group.stopping.wait(pause):
                break
            self._choose(replica, name, size := rng.choice(_BATCHES))
            if self._group.rewarding:
                self._send_owed(keep=rng.randrange(3))
            due = max(due + size / per_second, time.monotonic())
            pause = due - time.monotonic()
        wait_until(lambda: self._send_owed(keep=0), "the last feedback to be answered")
        for connection in self._connections.values():
            connection.close()

    def _request(self, name: str) -> Json:
        request = request_for(name, self._rng)
        if name != "orders":
            return request
        return self._unserved.pop() if self._unserved else request | {"request_id": request["unit"]}

    def _choose(self, replica: Service, name: str, size: int) -> None:
        records, requests = self._records, [self._request(name) for _ in range(size)]
        asked = time.monotonic()
        status, replies = self._post(replica, "/choose", requests)
        took, fallbacks = time.monotonic() - asked, 0
        owed: Owed = []
        with records.lock:
            record = records.experiments[name]
            if status == _CUT_OFF:
                record.replies_lost += sum(request.get("count", 1) for request in requests)
            for request, reply in zip(requests, replies, strict=True):
                if not reply.get("decision_id") and "request_id" in request:
                    self._unserved.append(request)
                if reply.get("reason") == "fallback":
                    fallbacks += 1
                    if "sticky" in EXPERIMENTS[name]:
                        record.fallbacks[request["unit"], request.get("item", {}).get("id")] += 1
                elif "decision_id" in reply:
                    for slot in reply.get("slate", [reply]):
                        decision = record.decisions.setdefault(
                            slot["decision_id"], ReceivedDecision(slot["arm"], asked)
                        )
                        owed += self._rewards(request, slot["decision_id"], decision)
                elif status not in _NO_REPLY:
                    records.failures.append((FAILED, f"{request} got {status}: {reply}"))
            if fallbacks:
                records.seen["fallbacks"] += fallbacks
                records.fallback_seconds.append(took)
            elif status == 200:
                self._group.served[replica, name, "/choose"] = asked
        if owed:
            self._owed.append((name, owed))

    def _rewards(self, request: Json, id_: str, decision: ReceivedDecision) -> Owed:
        rng, several = self._rng, "request_id" in request
        if decision.events or rng.random() < 0.3:
            return []
        count = rng.randint(1, 3) if several else 1
        decision.events = tuple(SentReward(rng.randint(1, _MOST)) for _ in range(count))
        owed = []
        for index, event in enumerate(decision.events):
            body: Json = {"decision_id": id_}
            if several and rng.random() < 0.3:
                body = {"experiment": request["experiment"], "unit": request["unit"]}
            naming = {"event_id": str(index)} if several else {}
            owed.append((event, body | naming | {"reward": event.value}))
        return owed

    def _send_owed(self, keep: int) -> bool:
        """Sends all but the latest `keep` batches of feedback. False if one was refused."""
        while len(self._owed) > keep:
            name, owed = self._owed.popleft()
            if not self._reward(name, owed):
                self._owed.append((name, owed))
                return False
            if self._rng.random() < 0.2:
                self._owed.append((name, owed))
        return True

    def _reward(self, name: str, owed: Owed) -> bool:
        replica, asked = self._rng.choice(self._group.deployment.replicas), time.monotonic()
        status, replies = self._post(replica, "/feedback", [body for _, body in owed])
        with self._records.lock:
            if status in (*_NO_REPLY, 503):
                self._records.seen["refusals"] += status == 503
                return False
            for (event, body), reply in zip(owed, replies, strict=True):
                problem = reply.get("error", reply)
                event.statuses += (answer := problem.get("code") or reply["status"],)
                if answer == "applied":
                    self._group.served[replica, name, "/feedback"] = asked
                elif answer not in ("duplicate", "stale") and not _unit_is_gone(body, answer):
                    self._records.failures.append((WRONG, f"{body} got {reply}"))
        return True

    def _post(self, replica: Service, path: str, items: list[Json]) -> tuple[int, list[Any]]:
        """The status, and a reply for each item."""
        connection, lone = self._connections[replica], len(items) == 1
        if connection.sock is None:
            self._opened[replica] = time.monotonic()
        try:
            body = to_json(items[0] if lone else {"requests": items})
            connection.request("POST", path if lone else f"{path}/batch", body)
            response = connection.getresponse()
            reply = from_json(response.read())
        except (OSError, HTTPException) as error:
            connection.close()
            with self._records.lock:
                self._records.seen["hang-ups"] += 1
                intact_since = self._group.deployment.intact_since.get(replica, -math.inf)
                if self._opened[replica] > intact_since:
                    kind = FAILED if path == "/choose" else WRONG
                    self._records.failures.append((kind, f"{path} got {error!r}"))
            status = _NOT_SENT if isinstance(error, ConnectionRefusedError) else _CUT_OFF
            return status, [{}] * len(items)
        return response.status, reply.get("results", [reply] * len(items))


def _unit_is_gone(body: Json, answer: str) -> bool:
    """Whether feedback by unit found no decision. The audit checks that it really was lost."""
    return "unit" in body and answer in ("unknown_decision", "unknown_experiment")
