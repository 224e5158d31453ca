"""Short, fixed stand-ins for the text by which callers name units, events and requests."""

from hashlib import blake2b
from typing import Any

from pydantic_core import to_json

from service.domain.decisions import ChooseRequest
from service.domain.imports import Import
from service.store.format.records import FORCED, UNIT_DIGEST_BYTES, Chunk, unit_member

LATEST = b"\xff"
"""A bound after every member of a unit."""


def digest_of(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=UNIT_DIGEST_BYTES).digest()


def twin_of(digest: bytes) -> bytes:
    """Of a unit, where its forced decisions are kept; of an event, that it was not counted."""
    return digest[::-1]


def unit_digest(unit: str, forced: bool) -> bytes:
    """A forced decision is indexed apart, so that it does not displace a sticky one."""
    return twin_of(digest_of(unit)) if forced else digest_of(unit)


def decision_event(number: int, event_id: str) -> bytes:
    return digest_of(f"d{number}:{event_id}")


def unit_event(unit: str, arm: str | None, event_id: str) -> bytes:
    """Holds when the unit has had another decision since, which the event must not reward too."""
    return digest_of(f"u{len(unit)},{len(arm or '')}:{unit}{arm or ''}{event_id}")


def import_events(given: Import) -> tuple[bytes, bytes]:
    """Of its id, and of its id with its rows in any order.

    They are stored for good, so a row in the top slot stays what it was before rows had slots.
    """
    rows = sorted(
        to_json([row.arm, row.count, row.reward_sum, row.reward_squares, _in_order(row.context)])
        + (b"" if row.position == 1 else b"@%d" % row.position)
        for row in given.rows
    )
    whole = blake2b(b"".join(rows)).hexdigest()
    return digest_of(f"i:{given.import_id}"), digest_of(f"r{whole}:{given.import_id}")


def body_digest(request: ChooseRequest) -> bytes:
    context = _in_order(request.get("context"))
    eligible = sorted(request.get("eligible") or ())
    body = to_json([context, eligible, *map(request.get, ("unit", "count", "force"))])
    return blake2b(body, digest_size=8).digest()


def _in_order(context: dict[str, Any] | None) -> list[tuple[str, Any]]:
    return sorted((context or {}).items())


def chunk_digest(packed: bytes) -> bytes:
    return blake2b(packed, digest_size=16).digest()


def unit_members(chunk: Chunk) -> list[bytes]:
    """What the unit index holds of a chunk."""
    if not chunk.has_details:
        return []
    return [
        unit_member(unit_digest(unit, bool(chunk.flags(number) & FORCED)), chunk.time, number)
        for number in range(chunk.first, chunk.end)
        if not chunk.position(number) and (unit := chunk.details(number).unit)
    ]
