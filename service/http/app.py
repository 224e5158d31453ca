"""Puts the service together."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from service.domain.errors import InvalidRequest, RequestTimeout, ServiceError, problem
from service.domain.parsing import describe
from service.http import ofrep, openapi
from service.http.access import Access
from service.http.connection import RequestBudget
from service.http.mistakes import check_query, explain_unrouted
from service.http.routes import console, decisions, experiments, pages, probes, reading
from service.management.housekeeping import Housekeeping
from service.serving.engine import Engine
from service.settings import Settings
from service.state import worker_metrics
from service.store.connections.topology import Topology
from service.store.store import Clock, Store

ROUTERS = [each.router for each in (decisions, experiments, reading, ofrep, console, probes)]
_ROUTES = [
    route
    for router in (*ROUTERS, pages.router)
    for route in router.routes
    if isinstance(route, APIRoute)
]


def create_app(settings: Settings, seed: int | None = None, clock: Clock | None = None) -> FastAPI:
    """With a `seed` and a `clock`, the same calls in the same order get the same decisions."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        assert settings.redis_url is not None
        topology = Topology(settings.redis_url, settings.wait_replicas, settings.redis_memory)
        engine = Engine(Store(topology, clock), seed)
        housekeeping = Housekeeping(engine)
        await housekeeping.start()
        yield {"engine": engine, "access": Access(settings), "request_budget": RequestBudget()}
        await housekeeping.stop()
        await engine.close()

    app = FastAPI(
        title="manyarms",
        version=version("manyarms"),
        summary="An online decision service: choose an arm, report the outcome, and it learns.",
        lifespan=lifespan,
        responses=openapi.PROBLEMS,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for router in ROUTERS:
        app.include_router(router, dependencies=[Depends(check_query)])
    app.include_router(pages.router)
    for kind in (ServiceError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _problem_response)
    app.add_middleware(_Routing)
    app.openapi = cache(lambda: openapi.document(app))  # type: ignore[method-assign]
    return app


class _Routing:
    """Routes on the path as it was sent, still quoted, and times each route."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["path"], started = scope["raw_path"].decode(), time.monotonic()
        try:
            await self._app(scope, receive, send)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            worker_metrics.DURATION.labels(route).observe(time.monotonic() - started)


async def _problem_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        detail = explain_unrouted(request.method, request.scope["path"], _ROUTES)
        body = to_json(problem(error.status_code, code, detail))
        return Response(body, error.status_code, error.headers, "application/problem+json")
    if isinstance(error, RequestValidationError):
        error = InvalidRequest(describe(error.errors()))
    elif isinstance(error, ClientDisconnect):
        error = RequestTimeout("The client went away before its body was complete.")
    elif not isinstance(error, ServiceError):
        error = ServiceError("The service failed; its log has the cause.")
    fields: dict[str, object] = {**error.problem()}
    if request.scope["path"].startswith(ofrep.router.prefix):
        # Providers look for these, whatever the status.
        fields |= {"errorCode": "GENERAL", "errorDetails": str(error)}
    return Response(to_json(fields), error.status, error.headers, "application/problem+json")
