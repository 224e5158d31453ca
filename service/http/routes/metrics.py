"""What Prometheus scrapes."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from service.http.access import Right
from service.http.dependencies import EngineOf, needs
from service.reporting.scrape import Scrape

router = APIRouter(tags=["read"], dependencies=needs(Right.READ))


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(engine: EngineOf) -> Response:
    """Every experiment's figures and this replica's own, in Prometheus's text format."""
    return Response(await Scrape(engine).text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
