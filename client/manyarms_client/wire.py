"""Request bodies as bytes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from secrets import token_urlsafe
from typing import Any, SupportsFloat
from uuid import UUID

BATCH_ITEMS = 1000
_BATCH_BYTES = 3 * 2**20  # under the service's 4 MiB


def _plain(value: object) -> Any:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.astimezone()).isoformat()
    if isinstance(value, UUID):
        return str(value)
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return value.tolist()
    if isinstance(value, SupportsFloat):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain)


def encode(body: object) -> bytes:
    return _ENCODER.encode(body).encode()


def new_id() -> str:
    return token_urlsafe(12)


def _with_id(fields: Mapping[str, object], id_field: str) -> bytes:
    """The id is part of the bytes, so every retry carries the same one."""
    body = {name: value for name, value in fields.items() if value is not None}
    if id_field not in body:
        body[id_field] = new_id()
    return encode(body)


def choose_body(request: Mapping[str, object]) -> bytes:
    return _with_id({**request, "default": None}, "request_id")


def feedback_body(event: Mapping[str, object]) -> bytes | None:
    """Returns None for feedback on a fallback, whose id is None, since it need not be sent.

    An id of `...` means that the caller left it out, as in feedback by unit.
    """
    if hasattr(event.get("decision_id"), "decision_id"):
        raise TypeError("pass decision.decision_id, not the decision itself")
    if (decision_id := event.get("decision_id", ...)) is None:
        return None
    if decision_id is ...:
        event = {**event, "decision_id": None}
    if hasattr(reward := event.get("reward", ""), "__float__"):
        event = {**event, "reward": float(reward)}  # so that True is 1
    return _with_id(event, "event_id")


def batches(bodies: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for body in bodies:
        if batch and (len(batch) == BATCH_ITEMS or size + len(body) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(body)
        size += len(body)
    if batch:
        yield batch
