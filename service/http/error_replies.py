"""The replies to requests that failed."""

from collections.abc import Sequence

from fastapi.routing import APIRoute
from pydantic_core import to_json

from service.domain import limits
from service.domain.errors import ServiceError
from service.domain.parsing import suggestion


def error_reply(error: ServiceError) -> tuple[int, dict[str, str], bytes]:
    """The status, headers and body."""
    headers = {"content-type": "application/problem+json"} | error.headers
    return error.status, headers, to_json(error.problem())


def explain_unrouted(method: str, path: str, routes: Sequence[APIRoute]) -> str:
    """For a request that matches no route, names the route that was probably meant."""
    missed = f"There is no {method} {path[: limits.NAME_LENGTH]}"
    if methods := _methods_of(path, routes):
        return f"{missed}; use {' or '.join(methods)}. The routes are listed at /docs."
    if _methods_of(path.rstrip("/"), routes):
        return f"{missed}; leave out the last slash."
    listed = {route.path for route in routes if route.include_in_schema}
    return f"{missed}{suggestion(path, listed)}. The routes are listed at /docs."


def _methods_of(path: str, routes: Sequence[APIRoute]) -> list[str]:
    matching = [route for route in routes if route.path_regex.match(path)]
    return sorted({method for route in matching for method in route.methods or ()})
