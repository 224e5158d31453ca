"""Commits one experiment's batch: drafts on a guess, and reads only when a guess fails."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from service.domain.errors import Unavailable, UnknownExperiment
from service.serving import choosing, repeats, rewarding
from service.serving.calls import Batch, Item, Result, deliver
from service.serving.draft import Draft
from service.serving.drawing import Dealer
from service.serving.epochs import revive
from service.serving.pace import Pace
from service.serving.recent import RecentDecisions
from service.state import worker_metrics
from service.state.local_copy import Mirror
from service.state.state import View
from service.store.format.digests import chunk_digest
from service.store.format.journal import Entry, Kind, Traffic, pack_body
from service.store.messages import Commit, Facts, Lookups
from service.store.store import Refused, Replicated, Store, unreplicated

_CHOICE_MS, _FEEDBACK_MS = 250, 1500
"""A commit that reaches Redis later than this is refused: its callers have stopped waiting."""
_CAUTIOUS_COMMITS = 8
_MOST_ATTEMPTS = 100


@dataclass
class Shared:
    """What the committers of one worker have in common."""

    store: Store
    spawn: Callable[[Coroutine[Any, Any, None]], None]
    unknown: Callable[[str], UnknownExperiment]
    pace: Pace
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    recent: RecentDecisions = field(default_factory=RecentDecisions)


@dataclass
class Doubt:
    """Decisions that may be stored, though their callers got a fallback."""

    epoch: bytes
    chunks: set[bytes]
    """Their digests. A token alone is short enough for another worker's chunk to have it too."""
    least_number: int
    latest: int


