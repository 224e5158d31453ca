"""/choose and /feedback in FastAPI, which documents them and serves what the fast path leaves."""

from functools import partial

from fastapi import APIRouter, Request, Response

from service.domain import decisions as models
from service.domain.errors import ServiceError
from service.http import handlers
from service.http.access import Right
from service.http.dependencies import EngineOf, needs, read_body, takes
from service.serving.calls import answer_to

router = APIRouter(tags=["decide"], dependencies=needs(Right.DECIDE))


@router.post("/choose", response_model=models.Decision, openapi_extra=takes(models.ChooseRequest))
async def choose(engine: EngineOf, request: Request) -> Response:
    """Pick an arm, or a ranked slate. Answers with a fallback when Redis cannot be reached."""
    return await _through(handlers.choose, engine, request)


@router.post(
    "/feedback", response_model=models.Receipt, openapi_extra=takes(models.FeedbackRequest)
)
async def feedback(engine: EngineOf, request: Request) -> Response:
    """Report a decision's outcome. Sending it again is always safe."""
    return await _through(handlers.feedback, engine, request)


@router.post(
    "/choose/batch", response_model=models.Decisions, openapi_extra=takes(models.ChooseBatch)
)
async def choose_batch(engine: EngineOf, request: Request) -> Response:
    """Many choices, answered in order. An invalid item gets an error in its place."""
    return await _through(handlers.choose_batch, engine, request)


@router.post(
    "/feedback/batch", response_model=models.Receipts, openapi_extra=takes(models.FeedbackBatch)
)
async def feedback_batch(engine: EngineOf, request: Request) -> Response:
    """Many outcomes, answered in order. A Redis outage fails the whole batch."""
    return await _through(handlers.feedback_batch, engine, request)


async def _through(route: handlers.Handler, engine: EngineOf, request: Request) -> Response:
    body = await read_body(request)
    outcome: bytes | ServiceError = await answer_to(partial(route, engine, body))
    if isinstance(outcome, ServiceError):
        raise outcome
    return Response(outcome, media_type="application/json")
