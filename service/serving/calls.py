"""An HTTP request's items, on their way through the lanes of their experiments."""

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
    """Calls `done` once, when every item has its result."""

    __slots__ = ("_done", "_unanswered", "results")

    def __init__(self, items: int, done: Callable[[list[Any]], None]) -> None:
        self.results: list[Result | None] = [None] * items
        self._unanswered = items
        self._done = done

    def answer(self, index: int, result: Result) -> None:
        """The first answer stands: a fallback may have been given while a commit was in flight."""
        if self.results[index] is None:
            self.results[index] = result
            self._unanswered -= 1
            if not self._unanswered:
                self._done(self.results)


class Item:
    __slots__ = ("call", "index")

    def __init__(self, call: Call, index: int) -> None:
        self.call, self.index = call, index

    @property
    def answered(self) -> bool:
        return self.call.results[self.index] is not None


class Choice(Item):
    __slots__ = ("request",)

    def __init__(self, call: Call, index: int, request: ChooseRequest) -> None:
        self.call, self.index, self.request = call, index, request


class Feedback(Item):
    __slots__ = ("received", "recent", "request", "resolved")

    def __init__(
        self, call: Call, index: int, request: FeedbackRequest, recent: Recent | None, at: float
    ) -> None:
        self.call, self.index, self.request, self.recent = call, index, request, recent
        self.received = at
        """On the monotonic clock."""
        self.resolved: int | None = None
        """For feedback by unit, the decision that an earlier read led to."""

    @property
    def id(self) -> DecisionId | None:
        """None for feedback by unit."""
        return parse_id(self.request.get("decision_id") or "")


class Void(Item):
    """A stored decision that its caller never got; or, if `served`, that a later caller did."""

    __slots__ = ("number", "served", "token")

    def __init__(self, call: Call, index: int, token: bytes, number: int, served: bool) -> None:
        self.call, self.index, self.token, self.number = call, index, token, number
        self.served = served


@dataclass(slots=True)
class Batch:
    """What one commit is for."""

    choices: list[Choice]
    feedbacks: list[Feedback]
    voids: list[Void]
    syncs: list[Item]
    """They only wait for a read."""


def deliver(answers: Sequence[tuple[Item, Result]]) -> None:
    for item, result in answers:
        item.call.answer(item.index, result)


async def answer_to(ask: Callable[[Callable[[T], None]], None]) -> T:
    """Await work that answers by callback. The work goes on if the caller is cancelled."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def done(answer: T) -> None:
        if not future.cancelled():
            future.set_result(answer)

    ask(done)
    return await future
