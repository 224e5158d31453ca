"""Serving a stored decision again: to a sticky unit, or to a request that was retried."""

from typing import Any

import numpy as np

from service.domain.outcomes import UNANSWERED, VOID
from service.serving.draft import Draft
from service.serving.requests import CheckedRequest, decision_reply, slot_reply
from service.serving.voiding import VOIDING_MS, mark_repeated
from service.store.format.records import Chunk


def still_sticks(draft: Draft, checked: CheckedRequest, top: int) -> bool:
    """Whether a unit's latest decision has not expired, and can answer this request."""
    chunk = draft.found.chunk_of(top)
    if chunk is None or draft.now >= chunk.expires:
        return False
    eligible, rows = checked.eligible(draft.experiment), _rows(draft, checked, chunk, top)
    enough = len(rows) >= min(checked.count, int(np.count_nonzero(eligible)))
    return enough and all(row is not None and eligible[row] for row in rows)


def repeat(draft: Draft, checked: CheckedRequest, top: int, sticky: bool) -> dict[str, Any] | None:
    """The reply. None if the decision has left the log, or is void and that cannot be undone."""
    chunk = draft.found.chunk_of(top)
    rows = _rows(draft, checked, chunk, top) if chunk else [None]
    if chunk is None or None in rows or (draft.read_only and draft.outcome(top) == VOID):
        return None
    slots = []
    ids = draft.signer.issue(draft.epoch, chunk.token, top, top + len(rows))
    for number, (row, id_) in enumerate(zip(rows, ids, strict=True), top):
        assert row is not None
        reason = "sticky" if sticky else chunk.reason(number)
        slots.append(slot_reply(draft.experiment, row, id_, chunk.probability(number), reason))
        if not draft.read_only:
            mark_repeated(draft, chunk, number)
        elif draft.outcome(number) == UNANSWERED and chunk.time > draft.state.time - VOIDING_MS:
            draft.unmarked.append((chunk.token, number))
    expires = chunk.expires > chunk.time and not chunk.forced(top)
    return decision_reply(checked, slots, chunk.expires if expires else 0)


def _rows(draft: Draft, checked: CheckedRequest, chunk: Chunk, top: int) -> list[int | None]:
    return [draft.experiment.row_of_id.get(chunk.arm(n)) for n in chunk.slate(top)[: checked.count]]
