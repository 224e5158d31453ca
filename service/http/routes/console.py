"""What the console shows, a page at a time, so that no answer grows with arms or experiments."""

import asyncio
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Response

from policies.core.problem import Floats
from service.domain import limits
from service.http.access import Right
from service.http.dependencies import EngineOf, PathName, json_response, needs
from service.reporting import stats
from service.reporting.figures import Figures, figures_of

router = APIRouter(include_in_schema=False, dependencies=needs(Right.READ))

PAGE_ROWS = 25

ArmOrder = Literal["listed", "share", "decisions", "mean"]
Search = Annotated[str, Query(max_length=limits.NAME_LENGTH)]
PageNumber = Annotated[int, Query(ge=0)]
Page = dict[str, Any]


@router.get("/console/experiments")
async def experiments_page(engine: EngineOf, search: Search = "", page: PageNumber = 0) -> Response:
    names = sorted(await engine.store.registered())
    found = [name for name in names if search.casefold() in name.casefold()]
    paging, shown = _paging(len(names), len(found), page)
    queues = [engine.queue(name) for name in found[shown]]
    # One shard that is down should not hide the experiments of the others.
    synced = await asyncio.gather(*[queue.sync() for queue in queues], return_exceptions=True)
    rows: list[Page] = []
    for name, queue, outcome in zip(found[shown], queues, synced, strict=True):
        if isinstance(outcome, BaseException):
            rows.append({"name": name, "error": str(outcome)})
        elif queue.copy.state:
            async with engine.pace.step():
                rows.append(_headline(Figures(queue.copy.state, queue.copy.now)))
    return json_response(paging | {"rows": rows})


@router.get("/console/experiments/{name}")
async def experiment_page(
    engine: EngineOf,
    name: PathName,
    search: Search = "",
    order: ArmOrder | None = None,
    page: PageNumber = 0,
) -> Response:
    figures = await figures_of(engine, name)
    experiment, arms = figures.experiment, figures.experiment.arms
    order = order or ("listed" if len(arms) <= PAGE_ROWS else "share")
    # An arm that was seen only on traffic of its own is not ranked among the others.
    apart = ~figures.comparable & (order == "mean")
    ranked = np.lexsort((-_merit(figures, order), apart)).tolist()
    wanted = search.casefold()
    found = [row for row in ranked if wanted in arms[row].name.casefold()]
    paging, shown = _paging(len(arms), len(found), page)
    described = stats.stats_of(figures, found[shown])
    rows = [
        {"name": arm.name, "price": arm.price, "margin": arm.margin, **described["arms"][arm.name]}
        for arm in (arms[row] for row in found[shown])
    ]
    details = {
        "time": figures.state.time / 1000,
        "definition": experiment.definition.model_dump(mode="json", exclude={"arms"}),
        "full_feedback": experiment.policy.needs_full_feedback,
        "table": paging | {"order": order, "rows": rows},
    }
    return json_response({**described, **_headline(figures), **details})


def _headline(figures: Figures) -> Page:
    experiment, report = figures.experiment, figures.report
    leader = int(report.share.argmax())
    share = float(report.share[leader])
    return {
        **stats.summary_of(figures),
        **({} if figures.items is None else {"items": figures.items}),
        "priced": experiment.definition.priced,
        "leader": {"name": experiment.arms[leader].name, "share": share} if share else None,
        "winner": stats.winner_of(figures),
        "regret": stats.regret_of(report.regret),
        "lift": stats.lift_of(figures),
    }


def _merit(figures: Figures, order: ArmOrder) -> Floats:
    """The higher, the earlier; NaN comes last."""
    experiment = figures.experiment
    if order == "listed":
        places = np.full(len(experiment.arms), np.nan)
        places[list(experiment.listed.values())] = -np.arange(len(experiment.listed))
        return places
    if order == "mean":
        worth = figures.means * (1.0 if experiment.margins is None else experiment.margins)
        return -worth if experiment.reward.goal == "minimize" else worth
    return figures.report.share if order == "share" else figures.decisions


def _paging(total: int, found: int, page: int) -> tuple[Page, slice]:
    """A page past the end is the last one."""
    page = min(page, max(found - 1, 0) // PAGE_ROWS)
    shown = slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)
    return {"total": total, "found": found, "page": page, "page_rows": PAGE_ROWS}, shown
