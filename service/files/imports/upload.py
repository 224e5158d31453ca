"""Splits an import into requests, and sends them so that nothing counts twice."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from service.domain import limits
from service.files.spool import Spool

UNNAMED = "unnamed"
"""The id of every file that is given none, so that the service takes only one such file."""
_PART_BYTES = limits.BODY_BYTES * 3 // 4
"""The service knows an earlier import by its parts, so a file must always be split alike."""
_SALES_ROWS = 1000
"""A part of a catalogue's sales ends with the item that reaches this. A worker serves nothing else
while it learns from a part."""

Receipts = list[dict[str, Any]]


class OverlapError(Exception):
    """The file may repeat rows that the experiment has already imported."""


class Upload:
    """The requests of one import. Iterating gives their bodies."""

    def __init__(self, import_id: str, entries: Iterable[dict[str, Any]]) -> None:
        self._import_id, self._spool, self.parts = import_id, Spool[list[str]](batch_size=1), 0
        self.divided: list[str] = []
        """The items whose rows did not fit in one request."""
        for part in _split(entries, self.divided):
            self._spool.append(part)
            self.parts += 1

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for number, part in enumerate(self._spool, 1):
            rows = json.loads(f"[{','.join(part)}]")
            yield {"import_id": f"{self._import_id}/{number}", "rows": rows}

    def load(
        self,
        send: Callable[["Upload", bool], Receipts],
        observations: int,
        imported_before: float,
        dry_run: bool,
    ) -> Receipts:
        """Loads every part or none, unless the service is lost midway.

        `send` posts the requests, as a dry run or not. `observations` is the file's count, and
        `imported_before` is the count of earlier imports that the file might repeat.
        """
        receipts = send(self, True) if dry_run or imported_before or self.parts > 1 else []
        # Rows have no identity, so only the user can tell new data from a file that has grown.
        if (new := added(receipts)) and imported_before + new > observations:
            raise OverlapError
        return receipts if dry_run else send(self, False)


def added(receipts: Receipts) -> int:
    return sum(round(receipt["observations"]) for receipt in receipts)


def _split(entries: Iterable[dict[str, Any]], divided: list[str]) -> Iterator[list[str]]:
    """An item's rows stay in one part. If they are too many for that, it is added to `divided`."""
    part: list[str] = []
    size = start = 0  # `start` is where the rows of the current item begin in the part
    previous = None
    for entry in entries:
        text, item = json.dumps(entry), entry["item"]["id"] if "item" in entry else None
        if item != previous and len(part) >= _SALES_ROWS:
            yield part
            part, size = [], 0
        if item is None or item != previous:
            start, previous = len(part), item
        while part and (len(part) == limits.IMPORT_ROWS or size + len(text) > _PART_BYTES):
            if item and not start and item not in divided:
                divided.append(item)
            cut = start or len(part)
            yield part[:cut]
            part, start = part[cut:], 0
            size = sum(map(len, part))
        part.append(text)
        size += len(text)
    if part:
        yield part
