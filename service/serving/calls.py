"""A call to /choose or /feedback, and its requests as they wait in the commit queues."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from service.domain.decisions import ChooseRequest, FeedbackRequest
from service.domain.errors import ServiceError
from service.serving.recent import Recent
from service.store.format.ids import DecisionId, parse_id

Result = dict[str, Any] | ServiceError
T = TypeVar("T")


class Call:
    """One HTTP call: a request, or a batch of them. Calls `done` when each has its result."""

    __slots__ = ("_done", "_unanswered", "results")

    def __init__(self, requests: int, done: Callable[[list[Any]], None]) -> None:
        self.results: list[Result | None] = [None] * requests
        self._unanswered = requests
        self._done = done

    def answer(self, index: int, result: Result) -> None:
        """The first answer stands: a fallback may have been given while a commit was in flight."""
        if self.results[index] is None:
            self.results[index] = result
            self._unanswered -= 1
            if not self._unanswered:
                self._done(self.results)


@dataclass(slots=True)
class QueuedChoice:
    """A request for a decision, and the place for its answer."""

    call: Call
    index: int
    request: ChooseRequest

    @property
    def answered(self) -> bool:
        return self.call.results[self.index] is not None


@dataclass(slots=True)
class QueuedFeedback:
    """A feedback message, and the place for its answer."""

    call: Call
    index: int
    request: FeedbackRequest
    recent: Recent | None
    received: float
    """On the monotonic clock."""
    resolved: int | None = None
    """For feedback by unit, the decision that an earlier read led to."""

    @property
    def id(self) -> DecisionId | None:
        """None for feedback by unit."""
        return parse_id(self.request.get("decision_id") or "")


Answers = list[tuple[QueuedChoice | QueuedFeedback, Result]]


@dataclass(slots=True)
class Batch:
    """The requests that one commit is for."""

    choices: list[QueuedChoice]
    feedbacks: list[QueuedFeedback]


def deliver(answers: Answers) -> None:
    for queued, result in answers:
        queued.call.answer(queued.index, result)


def refuse(waiting: Sequence[QueuedChoice | QueuedFeedback], error: ServiceError) -> None:
    deliver([(queued, error) for queued in waiting])


async def answer_to(ask: Callable[[Callable[[T], None]], None]) -> T:
    """Await work that answers by callback. The work goes on if the caller is cancelled."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def done(answer: T) -> None:
        if not future.cancelled():
            future.set_result(answer)

    ask(done)
    return await future
