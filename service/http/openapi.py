"""The OpenAPI document: FastAPI's, with the bodies and errors that it does not see itself."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from service.domain.errors import ProblemDetails
from service.http.dependencies import BODY_MODELS

_REF = "#/components/schemas/{model}"
_PROBLEM = {"application/problem+json": {"schema": {"$ref": _REF.format(model="ProblemDetails")}}}

PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "`detail` names the cause and the fix.", "content": _PROBLEM},
    503: {"description": "Safe to send again after `Retry-After`.", "content": _PROBLEM},
}


def document(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    types: list[Any] = [*sorted(BODY_MODELS, key=str), ProblemDetails]
    _, schemas = TypeAdapter.json_schemas(
        [(each, "validation", TypeAdapter(each)) for each in types], ref_template=_REF
    )
    spec["components"]["schemas"] |= schemas["$defs"]
    return spec
