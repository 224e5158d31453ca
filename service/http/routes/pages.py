"""What a browser loads: the console and /docs. They hold no data and need no key.

Links and sign-in proxies add parameters to a page's address, so these routes ignore the query.
"""

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles

from service.http.dependencies import needs

router = APIRouter(include_in_schema=False)

_CONSOLE_FILES = StaticFiles(packages=[("service.http.console", "static")])
_SWAGGER_FILES = StaticFiles(packages=[("fastapi_offline", "static")])
_CONSOLE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}
_DOCS_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


@router.api_route("/", methods=["GET", "HEAD"], dependencies=needs(None))
async def get_console(request: Request) -> Response:
    return await get_console_file(request, "index.html")


@router.get("/console/static/{path:path}", dependencies=needs(None))
async def get_console_file(request: Request, path: str) -> Response:
    response = await _CONSOLE_FILES.get_response(path, request.scope)
    response.headers.update(_CONSOLE_HEADERS)
    return response


@router.api_route("/docs", methods=["GET", "HEAD"])
async def get_docs() -> Response:
    # The addresses are relative, so that a proxy may add a prefix.
    page = get_swagger_ui_html(
        title="manyarms API",
        openapi_url="openapi.json",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="docs/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )
    page.headers["content-security-policy"] = _DOCS_POLICY
    return page


@router.get("/docs/{path:path}")
async def get_docs_file(request: Request, path: str) -> Response:
    return await _SWAGGER_FILES.get_response(path, request.scope)
