"""Tells a caller who got a route or a query parameter wrong what was probably meant."""

from collections import Counter
from collections.abc import Sequence

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.routing import APIRoute

from service.domain import limits
from service.domain.errors import InvalidRequest
from service.domain.parsing import alternatives, suggestion


def explain_unrouted(method: str, path: str, routes: Sequence[APIRoute]) -> str:
    missed = f"There is no {method} {path[: limits.NAME_LENGTH]}"
    matching = [route for route in routes if route.path_regex.match(path)]
    if methods := sorted({each for route in matching for each in route.methods or ()}):
        return f"{missed}; use {' or '.join(methods)}. The routes are listed at /docs."
    if any(route.path_regex.match(path.rstrip("/")) for route in routes):
        return f"{missed}; leave out the last slash."
    listed = {route.path for route in routes if route.include_in_schema}
    return f"{missed}{suggestion(path, listed)}. The routes are listed at /docs."


async def check_query(request: Request) -> None:
    """Refuses parameters that a route does not take, since the caller counts on their effect."""
    if not request.scope["query_string"]:
        return
    fields = get_flat_params(request.scope["route"].dependant)
    known = [field.alias for field in fields if isinstance(field.field_info, Query)]
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            hint = alternatives(name, known)
            raise InvalidRequest(f"query.{name[: limits.NAME_LENGTH]}: unknown parameter{hint}")
        if times > 1:
            raise InvalidRequest(f"query.{name}: is given {times} times; give it once")
