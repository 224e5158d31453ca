"""/choose and /feedback, from a body to an answer. The fast path and FastAPI both call these."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from service.domain.decisions import (
    AnyBatch,
    ChooseBatch,
    ChooseRequest,
    FeedbackBatch,
    FeedbackRequest,
)
from service.domain.errors import InvalidRequest, ServiceError, Unavailable
from service.domain.parsing import M, parse, validate
from service.serving.engine import Engine

Answer = Callable[[bytes | ServiceError], None]
Handler = Callable[[Engine, bytes, Answer], None]
"""A handler either raises a ServiceError at once, or calls its `Answer` exactly once."""


def choose(engine: Engine, body: bytes, answer: Answer) -> None:
    request = parse(ChooseRequest, body)
    engine.choose((request,), len(body), lambda results: answer(_one(results[0])))


def feedback(engine: Engine, body: bytes, answer: Answer) -> None:
    request = parse(FeedbackRequest, body)
    engine.feedback((request,), len(body), lambda results: answer(_one(results[0])))


def choose_batch(engine: Engine, body: bytes, answer: Answer) -> None:
    requests = _items(ChooseBatch, ChooseRequest, body)
    engine.choose(requests, len(body), lambda results: answer(_many(results)))


def feedback_batch(engine: Engine, body: bytes, answer: Answer) -> None:
    def done(results: list[Any]) -> None:
        outage = next((result for result in results if isinstance(result, Unavailable)), None)
        answer(outage or _many(results))

    engine.feedback(_items(FeedbackBatch, FeedbackRequest, body), len(body), done)


HANDLERS: dict[str, Handler] = {
    "/choose": choose,
    "/feedback": feedback,
    "/choose/batch": choose_batch,
    "/feedback/batch": feedback_batch,
}


def _one(result: Any) -> bytes | ServiceError:
    return result if isinstance(result, ServiceError) else to_json(result)


def _many(results: list[Any]) -> bytes:
    shown = [each if type(each) is dict else {"error": each.problem()} for each in results]
    return to_json({"results": shown})


def _items(batch: type[Any], model: type[M], body: bytes) -> list[M | ServiceError]:
    """Validates the whole batch at once, which is quicker, and item by item only if that fails."""
    try:
        return list(parse(batch, body)["requests"])
    except InvalidRequest:
        return [_checked(model, item) for item in parse(AnyBatch, body).requests]


def _checked(model: type[M], item: object) -> M | ServiceError:
    try:
        return validate(model, item)
    except ServiceError as error:
        return error
