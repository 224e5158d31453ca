"""What FastAPI's routes share: the engine, the check of a key, and reading bodies and names."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Request, Response
from fastapi.security import HTTPBearer
from pydantic import AfterValidator
from pydantic_core import to_json

from service.domain import limits
from service.domain.errors import BodyTooLarge
from service.domain.parsing import M, parse
from service.http.access import Access, Right
from service.serving.engine import Engine

BODY_MODELS: set[type] = set()  # every model passed to `takes`, for the OpenAPI document

_BEARER = HTTPBearer(auto_error=False, description="Needed once any key is set.")


async def _engine(request: Request) -> Engine:
    engine: Engine = request.state.engine
    return engine


EngineOf = Annotated[Engine, Depends(_engine)]


def needs(right: Right | None) -> list[Any]:
    """The dependencies of a router whose routes require this right."""

    async def check(request: Request) -> None:
        access: Access = request.state.access
        access.check(dict(request.scope["headers"]), right)

    return [Depends(check), Depends(_BEARER)] if right else [Depends(check)]


def unquoted(text: str) -> str:
    name = unquote(text, errors="strict")
    if len(name) > limits.NAME_LENGTH:
        raise ValueError(f"a name may have {limits.NAME_LENGTH} characters")
    return name


PathName = Annotated[str, Path(examples=["banner"]), AfterValidator(unquoted)]
"""Routing sees the path still quoted, so that a name may hold a slash."""


async def read_body(request: Request) -> bytes:
    parts, size = [], int(request.headers.get("content-length", 0))
    if size <= limits.BODY_BYTES:
        size = 0
        async for part in request.stream():
            parts.append(part)
            if (size := size + len(part)) > limits.BODY_BYTES:
                break
    if size > limits.BODY_BYTES:
        raise BodyTooLarge(f"A body may take {limits.BODY_BYTES // 2**20} MiB; send it in parts.")
    return b"".join(parts)


def body_of(model: type[M]) -> Any:
    """A dependency. Unlike FastAPI's own, it reads JSON whatever the content type says."""

    async def parsed(request: Request) -> M:
        return parse(model, await read_body(request))

    return Depends(parsed)


def takes(model: type) -> dict[str, Any]:
    """The `openapi_extra` of a route whose body we parse ourselves, which FastAPI cannot see."""
    BODY_MODELS.add(model)
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def json_response(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")
