"""Serving a stored decision again: to a sticky unit, or to a request that was retried."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from service.serving.calls import Void
from service.serving.draft import Draft
from service.serving.requests import Order, decision_reply, slot_reply
from service.store.format.records import CELL, FORCED, HELD_OUT, REPEATED, VOID, Chunk

_VOIDING_MS = 10_000
"""While Redis takes writes, a decision is voided well within this time, or never."""


def still_holds(draft: Draft, order: Order, number: int) -> bool:
    """Whether a unit's latest decision is still its own, and answers this order."""
    chunk = draft.facts.chunk_of(number)
    if chunk is None or draft.now >= chunk.expires:
        return False
    eligible = order.eligible(draft.experiment)
    rows = _rows(draft, order, chunk, number)
    enough = len(rows) >= min(order.request.get("count") or 1, int(np.count_nonzero(eligible)))
    return enough and all(row is not None and eligible[row] for row in rows)


def repeat(draft: Draft, order: Order, top: int, sticky: bool) -> dict[str, Any] | None:
    """None if the decision has left the log, or was voided and cannot be made to count again."""
    chunk = draft.facts.chunk_of(top)
    rows = _rows(draft, order, chunk, top) if chunk else [None]
    if chunk is None or None in rows:
        return None
    if draft.read_only and draft.cell(top)[0] == VOID:
        return None
    slots = []
    ids = draft.signer.issue(draft.epoch, chunk.token, top, top + len(rows))
    for number, (row, id_) in enumerate(zip(rows, ids, strict=True), top):
        assert row is not None
        reason = "sticky" if sticky else reason_of(chunk.flags(number))
        probability = chunk.arm_and_probability(number)[1]
        slots.append(slot_reply(draft.experiment, row, id_, probability, reason))
        if not draft.read_only:
            _mark_served(draft, chunk, number)
        elif not draft.cell(number)[0] and chunk.time > draft.last_written - _VOIDING_MS:
            draft.unmarked.append((chunk.token, number))
    lasts = chunk.expires > chunk.time and not chunk.flags(top) & FORCED
    return decision_reply(order, slots, chunk.expires if lasts else 0)


def add_served(draft: Draft, decisions: Sequence[Void]) -> None:
    """Those that were repeated while nothing could be written."""
    for decision in decisions:
        chunk = draft.facts.chunk_of(decision.number)
        if chunk and chunk.token == decision.token:
            _mark_served(draft, chunk, decision.number)
        draft.answers.append((decision, {}))


def _mark_served(draft: Draft, chunk: Chunk, number: int) -> None:
    """Its first caller may have got a fallback. Now that it is served, it must not be voided."""
    flags, value = CELL.unpack(draft.cell(number))
    if flags in (0, VOID):
        draft.change(chunk, number, CELL.pack(REPEATED, value), draft.now)


def reason_of(flags: int) -> str:
    return "forced" if flags & FORCED else "holdout" if flags & HELD_OUT else "policy"


def _rows(draft: Draft, order: Order, chunk: Chunk, top: int) -> list[int | None]:
    numbers = chunk.slate(top)[: order.request.get("count") or 1]
    return [draft.experiment.row_of_id.get(chunk.arm_and_probability(n)[0]) for n in numbers]
