"""Puts waiting /choose requests into a draft: each repeats a stored decision, or gets a new one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from service.domain.errors import RequestIdReused, ServiceError
from service.serving.calls import Choice
from service.serving.draft import Draft
from service.serving.drawing import Dealer, Slot, forced_slot
from service.serving.repeats import repeat, still_holds
from service.serving.requests import Order, decision_reply, slot_reply
from service.state.state import IGNORED_CONTEXT, View
from service.store.format import records
from service.store.format.digests import LATEST, body_digest, digest_of, unit_digest
from service.store.format.ids import new_token
from service.store.format.keys import Keys
from service.store.format.records import Details
from service.store.messages import Lookups

_STICKY_REPEAT, _NEW = b"s", b"n"
"""The last byte of what is stored under a request id."""


def add_lookups(wanted: Lookups, keys: Keys, view: View, choices: Sequence[Choice]) -> None:
    for choice in choices:
        request = choice.request
        if request_id := request.get("request_id"):
            wanted.requests.add(keys.request(view.position.epoch, digest_of(request_id)))
        if (unit := request.get("unit")) and view.experiment.sticky_ms:
            wanted.units.add((digest_of(unit), LATEST))


class _Wanted:
    """An order that needs a new decision, and the index entries that will point to it."""

    __slots__ = ("choice", "latest", "order", "request_key", "slots", "unit")

    def __init__(self, choice: Choice, order: Order) -> None:
        self.choice, self.order = choice, order
        self.request_key = self.unit = b""
        self.latest: bytes | bool = False
        self.slots: Sequence[Slot] = ()


class Choosing:
    def __init__(self, draft: Draft, keys: Keys, choices: Sequence[Choice]) -> None:
        self.deferred: list[Choice] = []
        """They name the unit or request id of an earlier one, so they wait to see its decision."""
        self._draft, self._keys = draft, keys
        self._wanted: list[_Wanted] = []
        self._bare: list[Choice] = []
        self._bare_slots: list[Slot] = []
        self._taken: set[bytes] = set()
        experiment = draft.experiment
        simple = experiment.any_available and not (
            experiment.sticky_ms or experiment.margins is not None
        )
        ignored: list[str] = []
        for choice in choices:
            if choice.call.results[choice.index] is not None:
                continue
            if simple and len(choice.request) == 1:
                self._bare.append(choice)
                continue
            try:
                self._admit(choice, Order(experiment, choice.request, ignored))
            except ServiceError as error:
                draft.answers.append((choice, error))
        for name in ignored:
            draft.tallies[IGNORED_CONTEXT + name] += 1

    @property
    def fell_back(self) -> bool:
        """Whether the new decisions' callers were answered while the commit was in flight."""
        return (self._bare[0] if self._bare else self._wanted[0].choice).answered

    def draw(self, view: View, dealer: Dealer) -> None:
        if self._wanted:
            self._draw_wanted(view, dealer)
        elif self._bare:
            dealer.prepare(view, len(self._bare), self._draft.now)
        self._bare_slots = dealer.deal(len(self._bare))
        bare = [slot[0] for slot in self._bare_slots]
        for start in range(0, len(bare), records.CHUNK_DECISIONS):
            self._add_chunk(bare[start : start + records.CHUNK_DECISIONS], ())

    def _draw_wanted(self, view: View, dealer: Dealer) -> None:
        alike, by_count = [], defaultdict(list)
        for wanted in self._wanted:
            order = wanted.order
            count = order.request.get("count") or 1
            own_context = order.context and view.experiment.problem.has_context
            if order.forced is not None:
                wanted.slots = [forced_slot(view.experiment, order.forced)]
            elif count == 1 and order.mask is None and not own_context:
                alike.append(wanted)
            else:
                by_count[count].append(wanted)
        singles = len(self._bare) + len(alike)
        slots = sum(count * len(group) for count, group in by_count.items())
        if singles or slots:
            dealer.prepare(view, singles + slots, self._draft.now)
        for wanted, slot in zip(alike, dealer.deal(len(alike)), strict=True):
            wanted.slots = (slot,)
        for count, group in by_count.items():
            masks, contexts = [w.order.mask for w in group], [w.order.context for w in group]
            for wanted, slate in zip(group, dealer.deal_each(masks, contexts, count), strict=True):
                wanted.slots = slate
        self._pack()

    def answer(self, ids: Iterator[str], expires: int) -> None:
        """Once the new decisions are stored, and so have ids."""
        draft, experiment = self._draft, self._draft.experiment
        for wanted in self._wanted:
            slots = [
                slot_reply(experiment, row, next(ids), p, why) for _, row, p, why in wanted.slots
            ]
            lasts = expires if experiment.sticky_ms and wanted.order.forced is None else 0
            draft.answers.append((wanted.choice, decision_reply(wanted.order, slots, lasts)))
        draft.answers += [
            (choice, slot_reply(experiment, row, id_, probability, reason))
            for choice, id_, (_, row, probability, reason) in zip(
                self._bare, ids, self._bare_slots, strict=True
            )
        ]

    def _admit(self, choice: Choice, order: Order) -> None:
        draft, request = self._draft, choice.request
        wanted = _Wanted(choice, order)
        if request_id := request.get("request_id"):
            wanted.request_key = self._keys.request(draft.epoch, digest_of(request_id))
            if wanted.request_key in self._taken:
                return self.deferred.append(choice)
            if self._replay(wanted):
                return
            if not draft.read_only:
                self._taken.add(wanted.request_key)
        if unit := request.get("unit"):
            wanted.unit = unit_digest(unit, forced := order.forced is not None)
            if draft.experiment.sticky_ms and not forced:
                if wanted.unit in self._taken:
                    return self.deferred.append(choice)
                wanted.latest = draft.facts.units.get((wanted.unit, LATEST), b"")
                if wanted.latest and self._stick(wanted, records.number_in(wanted.latest)):
                    return
                if not draft.read_only:
                    self._taken.add(wanted.unit)
        self._wanted.append(wanted)

    def _replay(self, wanted: _Wanted) -> bool:
        stored = self._draft.facts.requests.get(wanted.request_key)
        if stored is None:
            return False
        self._draft.surprised = True
        if stored[6:-1] != body_digest(wanted.order.request):
            raise RequestIdReused(
                "request_id: it was sent before with another body; use a new one."
            )
        number = int.from_bytes(stored[:6])
        reply = repeat(self._draft, wanted.order, number, sticky=stored[-1:] == _STICKY_REPEAT)
        if reply is None:
            # Its decision has left the log, so the request is served as if it had no id.
            wanted.request_key = b""
            return False
        self._draft.answers.append((wanted.choice, reply))
        return True

    def _stick(self, wanted: _Wanted, number: int) -> bool:
        draft = self._draft
        draft.surprised = True
        if not still_holds(draft, wanted.order, number):
            return False
        if (reply := repeat(draft, wanted.order, number, sticky=True)) is None:
            return False
        if wanted.request_key:
            stored = body_digest(wanted.order.request) + _STICKY_REPEAT
            draft.requests[wanted.request_key] = (stored, number, False)
        draft.answers.append((wanted.choice, reply))
        return True

    def _pack(self) -> None:
        draft, experiment = self._draft, self._draft.experiment
        prices = experiment.prices if experiment.margins is not None else None
        chunk: list[bytes] = []
        details: list[Details | None] = []
        place = size = 0
        for wanted in self._wanted:
            order, slots = wanted.order, wanted.slots
            full = len(chunk) + len(slots) > records.CHUNK_DECISIONS
            if chunk and (full or size > records.CHUNK_DETAIL_BYTES):
                self._add_chunk(chunk, details)
                chunk, details, size = [], [], 0
            if wanted.unit:
                draft.units.append((wanted.unit, place, wanted.latest))
            if wanted.request_key:
                draft.requests[wanted.request_key] = (
                    body_digest(order.request) + _NEW,
                    place,
                    True,
                )
            eligible = None
            if order.mask is not None:
                eligible = records.pack_ids(experiment.ids[np.flatnonzero(order.mask)])
                size += len(eligible)
            if order.context:
                size += len(order.context[0]) + 16 * len(order.context)
            top = Details(
                order.request.get("unit"),
                order.context,
                eligible,
                prices[slots[0][1]] if prices else None,
            )
            details.append(top if any(top) else None)
            details += [
                Details(margin=prices[row]) if prices else None for _, row, _, _ in slots[1:]
            ]
            chunk += [slot[0] for slot in slots]
            place += len(slots)
        if chunk:
            self._add_chunk(chunk, details)

    def _add_chunk(self, chunk: Sequence[bytes], details: Sequence[Details | None]) -> None:
        terms = self._draft.experiment.terms(self._draft.epoch, new_token(4))
        self._draft.chunks.append((len(chunk), records.pack_chunk(terms, chunk, details)))
