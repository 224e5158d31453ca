"""manyarms with /choose and /feedback as bare ASGI, to show what its fast path is worth."""

import gc
import os
import time

from starlette.types import Receive, Scope, Send

from service.domain.errors import ServiceError
from service.http.access import Right
from service.http.app import create_app
from service.http.handlers import HANDLERS
from service.serving.calls import answer_to
from service.settings import Settings
from service.state import worker_metrics

_rest = create_app(Settings(redis_url=os.environ["REDIS_URL"], admin_keys=[os.environ["API_KEY"]]))
_durations = {path: worker_metrics.DURATION.labels(path) for path in HANDLERS}
# As a worker does.
gc.freeze()
gc.set_threshold(50_000)


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if (route := HANDLERS.get(scope.get("path", ""))) is None:
        return await _rest(scope, receive, send)
    started, state = time.monotonic(), scope["state"]
    state["access"].check(dict(scope["headers"]), Right.DECIDE)
    body = (message := await receive())["body"]
    while message["more_body"]:
        body += (message := await receive())["body"]
    reply: bytes | ServiceError = await answer_to(lambda done: route(state["engine"], body, done))
    if isinstance(reply, ServiceError):
        raise reply
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})
    _durations[scope["path"]].observe(time.monotonic() - started)
