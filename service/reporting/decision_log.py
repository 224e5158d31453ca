"""The decision log as rows, streamed a short part at a time."""

import csv
import io
import math
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from pydantic_core import to_json

from service.domain.errors import Unavailable
from service.serving.requests import time_text
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format.cells import Outcomes
from service.store.format.records import Chunk, unpack_ids
from service.store.messages import LogPart

COLUMNS = (
    *("time", "decision_id", "unit", "arm", "probability", "reward", "context", "eligible"),
    *("position", "reason", "price", "unit_cost", "least_probability", "status"),
)
ITEM_COLUMNS = ("item", "list_price", "features")
Row = tuple[Any, ...]

_CHUNKS_AT_ONCE = 64
_ROWS_AT_ONCE = 256
"""About a millisecond's work."""
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class DecisionLog:
    """The decisions that had been made when it was opened."""

    def __init__(self, copy: LocalCopy, state: State, since: float, until: float) -> None:
        """From `since` up to but not including `until`, both in ms."""
        self._store, self._keys, self._signer = copy.store, copy.keys, copy.signer
        self._experiment, self._epoch = state.experiment, state.position.epoch
        self._end, self._last_time, self._since, self._until = state.made, state.time, since, until
        self.columns = COLUMNS + ITEM_COLUMNS * bool(state.pricing)
        self._first: LogPart | None = None
        self._names = state.experiment.stored.names_from(0)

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

    async def rows(self) -> AsyncIterator[Iterator[Row]]:
        """Once it is open. Raises rather than skip decisions that are dropped meanwhile.

        The rows come in groups, and each group is made only as it is read.
        """
        part = self._first
        assert part is not None
        while chunks := part.chunks:
            within = [each for each in chunks if each.time < self._until and each.first < self._end]
            wanted = [chunk for chunk in within if chunk.time >= self._since]
            for chunk in wanted:
                await self._find_names(chunk)
            for _, group in groupby(wanted, lambda chunk: chunk.first // _ROWS_AT_ONCE):
                yield chain.from_iterable([self._rows_of(chunk, part) for chunk in group])
            if len(within) < len(chunks) or (number := chunks[-1].end) >= self._end:
                return
            part = await self._read(number, _CHUNKS_AT_ONCE)
            if part.first_kept > number:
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

    async def _read(self, number: int, chunks: int) -> LogPart:
        part = await self._store.read_log(self._keys, self._epoch, number, chunks)
        if part is None:
            raise Unavailable("The experiment was reset or deleted while its log was being read.")
        return part

    async def _find_names(self, chunk: Chunk) -> None:
        """Of arms that were removed so long ago that the definition has forgotten them."""
        if chunk.version >= self._experiment.version:
            return
        ids = {arm for arm, _, _, _ in chunk.draws()}
        for named in {chunk.details(n).eligible for n in range(chunk.first, chunk.end)}:
            ids.update(unpack_ids(named).tolist() if named else ())
        if forgotten := list(ids - self._names.keys()):
            self._names |= await self._store.arm_names(self._keys, forgotten)

    def _rows_of(self, chunk: Chunk, part: LogPart) -> Iterator[Row]:
        outcomes, names = Outcomes.of(part.pages, chunk.first, chunk.end), self._names
        rules = self._experiment.price_rules
        time, closed = time_text(chunk.time), part.now > chunk.deadline
        for number, id_, (arm, probability, least, position), reward, void, confirmed in zip(
            range(chunk.first, chunk.end),
            self._signer.issue(chunk.epoch, chunk.token, chunk.first, chunk.end),
            chunk.draws(),
            outcomes.rewards(self._experiment.ranges).tolist(),
            outcomes.void.tolist(),
            outcomes.confirmed.tolist(),
            strict=True,
        ):
            unit, context, eligible, price_and_cost, item = chunk.details(number)
            status, reason = "answered", chunk.reason(number)
            if math.isnan(reward):
                status = _unanswered_status(chunk, void or reason == "forced", confirmed, closed)
                reward = chunk.default if status == "defaulted" else None
            yield (
                *(time, id_, unit, names[arm], probability, reward),
                context and self._experiment.contexts.values(context),
                eligible and [names[each] for each in unpack_ids(eligible).tolist()],
                *(position + 1, reason, *(price_and_cost or (None, None))),
                *(min(least, probability), status),
                *(rules.codec.values(item) if rules and item else ()),
            )


def json_lines(rows: Sequence[Row]) -> bytes:
    columns = COLUMNS + ITEM_COLUMNS
    return b"".join([to_json(dict(zip(columns, row, strict=False))) + b"\n" for row in rows])


def csv_lines(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([map(_csv_cell, row) for row in rows])
    return text.getvalue().encode()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such text as a formula.
        return "'" + value if _FORMULA.match(value) else value
    return to_json(value).decode() if isinstance(value, dict | list) else value


def _unanswered_status(chunk: Chunk, void: bool, confirmed: bool, closed: bool) -> str:
    if void:
        return "void"
    if chunk.confirm and not confirmed:
        return "unconfirmed"
    if not closed:
        return "pending"
    return "silent" if math.isnan(chunk.default) else "defaulted"
