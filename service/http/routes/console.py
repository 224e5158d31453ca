"""What the console fetches, a page at a time."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from service.domain import limits
from service.http.access import Right
from service.http.console import pages
from service.http.dependencies import EngineOf, PathName, json_response, needs
from service.reporting.figures import figures_of

router = APIRouter(include_in_schema=False)

Search = Annotated[str, Query(max_length=limits.NAME_LENGTH)]
PageNumber = Annotated[int, Query(ge=0)]


@router.get("/console/experiments", dependencies=needs(Right.READ))
async def get_experiments_page(
    engine: EngineOf, search: Search = "", page: PageNumber = 0
) -> Response:
    return json_response(await pages.experiments_page(engine, search, page))


@router.get("/console/experiments/{name}", dependencies=needs(Right.READ))
async def get_experiment_page(
    engine: EngineOf,
    name: PathName,
    search: Search = "",
    order: pages.ArmOrder | None = None,
    page: PageNumber = 0,
) -> Response:
    figures = await figures_of(engine, name)
    return json_response(pages.experiment_page(figures, search, order, page))
