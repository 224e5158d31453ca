"""Sends a job's visits and, when their time comes, its feedback."""

import asyncio
import heapq
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import inf
from sys import float_info
from time import perf_counter
from typing import Any, NamedTuple

from loadtest.traffic.connection import Connection, NoAnswer
from loadtest.traffic.jobs.base import Call, Job, Visit
from loadtest.traffic.meter import Meter
from loadtest.traffic.totals import Event, Json

PERIODS = 10
PATIENCE_SECONDS = 30
"""The run is given up when nothing has succeeded for this long."""
_GATHER_SECONDS = 0.02
"""How long an event waits for others to share its batch."""
_RETRY_SECONDS = 0.2
_MOST_ITEMS = 1000
_NO_ANSWER = {"error": {"code": "no_answer", "status": 599}}

Work = Callable[[Connection], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Target:
    """The service that gets the traffic."""

    url: str
    headers: Mapping[str, str]
    call: Call


@dataclass(frozen=True)
class Load:
    """How much traffic to send, and how fast. It ends after `visits` or after `seconds`."""

    visits: float = inf
    seconds: float = inf
    rate: float = inf
    """Visits a second."""
    connections: int = 8
    batch: int = 1
    """With 1, it uses /choose and /feedback; with more, their batch routes."""


class _Queued(NamedTuple):
    due: float
    order: int
    event: Event


class Driver:
    """Runs one job. Setting `stop` ends the visits, and sends the remaining feedback at once."""

    def __init__(self, job: Job, target: Target, stop: threading.Event) -> None:
        self.job, self.meter = job, Meter()
        self._target, self._stop = target, stop
        self._feedback: list[_Queued] = []
        self._order = count()
        self._retries: deque[Visit] = deque()
        self._visits = self._busy = 0
        self._changing = False

    @property
    def undelivered(self) -> int:
        return len(self._feedback)

    async def run(self, load: Load, show: Callable[[float], None] = lambda share: None) -> None:
        self._load, self._show, self._first_visit = load, show, self._visits
        self._started = self._woke = perf_counter()
        self._failing_since = inf
        self._idle: asyncio.LifoQueue[Connection] = asyncio.LifoQueue()
        self._news = asyncio.Event()
        connections = [
            Connection(self._target.url, self._target.headers) for _ in range(load.connections)
        ]
        for connection in connections:
            self._idle.put_nowait(connection)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                while True:
                    connection = await self._idle.get()
                    if (work := await self._next_work()) is None:
                        break
                    self._busy += 1
                    self._tasks.create_task(self._do(work, connection))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            for connection in connections:
                connection.close()

    async def _do(self, work: Work, connection: Connection) -> None:
        await work(connection)
        self._busy -= 1
        self._idle.put_nowait(connection)
        self._news.set()

    async def _next_work(self) -> Work | None:
        """Feedback goes first, so that it cannot pile up behind the visits."""
        load, loop = self._load, asyncio.get_running_loop()
        while (now := perf_counter()) - self._failing_since < PATIENCE_SECONDS:
            made = self._visits - self._first_visit
            done = min(max(made / load.visits, (now - self._started) / load.seconds), 1.0)
            stopped = self._stop.is_set()
            if stopped and self._failing_since < inf:
                return None
            visit_due = inf if done == 1 or stopped else self._started + made / load.rate
            feedback_due = self._feedback[0].due if self._feedback else inf
            horizon = float_info.max if stopped else now
            if feedback_due + (_GATHER_SECONDS if load.batch > 1 else 0) <= horizon:
                return partial(self._report, self._events_due(horizon))
            if self._retries:
                return partial(self._choose, [self._retries.popleft()], now)
            if visit_due <= now:
                self._show(done)
                self.job.totals.period = int(done * PERIODS)
                # A visit that found no free connection has been waiting for the service.
                since = now if load.rate == inf else max(visit_due, self._woke)
                return partial(self._choose, self._new_visits(load.visits - made), since)
            if visit_due == feedback_due == inf and not self._busy:
                return None
            self._news.clear()
            wait = min(visit_due - now, max(feedback_due - now, 0.002), 0.1)
            alarm = loop.call_later(max(wait, 0.001), self._news.set)
            await self._news.wait()
            alarm.cancel()
            self._woke = perf_counter()
        return None

    def _new_visits(self, left: float) -> list[Visit]:
        if not self._changing and (change := self.job.change(self._visits)):
            self._changing = True
            self._tasks.create_task(self._change(change))
        visits = self.job.visits(int(min(self._load.batch, left)))
        self._visits += len(visits)
        return visits

    async def _change(self, change: Callable[[Call], Callable[[], None]]) -> None:
        finish = await asyncio.to_thread(change, self._target.call)
        finish()
        self._changing = False

    def _events_due(self, now: float) -> list[Event]:
        most, events = _MOST_ITEMS if self._load.batch > 1 else 1, list[Event]()
        while self._feedback and self._feedback[0].due <= now and len(events) < most:
            events.append(heapq.heappop(self._feedback).event)
        return events

    async def _choose(self, visits: list[Visit], since: float, connection: Connection) -> None:
        decisions = await self._post(connection, "choose", [v.request for v in visits], since)
        now = perf_counter()
        for visit, decision in zip(visits, decisions, strict=True):
            if "error" in decision:
                if decision is _NO_ANSWER:
                    self.job.totals.replies_lost += visit.request.get("count", 1)
            elif decision["reason"] == "fallback":
                self.meter.fallbacks += 1
            elif visit.again:
                self._retries.append(Visit(visit.request, partial(self._retried, visit, decision)))
            else:
                for delay, event in visit.react(decision):
                    self._send_at(now + delay, event)

    def _retried(self, visit: Visit, first: Json, decision: Json) -> Any:
        same = decision["decision_id"] == first["decision_id"]
        self.job.totals.expect(same, "a retry with a request_id got a new decision")
        return visit.react(decision)

    async def _report(self, events: list[Event], connection: Connection) -> None:
        bodies = [event.body for event in events]
        receipts = await self._post(connection, "feedback", bodies, perf_counter())
        for event, receipt in zip(events, receipts, strict=True):
            if "error" not in receipt:
                self.meter.statuses[receipt["status"]] += 1
                # A duplicate may be the first receipt to arrive, or follow one that was lost.
                if receipt["status"] in ("applied", "duplicate"):
                    event.record()
            elif receipt["error"]["status"] >= 500 or receipt["error"]["status"] == 429:
                self._send_at(perf_counter() + _RETRY_SECONDS, event)

    def _send_at(self, due: float, event: Event) -> None:
        heapq.heappush(self._feedback, _Queued(due, next(self._order), event))

    async def _post(
        self, connection: Connection, route: str, bodies: list[Json], since: float
    ) -> list[Json]:
        """One result for each body, in the form of a batch's."""
        batch = self._load.batch > 1
        path, body = (
            (f"/{route}/batch", {"requests": bodies}) if batch else (f"/{route}", bodies[0])
        )
        results: list[Json]
        try:
            status, answer = await connection.post(path, body)
        except NoAnswer:
            status, results = 0, [_NO_ANSWER] * len(bodies)
        else:
            now = perf_counter()
            self.meter.routes[route].add(len(bodies), now - since)
            self.meter.seconds[route] = now - self._started
            if status == 200:
                self._failing_since, results = inf, answer["results"] if batch else [answer]
            else:
                problem = {"code": answer.get("code", f"http_{status}"), "status": status}
                results = [{"error": problem}] * len(bodies)
        self.meter.errors.update(each["error"]["code"] for each in results if "error" in each)
        if status != 200:
            self._failing_since = min(self._failing_since, perf_counter())
            await asyncio.sleep(_RETRY_SECONDS)
        return results