class Committer(Mirror):
    def __init__(self, shared: Shared, key: bytes) -> None:
        super().__init__(shared.store, key)
        self.doubts: list[Doubt] = []
        self.unmarked: set[tuple[bytes, int]] = set()
        """Decisions, by token and number, that were served again when that could not be stored."""
        self._shared = shared
        self._dealer = Dealer(shared.pace)
        self._caution = 0
        """For this many commits, read first: guessing has been wrong lately."""

    async def serve(self, batch: Batch) -> None:
        """Guess and commit; whenever a guess was wrong, read and try again.

        The choices that are left in the batch must wait for the next commit.
        """
        read = bool(self._caution or batch.syncs or batch.voids) or not self._made_lately(batch)
        for _ in range(_MOST_ATTEMPTS):
            facts = await self._read_for(batch) if read or self.view is None else None
            while batch.choices and self._shared.pace.needs_a_break:  # noqa: ASYNC110
                await asyncio.sleep(0)
            if self.view is None and self.lost and batch.choices:
                await revive(self)
            elif self.view is None:
                return self._refuse(batch)
            elif await self._commit(self.view, batch, facts):
                return
            read, self._caution = True, _CAUTIOUS_COMMITS
        raise Unavailable("Other workers keep changing the same decisions; try again.")

    async def serve_stored(self, batch: Batch) -> None:
        """Answer the choices that repeat a stored decision, with no write."""
        experiment, facts = None, Facts()
        # What must be looked up depends on the definition, which the read itself may change.
        while experiment is None or (self.view and self.view.experiment is not experiment):
            experiment = self.view.experiment if self.view else None
            facts = await self._read_for(Batch(batch.choices, [], [], []))
            if self.view is None:
                return None if self.lost else self._refuse(Batch(batch.choices, [], [], []))
        assert self.view is not None
        assert self.signer is not None
        draft = Draft(self.view, self.signer, facts, self.now, read_only=True)
        choosing.Choosing(draft, self.keys, batch.choices)
        self.unmarked.update(draft.unmarked)
        deliver(draft.answers)

    def _made_lately(self, batch: Batch) -> bool:
        for feedback in batch.feedbacks:
            if feedback.recent is None or feedback.recent[1] is not self.history:
                return False
        return True

    async def _read_for(self, batch: Batch) -> Facts:
        wanted = Lookups()
        rewarding.add_lookups(wanted, batch.feedbacks, batch.voids)
        if self.view:
            choosing.add_lookups(wanted, self.keys, self.view, batch.choices)
        before = self.view and self.view.position
        facts = await self.read(wanted)
        if self.view and before and before != self.view.position and not self._shared.pace.busy:
            self._caution = _CAUTIOUS_COMMITS
        deliver([(sync, {}) for sync in batch.syncs])
        return facts

    async def _commit(self, view: View, batch: Batch, facts: Facts | None) -> bool:
        assert self.signer is not None
        draft = Draft(view, self.signer, facts, self.now)
        if batch.feedbacks:
            rewarding.add_feedback(draft, batch.feedbacks, self.clock_offset)
        if batch.voids:
            rewarding.add_voids(draft, [void for void in batch.voids if not void.served])
            repeats.add_served(draft, [void for void in batch.voids if void.served])
        if draft.incomplete:
            return False
        chosen = None
        if batch.choices:
            chosen = choosing.Choosing(draft, self.keys, batch.choices)
            chosen.draw(view, self._dealer)
        replicated = None
        if (traffic := draft.traffic()) or not draft.informed:
            commit = self._commit_for(view, draft, traffic)
            try:
                committed, replicated = await self.store.commit(
                    self.keys, commit, list(draft.requests), durable=bool(draft.receipts)
                )
            except Unavailable as error:
                if not isinstance(error, Refused):
                    self._doubt(draft, view.made, commit.latest)
                raise
            if committed is None:
                return False
            self.caught_up(committed)
            if traffic:
                entry = Entry(
                    commit.new_token, committed.time, committed.first, Kind.TRAFFIC, traffic
                )
                self._stored(view, draft, entry, chosen)
            if committed.snapshot_due:
                self._shared.spawn(self.save_snapshot())
        self._caution = _CAUTIOUS_COMMITS if draft.surprised else max(self._caution - 1, 0)
        batch.choices = chosen.deferred if chosen else []
        # Callers are answered just after the next commit has left, so that the two overlap.
        self._shared.loop.call_soon(_release, draft, replicated)
        return True

    def _commit_for(self, view: View, draft: Draft, traffic: Traffic | None) -> Commit:
        # A lone caller sees all that other workers did. A busy worker catches up as it commits,
        # unless it may be far behind.
        strict = not draft.informed and (
            self.stale or (bool(draft.chunks) and not self._shared.pace.busy)
        )
        body = pack_body(Kind.TRAFFIC, traffic) if traffic else b""
        head = self.head_of(view, _CHOICE_MS if draft.chunks else _FEEDBACK_MS, strict)
        events, requests = traffic.events if traffic else (), list(draft.requests.values())
        return Commit(*head, body, draft.chunks, draft.cell_checks(), draft.units, events, requests)

    def _stored(
        self, view: View, draft: Draft, entry: Entry, chosen: choosing.Choosing | None
    ) -> None:
        chunks, ids = view.append(entry), []
        if chosen is None or not chunks:
            return
        for chunk, packed in zip(chunks, entry.content.chunks, strict=True):
            ids += (issued := draft.signer.issue(chunk.epoch, chunk.token, chunk.first, chunk.end))
            self._shared.recent.add(self.keys.key, self.history, chunk, issued, len(packed))
        if chosen.fell_back:
            self._doubt(draft, entry.first, entry.time)
        chosen.answer(iter(ids), chunks[0].expires)

    async def save_snapshot(self) -> None:
        if self.view is not None:
            await self.store.save_snapshot(self.keys, self.view.position, self.view.snapshot())

    def _doubt(self, draft: Draft, least_number: int, latest: int) -> None:
        if draft.chunks:
            digests = {chunk_digest(packed) for _, packed in draft.chunks}
            self.doubts.append(Doubt(draft.epoch, digests, least_number, latest))

    def _refuse(self, batch: Batch) -> None:
        """There is no such experiment, though there may have been."""
        answers: list[tuple[Item, Result]] = [(void, {}) for void in batch.voids]
        answers += [(c, self._shared.unknown(c.request["experiment"])) for c in batch.choices]
        for feedback in batch.feedbacks:
            if (id_ := feedback.id) is None:
                answers.append(
                    (feedback, self._shared.unknown(feedback.request.get("experiment") or ""))
                )
            elif self.signer and self.signer.issued(id_.raw):
                answers.append((feedback, rewarding.RECEIPTS["stale"]))
            else:
                answers.append((feedback, rewarding.not_issued()))
        deliver(answers)
        batch.choices = []


def _release(draft: Draft, replicated: Replicated | None) -> None:
    def acknowledge(outcome: Replicated) -> None:
        if not outcome.result():
            return deliver([(item, unreplicated()) for item, _ in draft.receipts])
        worker_metrics.count_feedback(draft.experiment.name, draft.tallies)
        deliver(draft.receipts)

    deliver(draft.answers)
    if replicated is None:
        worker_metrics.count_feedback(draft.experiment.name, draft.tallies)
    elif replicated.done():
        acknowledge(replicated)
    else:
        replicated.add_done_callback(acknowledge)
