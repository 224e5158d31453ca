"""Refuses query parameters that a route does not take, since the caller counts on their effect."""

from collections import Counter

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query

from service.domain import limits
from service.domain.errors import InvalidRequest
from service.domain.parsing import suggestion


async def check_query(request: Request) -> None:
    """A dependency of every route but the pages."""
    if not request.scope["query_string"]:
        return
    fields = get_flat_params(request.scope["route"].dependant)
    known = [field.alias for field in fields if isinstance(field.field_info, Query)]
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            hint = suggestion(name, known) or f" (known: {', '.join(known) or 'none'})"
            raise InvalidRequest(f"query.{name[: limits.NAME_LENGTH]}: unknown parameter{hint}")
        if times > 1:
            raise InvalidRequest(f"query.{name}: is given {times} times; give it once")
