"""Reading definitions, stats, the log and metrics."""

import math
import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BeforeValidator

from policies.core.registry import POLICIES
from policies.estimators.report import Report
from service.domain import limits
from service.domain.definition import Definition
from service.domain.times import parse_moment
from service.http.access import Right
from service.http.dependencies import EngineOf, PathName, json_response, needs
from service.reporting import decision_log, schemas, stats
from service.reporting.figures import Figures, figures_of, from_each
from service.reporting.items import ItemList, Order
from service.reporting.scrape import Scrape

router = APIRouter(tags=["read"], dependencies=needs(Right.READ))


def _bound(text: str | None) -> datetime | str | None:
    try:
        return parse_moment(text) if text else None
    except ValueError:
        if re.fullmatch(r"-?[0-9.]+", text or ""):
            return text  # Unix seconds outside the usual range, such as 0
        raise


Moment = Annotated[
    datetime | None,
    BeforeValidator(_bound),
    Query(description="A date or time, UTC by default; or Unix time. Empty is no bound."),
]
_LOG_FORMATS = {
    "jsonl": ("application/x-ndjson", decision_log.json_lines),
    "csv": ("text/csv", decision_log.csv_lines),
}


@router.get("/experiments", response_model=schemas.Summaries)
async def list_experiments(engine: EngineOf, prefix: str = "") -> Response:
    """Every experiment, by name."""
    return json_response({"experiments": await from_each(engine, prefix, stats.summary_of)})


@router.get("/experiments/{name}", response_model=Definition)
async def get_experiment(engine: EngineOf, name: PathName) -> Response:
    """The definition, with its defaults filled in."""
    _, state = await engine.synced(name)
    return json_response(state.experiment.definition)


@router.get("/experiments/{name}/stats", response_model=schemas.Stats)
async def get_stats(engine: EngineOf, name: PathName) -> Response:
    """What the experiment has learned, and the health of its feedback."""
    return json_response(stats.stats_of(await figures_of(engine, name)))


@router.get("/experiments/{name}/history", response_model=schemas.History)
async def get_history(engine: EngineOf, name: PathName) -> Response:
    """At the end of each period: its leading arms' shares, and the decisions and regret so far."""
    return json_response(stats.history_of(await figures_of(engine, name)))


@router.get("/experiments/{name}/items", response_model=schemas.ItemPage)
async def list_items(
    engine: EngineOf,
    name: PathName,
    limit: Annotated[int, Query(ge=1, le=limits.ITEMS_LISTED)] = 100,
    cursor: Annotated[str, Query(description="The `next` of the page before.")] = "",
    search: Annotated[str, Query(description="Part of the id, in any letter case.")] = "",
    order: Annotated[Order, Query(description="`decisions` gives only the top page.")] = "id",
) -> Response:
    """A catalogue's items, with their recommended prices."""
    _, state = await engine.synced(name)
    return json_response(await ItemList(state, engine.pace).page(order, search, cursor, limit))


@router.get("/experiments/{name}/items/{id}", response_model=schemas.ItemStats)
async def get_item(engine: EngineOf, name: PathName, id: PathName) -> Response:
    """One item of a catalogue."""
    _, state = await engine.synced(name)
    return json_response(ItemList(state, engine.pace).one(id))


@router.get("/stats", response_model=schemas.TotalStats)
async def get_total(engine: EngineOf, prefix: str = "") -> Response:
    """Regret and lift, totalled over the experiments whose names start with the prefix."""

    def part(figures: Figures) -> tuple[schemas.Counts, Report]:
        _ = figures.report.lift, figures.report.regret  # cached now, between requests
        return figures.counts, figures.report

    return json_response(stats.total_of(prefix, await from_each(engine, prefix, part)))


@router.get(
    "/experiments/{name}/decisions",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type, _ in _LOG_FORMATS.values()}}},
)
async def get_decisions(
    engine: EngineOf,
    name: PathName,
    since: Moment = None,
    until: Moment = None,
    format: Literal["jsonl", "csv"] = "jsonl",
) -> Response:
    """The decision log, oldest first, from `since` up to but not including `until`.

    If part of that range is no longer kept, the header `Manyarms-Gone-Before` says where it ends.
    """
    span = _milliseconds(since, 0), _milliseconds(until, math.inf)
    queue, state = await engine.synced(name)
    log = decision_log.DecisionLog(queue.copy, state, *span)
    gone_before = await log.open()
    headers = {"Manyarms-Gone-Before": gone_before} if gone_before else None
    media_type, lines = _LOG_FORMATS[format]

    async def content() -> AsyncIterator[bytes]:
        if format == "csv":
            yield lines([log.columns])
        async for rows in log.rows():
            async with engine.pace.step():
                text = lines(list(rows))
            yield text

    return StreamingResponse(content(), headers=headers, media_type=media_type)


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(engine: EngineOf) -> Response:
    """Every experiment's figures and this replica's own, in Prometheus's text format."""
    return Response(await Scrape(engine).text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/policies")
async def list_policies() -> schemas.Policies:
    """Every policy, with the JSON schema of each parameter."""
    return {
        "policies": [
            {
                "name": name,
                "summary": (policy.__doc__ or "").partition("\n")[0],
                "feedback": "full" if policy.needs_full_feedback else "bandit",
                "uses_context": policy.uses_context,
                "parameters": policy.model_json_schema().get("properties", {}),
            }
            for name, policy in POLICIES.items()
        ]
    }


def _milliseconds(moment: datetime | None, default: float) -> float:
    if moment is None:
        return default
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000, 3)
