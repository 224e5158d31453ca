"""Choosing and feedback. Each function becomes a method of both clients."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from operator import itemgetter
from types import EllipsisType
from typing import Any, SupportsFloat, TypeVar, Unpack

from manyarms_client import wire
from manyarms_client.errors import ManyarmsError, UnavailableError, error_of
from manyarms_client.models import (
    ChooseOptions,
    ChooseRequest,
    Decision,
    FeedbackEvent,
    FeedbackOptions,
    Status,
    decision_of,
)
from manyarms_client.session import Session, Steps

T = TypeVar("T")

_status_of: Callable[[Any], Status] = itemgetter("status")


def choose(
    session: Session, /, experiment: str, **options: Unpack[ChooseOptions]
) -> Steps[Decision]:
    """Ask which arm to serve. With a `default`, an outage gives that arm instead of an error."""
    body = wire.choose_body({"experiment": experiment, **options})
    if options.get("default") and session.in_cooldown():
        return _fallback(options)
    try:
        return (yield from session.call("POST", "/choose", body, decision_of, session.timeout))
    except UnavailableError as error:
        if not options.get("default"):
            raise
        session.start_cooldown(error)
        return _fallback(options)


def choose_batch(
    session: Session, /, requests: Iterable[ChooseRequest]
) -> Steps[list[Decision | ManyarmsError]]:
    """Any number of decisions, in order. A request that failed has its error in its place."""
    requests = list(requests)
    has_defaults = all(request.get("default") for request in requests)
    if has_defaults and session.in_cooldown():
        return [_fallback(request) for request in requests]
    results: list[Decision | ManyarmsError] = []
    try:
        for batch in wire.batches([wire.choose_body(request) for request in requests]):
            results += yield from _send_batch(session, "/choose/batch", batch, decision_of)
    except UnavailableError as error:
        if not (results or any(request.get("default") for request in requests)):
            raise
        session.start_cooldown(error)
        results += [error] * (len(requests) - len(results))
    return [
        _fallback(request)
        if isinstance(result, UnavailableError) and request.get("default")
        else result
        for request, result in zip(requests, results, strict=True)
    ]


def feedback(
    session: Session,
    /,
    decision_id: str | EllipsisType | None = ...,
    reward: SupportsFloat | None = None,
    **options: Unpack[FeedbackOptions],
) -> Steps[Status]:
    """Report an outcome, and wait until it is stored."""
    body = wire.feedback_body({"decision_id": decision_id, "reward": reward, **options})
    if body is None:
        return "ignored"
    timeout, grace = session.timeout, session.feedback_grace
    return (yield from session.call("POST", "/feedback", body, _status_of, timeout, grace=grace))


def feedback_batch(
    session: Session, /, events: Iterable[FeedbackEvent]
) -> Steps[list[Status | ManyarmsError]]:
    """Any number of outcomes, in order. An event that was refused has its error in its place."""
    bodies = [wire.feedback_body(event) for event in events]
    results: list[Status | ManyarmsError] = []
    for batch in wire.batches(filter(None, bodies)):
        results += yield from send_feedback(session, batch)
    answers = iter(results)
    return [next(answers) if body else "ignored" for body in bodies]


def send_feedback(session: Session, batch: list[bytes]) -> Steps[list[Status | ManyarmsError]]:
    results = yield from _send_batch(session, "/feedback/batch", batch, _status_of)
    for result in results:
        if isinstance(result, UnavailableError):
            raise result  # so that an error in an event's place always means "do not retry"
    return results


def _send_batch(
    session: Session, path: str, batch: list[bytes], read: Callable[[Any], T]
) -> Steps[list[T | ManyarmsError]]:
    def read_all(answer: Any) -> list[T | ManyarmsError]:
        return [
            error_of(item["error"], item["error"]["status"]) if "error" in item else read(item)
            for item, _ in zip(answer["results"], batch, strict=True)
        ]

    body = b'{"requests":[%b]}' % b",".join(batch)
    return session.call("POST", path, body, read_all, session.bulk_timeout)


def _fallback(options: ChooseOptions) -> Decision:
    default, count = options.get("default"), options.get("count")
    arms = default if isinstance(default, list | tuple) else [str(default)]
    price = _list_price(options.get("item"))
    slate = tuple(Decision(arm, None, 1.0, "fallback", price=price) for arm in arms[: count or 1])
    return replace(slate[0], slate=slate) if count else slate[0]


def _list_price(item: object) -> float | None:
    """None if there is no item, or if it is one that the service would have refused."""
    price = item.get("price") if isinstance(item, Mapping) else None
    return float(price) if isinstance(price, SupportsFloat) else None
