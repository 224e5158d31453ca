"""The decision log as rows, streamed a short stretch at a time."""

import csv
import io
import math
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import msgpack
import numpy as np
from pydantic_core import to_json

from service.domain.errors import Unavailable
from service.serving.commit_queue import Lane
from service.serving.repeats import reason_of
from service.serving.requests import time_text
from service.state.state import View
from service.store.format import records
from service.store.format.records import ANSWERED, FORCED, PAGE_CELLS, SHOWN, VOID, Chunk
from service.store.messages import Stretch

COLUMNS = (
    *("time", "decision_id", "unit", "arm", "probability", "reward", "context", "eligible"),
    *("position", "reason", "price", "unit_cost", "least_probability", "status"),
)
Row = tuple[Any, ...]

_CHUNKS_AT_ONCE = 64
_ROWS_AT_ONCE = 256
"""About a millisecond's work."""
_CELLS = np.dtype([("flags", "u1"), ("total", "<f8")])
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class DecisionLog:
    """The decisions that had been made when it was opened."""

    def __init__(self, lane: Lane, view: View, since: float, until: float) -> None:
        """From `since` up to but not including `until`, both in ms."""
        assert lane.signer is not None
        self._store, self._keys, self._signer = lane.store, lane.keys, lane.signer
        self._experiment, self._epoch = view.experiment, view.position.epoch
        self._end, self._last_time, self._since, self._until = view.made, view.time, since, until
        self._first: Stretch | None = None
        self._names = {member.id: name for name, member in view.experiment.design.members.items()}

    async def open(self) -> str | None:
        """If part of the range has been dropped from the log, the time at which that part ends."""
        number = await self._first_at(self._since) if self._since > 0 else 0
        self._first = first = await self._read(number, _CHUNKS_AT_ONCE)
        if not first.first_kept:
            return None
        kept_since = first.kept_since
        if not kept_since and number <= first.first_kept:
            # Format 1 did not note the time, so it is known only to precede what is kept.
            kept_since = first.chunks[0].time if first.chunks else self._last_time + 1
        end = min(kept_since, self._until)
        return time_text(math.ceil(end)) if self._since < end else None

    async def rows(self) -> AsyncIterator[list[Row]]:
        """Once it is open. Raises rather than skip decisions that are dropped meanwhile."""
        stretch, since, until = self._first, self._since, self._until
        assert stretch is not None
        while chunks := stretch.chunks:
            rows: list[Row] = []
            for chunk in chunks:
                if chunk.time >= until or chunk.first >= self._end:
                    yield rows
                    return
                if chunk.time >= since:
                    await self._learn_names(chunk)
                    rows += self._rows_of(chunk, stretch)
                if len(rows) >= _ROWS_AT_ONCE:
                    yield rows
                    rows = []
            yield rows
            if (number := chunks[-1].end) >= self._end:
                return
            stretch = await self._read(number, _CHUNKS_AT_ONCE)
            if stretch.first_kept > number:
                raise Unavailable("The log was dropped faster than it was exported.")

    async def _first_at(self, time: float) -> int:
        low, high = 0, self._end
        while low < high:
            chunks = (await self._read(middle := (low + high) // 2, 1)).chunks
            if chunks and chunks[0].time < time:
                low = chunks[0].end
            else:
                high = middle
        return low

    async def _read(self, number: int, chunks: int) -> Stretch:
        stretch = await self._store.read_log(self._keys, self._epoch, number, chunks)
        if stretch is None:
            raise Unavailable("The experiment was reset or deleted while its log was being read.")
        return stretch

    async def _learn_names(self, chunk: Chunk) -> None:
        """Of arms that were removed so long ago that the design has forgotten them."""
        if chunk.version >= self._experiment.design.version:
            return
        ids = set(np.frombuffer(chunk.records, records.RECORD)["arm"].tolist())
        for named in {chunk.details(n).eligible for n in range(chunk.first, chunk.end)}:
            ids.update(records.unpack_ids(named).tolist() if named else ())
        if forgotten := list(ids - self._names.keys()):
            names = await self._store.arms(self._keys, forgotten)
            self._names |= {
                i: n and msgpack.unpackb(n) for i, n in zip(forgotten, names, strict=True)
            }

    def _rows_of(self, chunk: Chunk, stretch: Stretch) -> Iterator[Row]:
        pages = range(chunk.first // PAGE_CELLS, (chunk.end - 1) // PAGE_CELLS + 1)
        cells = np.frombuffer(b"".join(stretch.pages[page] for page in pages), _CELLS)
        cells = cells[chunk.first % PAGE_CELLS :][: chunk.end - chunk.first]
        time, closed = time_text(chunk.time), stretch.now > chunk.deadline
        for number, id_, record, cell, reward in zip(
            range(chunk.first, chunk.end),
            self._signer.issue(chunk.epoch, chunk.token, chunk.first, chunk.end),
            np.frombuffer(chunk.records, records.RECORD).tolist(),
            cells["flags"].tolist(),
            self._experiment.rewards_in(cells["flags"], cells["total"]).tolist(),
            strict=True,
        ):
            arm, probability, _, least, _, flags, position = record
            unit, context, eligible, prices = chunk.details(number)
            status = _status(chunk, flags, cell, closed)
            yield (
                *(time, id_, unit, self._names[arm], probability),
                reward
                if status == "answered"
                else chunk.default
                if status == "defaulted"
                else None,
                context and self._experiment.contexts.values(context),
                eligible and [self._names[each] for each in records.unpack_ids(eligible).tolist()],
                *(position + 1, reason_of(flags), *(prices or (None, None))),
                *(min(least, probability), status),
            )


def json_lines(rows: Sequence[Row]) -> bytes:
    return b"".join([to_json(dict(zip(COLUMNS, row, strict=True))) + b"\n" for row in rows])


def csv_lines(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([map(_csv_cell, row) for row in rows])
    return text.getvalue().encode()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such text as a formula.
        return "'" + value if _FORMULA.match(value) else value
    return to_json(value).decode() if isinstance(value, dict | list) else value


def _status(chunk: Chunk, flags: int, cell: int, closed: bool) -> str:
    if cell & ANSWERED:
        return "answered"
    if cell & VOID or flags & FORCED:
        return "void"
    if chunk.confirm and not cell & SHOWN:
        return "unconfirmed"
    if not closed:
        return "pending"
    return "silent" if math.isnan(chunk.default) else "defaulted"
