"""The stored form of the indexes by unit, event id and request id.

Each is keyed by a short digest of the caller's text.
"""

from hashlib import blake2b
from typing import Any, NamedTuple

from pydantic_core import to_json

from service.domain.decisions import ChooseRequest
from service.domain.imports import Import
from service.domain.items import Item
from service.store.format.items import id_in
from service.store.format.records import Chunk

UnitLookup = tuple[bytes, bytes]
"""A unit's digest, and a bound that its latest entry must sort before."""

_DIGEST_BYTES, _ITEM_BYTES, _NUMBER_BYTES = 12, 8, 6


class AnsweredRequest(NamedTuple):
    """What is stored under a `request_id`."""

    number: int
    """Of its decision, or of its slate's top slot."""
    body_digest: bytes
    sticky: bool
    """Whether the answer repeated its unit's earlier decision."""

    @classmethod
    def unpack(cls, stored: bytes) -> "AnsweredRequest":
        number = int.from_bytes(stored[:_NUMBER_BYTES])
        return cls(number, stored[_NUMBER_BYTES:-1], stored.endswith(b"s"))

    def for_commit(self) -> tuple[bytes, int, bool]:
        """Unless it is sticky, `number` is still a place among the commit's new decisions."""
        return self.body_digest + (b"s" if self.sticky else b"n"), self.number, not self.sticky


def digest_of(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def unit_digest(unit: str, forced: bool = False, item: str | None = None) -> bytes:
    """A forced decision is indexed apart, so that it does not displace a sticky one."""
    digest = digest_of(unit)[::-1] if forced else digest_of(unit)
    return digest + digest_of(item)[:_ITEM_BYTES] if item else digest


def latest_of(digest: bytes, before_ms: int | None = None) -> UnitLookup:
    return digest, b"\xff" if before_ms is None else max(before_ms, 0).to_bytes(_NUMBER_BYTES)


def unit_entries(chunk: Chunk) -> list[bytes]:
    """What the unit index holds of a chunk: each unit's digest, the time and the number."""
    if not chunk.has_details:
        return []
    return [
        unit_digest(details.unit, chunk.forced(number), id_in(details.item))
        + chunk.time.to_bytes(_NUMBER_BYTES)
        + number.to_bytes(_NUMBER_BYTES)
        for number in range(chunk.first, chunk.end)
        if not chunk.position(number) and (details := chunk.details(number)).unit
    ]


def number_in(unit_entry: bytes) -> int:
    return int.from_bytes(unit_entry[-_NUMBER_BYTES:])


def decision_event(number: int, event_id: str) -> bytes:
    return digest_of(f"d{number}:{event_id}")


def unit_event(unit: str, part: str | None, event_id: str) -> bytes:
    """Keyed by the unit, so that a retry is still known after the unit's next decision.

    `part` is the item, or the arm of a slate: one order may be an event for each of several.
    """
    return digest_of(f"u{len(unit)},{len(part or '')}:{unit}{part or ''}{event_id}")


def not_counted(event: bytes) -> bytes:
    """The digest under which an event is kept if it was late or ignored."""
    return event[::-1]


def import_events(given: Import) -> tuple[bytes, bytes]:
    """The digest of an import's id, and that of its id with its rows in any order.

    Format 1 had no `position`, so the first slot adds nothing and its imports are still known.
    """
    rows = sorted(
        to_json([row.arm, row.count, row.reward_sum, row.reward_squares, _in_order(row.context)])
        + (b"" if row.position == 1 else b"@%d" % row.position)
        + (to_json([row.price, _item_in_order(row.item)]) if row.item else b"")
        for row in given.rows
    )
    whole = blake2b(b"".join(rows)).hexdigest()
    return digest_of(f"i:{given.import_id}"), digest_of(f"r{whole}:{given.import_id}")


def body_digest(request: ChooseRequest) -> bytes:
    context = _in_order(request.get("context"))
    eligible = sorted(request.get("eligible") or ())
    body = to_json([context, eligible, *map(request.get, ("unit", "count", "force"))])
    if item := request.get("item"):
        body += to_json(_item_in_order(item))
    return blake2b(body, digest_size=8).digest()


def _item_in_order(item: Item) -> list[tuple[str, Any]]:
    given = {**item, "features": _in_order(item.get("features"))}
    return _in_order({field: value for field, value in given.items() if value is not None})


def _in_order(context: dict[str, Any] | None) -> list[tuple[str, Any]]:
    return sorted((context or {}).items())
