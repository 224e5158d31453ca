"""Adds waiting /choose requests to a draft. Each repeats a stored decision, or gets a new one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from service.domain.errors import RequestIdReused, ServiceError
from service.domain.outcomes import UNANSWERED, VOID
from service.serving.calls import QueuedChoice
from service.serving.draft import Draft
from service.serving.drawing import Drawer, forced_slot
from service.serving.pricing import price_of_arm, still_fits
from service.serving.requests import CheckedRequest, Slot, decision_reply, slot_reply
from service.serving.voiding import VOIDING_MS, mark_repeated
from service.state.state import IGNORED_CONTEXT, State
from service.store.format import indexes, records
from service.store.format.contexts import approximate_bytes
from service.store.format.ids import new_token
from service.store.format.indexes import AnsweredRequest, body_digest, digest_of, latest_of
from service.store.format.items import StoredItem, approximate_item_bytes, id_in
from service.store.format.keys import Keys
from service.store.format.records import Chunk, Details
from service.store.messages import Lookups


def add_choose_lookups(
    wanted: Lookups, keys: Keys, state: State, waiting: Sequence[QueuedChoice]
) -> None:
    for queued in waiting:
        if request_id := queued.request.get("request_id"):
            wanted.requests.add(keys.request(state.position.epoch, digest_of(request_id)))
        if (unit := queued.request.get("unit")) and state.experiment.sticky_ms:
            product = queued.request.get("item")
            digest = indexes.unit_digest(unit, item=product["id"] if product else None)
            wanted.units.add(latest_of(digest))


class _NewDecision:
    """A decision, or a slate, in the making, and the index entries that will point to it."""

    __slots__ = ("checked", "latest", "priced", "queued", "request_key", "slots", "unit")

    def __init__(self, queued: QueuedChoice, checked: CheckedRequest) -> None:
        self.queued, self.checked = queued, checked
        self.request_key = self.unit = b""
        self.latest: bytes | bool = False
        """The unit's entry in the index, which Redis checks is still its latest. False unless the
        decision is sticky."""
        self.slots: Sequence[Slot] = ()
        self.priced: tuple[tuple[float, float], StoredItem] | None = None
        """In a catalogue: the price and the unit cost, and the item."""


class Chooser:
    """The requests of one draft. Making one answers the repeats; `draw` and `answer` do the rest.

    Plain requests, which name only their experiment, are kept apart because they need no checks
    and no details, and so can be served much faster.
    """

    def __init__(self, draft: Draft, waiting: Sequence[QueuedChoice]) -> None:
        self.deferred: list[QueuedChoice] = []
        """Requests with the unit or request id of an earlier one. They wait for its decision."""
        self._draft = draft
        self._new: list[_NewDecision] = []
        self._plain: list[QueuedChoice] = []
        self._plain_slots: list[Slot] = []
        self._claimed: set[bytes] = set()
        experiment = draft.experiment
        allows_plain = experiment.any_available and not (experiment.sticky_ms or experiment.priced)
        ignored: list[str] = []
        for queued in waiting:
            if queued.call.results[queued.index] is not None:
                continue
            if allows_plain and len(queued.request) == 1:
                self._plain.append(queued)
                continue
            try:
                self._add(_NewDecision(queued, CheckedRequest(experiment, queued.request, ignored)))
            except ServiceError as error:
                draft.answers.append((queued, error))
        for name in ignored:
            draft.tallies[IGNORED_CONTEXT + name] += 1

    @property
    def fell_back(self) -> bool:
        """Whether the new decisions' callers were answered while the commit was in flight."""
        return (self._plain[0] if self._plain else self._new[0].queued).answered

    def draw(self, drawer: Drawer) -> None:
        draft, experiment = self._draft, self._draft.experiment
        alike, by_count, with_item, decisions = [], defaultdict(list), [], len(self._plain)
        for new in self._new:
            checked = new.checked
            if checked.forced is not None:
                new.slots = [forced_slot(experiment, checked.forced)]
                if checked.item:
                    price = price_of_arm(draft.state, checked.item, checked.forced)
                    new.priced = price, checked.item
                continue
            decisions += checked.count
            own_context = checked.context and experiment.problem.has_context
            if checked.item:
                with_item.append(new)
            elif checked.count == 1 and checked.mask is None and not own_context:
                alike.append(new)
            else:
                by_count[checked.count].append(new)
        if decisions:
            drawer.prepare(draft.state, decisions, draft.now)
        if with_item:
            priced = drawer.draw_prices([new.checked for new in with_item])
            for new, (slot, price, product) in zip(with_item, priced, strict=True):
                new.slots, new.priced = (slot,), (price, product)
        if self._new:
            for new, slot in zip(alike, drawer.draw_alike(len(alike)), strict=True):
                new.slots = (slot,)
            for count, group in by_count.items():
                slates = drawer.draw_each([new.checked for new in group], count)
                for new, slate in zip(group, slates, strict=True):
                    new.slots = slate
            self._pack_new()
        self._plain_slots = drawer.draw_alike(len(self._plain))
        plain = [record for record, _, _, _ in self._plain_slots]
        for start in range(0, len(plain), records.CHUNK_DECISIONS):
            self._add_chunk(plain[start : start + records.CHUNK_DECISIONS], ())

    def answer(self, ids: Iterator[str], expires: int) -> None:
        """Add the replies to the draft, once the new decisions are stored and so have ids."""
        draft, experiment = self._draft, self._draft.experiment
        for new in self._new:
            slots = [slot_reply(experiment, row, next(ids), p, why) for _, row, p, why in new.slots]
            if new.priced:
                (slots[0]["price"], _), _ = new.priced
            sticks = experiment.sticky_ms and new.checked.forced is None
            reply = decision_reply(new.checked, slots, expires if sticks else 0)
            draft.answers.append((new.queued, reply))
        draft.answers += [
            (queued, slot_reply(experiment, row, id_, probability, reason))
            for queued, id_, (_, row, probability, reason) in zip(
                self._plain, ids, self._plain_slots, strict=True
            )
        ]

    def _add(self, new: _NewDecision) -> None:
        draft, request = self._draft, new.queued.request
        if request_id := request.get("request_id"):
            new.request_key = draft.keys.request(draft.epoch, digest_of(request_id))
            if new.request_key in self._claimed:
                return self.deferred.append(new.queued)
            if self._repeat_for_retry(new):
                return
            if not draft.read_only:
                self._claimed.add(new.request_key)
        if unit := request.get("unit"):
            forced = new.checked.forced is not None
            new.unit = indexes.unit_digest(unit, forced, id_in(new.checked.item))
            if draft.experiment.sticky_ms and not forced:
                if new.unit in self._claimed:
                    return self.deferred.append(new.queued)
                new.latest = draft.found.units.get(latest_of(new.unit), b"")
                if new.latest and self._repeat_for_unit(new, indexes.number_in(new.latest)):
                    return
                if not draft.read_only:
                    self._claimed.add(new.unit)
        self._new.append(new)

    def _repeat_for_retry(self, new: _NewDecision) -> bool:
        draft = self._draft
        if (earlier := draft.found.requests.get(new.request_key)) is None:
            return False
        draft.guess_would_fail = True
        if earlier.body_digest != body_digest(new.queued.request):
            raise RequestIdReused(
                "request_id: it was sent before with another body; use a new one."
            )
        if chunk := draft.found.chunk_of(earlier.number):
            rows = self._rows_served(new, chunk, earlier.number)
            if self._repeat(new, chunk, earlier.number, rows, earlier.sticky):
                return True
        # Its decision has left the log, so the request is served as if it had no id.
        new.request_key = b""
        return False

    def _repeat_for_unit(self, new: _NewDecision, top: int) -> bool:
        """Answer with the unit's latest decision, if it has not expired and fits this request.

        `top` is that decision's number: for a slate, the number of its first slot.
        """
        draft = self._draft
        draft.guess_would_fail = True
        chunk = draft.found.chunk_of(top)
        if chunk is None or draft.now >= chunk.expires:
            return False
        if new.checked.item and not still_fits(draft.state, chunk.details(top), new.checked.item):
            return False
        eligible, rows = new.checked.eligible(draft.experiment), self._rows_served(new, chunk, top)
        enough = len(rows) >= min(new.checked.count, int(np.count_nonzero(eligible)))
        fits = enough and all(eligible[row] for row in rows)
        if repeated := fits and self._repeat(new, chunk, top, rows, sticky=True):
            self._index_request(new, top, sticky=True)
        return repeated

    def _rows_served(self, new: _NewDecision, chunk: Chunk, top: int) -> list[int]:
        """The arms in the slots that the request asks for. Empty if any of them is forgotten."""
        row_of_id = self._draft.experiment.row_of_id
        rows = [row_of_id.get(chunk.arm(n), -1) for n in chunk.slate(top)[: new.checked.count]]
        return [] if -1 in rows else rows

    def _repeat(
        self, new: _NewDecision, chunk: Chunk, top: int, rows: list[int], sticky: bool
    ) -> bool:
        """Answer with a stored decision, unless it is void and that cannot be undone."""
        draft, slots = self._draft, []
        if not rows or (draft.read_only and draft.outcome(top) == VOID):
            return False
        ids = draft.signer.issue(draft.epoch, chunk.token, top, top + len(rows))
        for number, (row, id_) in enumerate(zip(rows, ids, strict=True), top):
            reason = "sticky" if sticky else chunk.reason(number)
            slots.append(slot_reply(draft.experiment, row, id_, chunk.probability(number), reason))
            if new.checked.item:
                slots[0]["price"], _ = chunk.details(number).price_and_cost or (0.0, 0.0)
            if not draft.read_only:
                mark_repeated(draft, chunk, number)
            elif draft.outcome(number) == UNANSWERED and chunk.time > draft.state.time - VOIDING_MS:
                draft.unmarked.append((chunk.token, number))
        expires = chunk.expires if chunk.expires > chunk.time and not chunk.forced(top) else 0
        draft.answers.append((new.queued, decision_reply(new.checked, slots, expires)))
        return True

    def _index_request(self, new: _NewDecision, number: int, sticky: bool) -> None:
        if new.request_key:
            answered = AnsweredRequest(number, body_digest(new.queued.request), sticky)
            self._draft.requests[new.request_key] = answered

    def _pack_new(self) -> None:
        draft, experiment = self._draft, self._draft.experiment
        chunk: list[bytes] = []
        details: list[Details | None] = []
        place = size = 0
        for new in self._new:
            full = len(chunk) + len(new.slots) > records.CHUNK_DECISIONS
            if chunk and (full or size > records.CHUNK_DETAIL_BYTES):
                self._add_chunk(chunk, details)
                chunk, details, size = [], [], 0
            if new.unit:
                draft.units.append((new.unit, place, new.latest))
            self._index_request(new, place, sticky=False)
            unit, context, eligible = new.queued.request.get("unit"), new.checked.context, None
            if new.checked.mask is not None:
                eligible = records.pack_ids(experiment.ids[np.flatnonzero(new.checked.mask)])
                size += len(eligible)
            if context:
                size += approximate_bytes(context)
            price, product = new.priced or (None, None)
            if product:
                size += approximate_item_bytes(product)
            for record, row, _, _ in new.slots:
                if experiment.prices:
                    price = experiment.prices[row]
                has_any = unit or context or eligible or price
                details.append(
                    Details(unit, context, eligible, price, product) if has_any else None
                )
                chunk.append(record)
                unit = context = eligible = None  # only the top slot stores these
            place += len(new.slots)
        if chunk:
            self._add_chunk(chunk, details)

    def _add_chunk(self, chunk: Sequence[bytes], details: Sequence[Details | None]) -> None:
        draft = self._draft
        draft.chunks.append(
            records.pack_chunk(draft.epoch, new_token(4), draft.experiment.terms, chunk, details)
        )
