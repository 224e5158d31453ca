"""Commits to one experiment: drafts on a guess, and reads only when a guess fails."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from service.domain.errors import Unavailable, UnknownExperiment
from service.serving.calls import Batch, QueuedChoice, deliver, refuse
from service.serving.choosing import Chooser, add_choose_lookups
from service.serving.draft import Draft
from service.serving.drawing import Drawer
from service.serving.feedback import RECEIPTS, add_feedback, add_feedback_lookups, not_issued
from service.serving.pace import Pace
from service.serving.recent import RecentChunk, RecentDecisions
from service.serving.voiding import Decisions, Mark, Voiding
from service.state import worker_metrics
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format.journal import Content
from service.store.format.records import Chunk
from service.store.messages import Found, Lookups, Writes
from service.store.sending import Refused, Replicated, unreplicated

_CHOICE_MS, _FEEDBACK_MS = 250, 1500
"""A commit that reaches Redis later than this is refused: its callers have stopped waiting."""
_CLOCK_SLACK_MS = 1000
_CAUTIOUS_COMMITS = 8
_MOST_ATTEMPTS = 100


@dataclass
class Shared:
    """What all the experiments of one worker share."""

    unknown: Callable[[str], UnknownExperiment]
    pace: Pace
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    recent: RecentDecisions = field(default_factory=RecentDecisions)
    saving_snapshots: set[asyncio.Task[None]] = field(default_factory=set)


class Stored(NamedTuple):
    """A commit that Redis took: its new decisions, and whether the replicas have it, if asked."""

    chunks: Sequence[Chunk] = ()
    replicated: Replicated | None = None


class Committer:
    """Makes every commit of one worker to one experiment. Its queue calls one method at a time."""

    def __init__(self, shared: Shared, copy: LocalCopy, voiding: Voiding) -> None:
        self._voiding = voiding
        self._shared, self._copy, self._drawer = shared, copy, Drawer(shared.pace)
        self._caution = 0
        """For this many commits, read first: guessing has been wrong lately."""

    async def serve(self, batch: Batch) -> None:
        """Answer the batch. Any choices that are left in it must wait for the next commit."""
        copy, read = self._copy, bool(self._caution) or not self._feedback_is_recent(batch)
        for _ in range(_MOST_ATTEMPTS):
            found = await self._read_for(batch) if read or copy.state is None else None
            while batch.choices and self._shared.pace.turn_is_long:  # noqa: ASYNC110
                await asyncio.sleep(0)
            if copy.state is not None:
                if await self._try_batch(Draft(copy, copy.state, found), batch):
                    return
            elif copy.lost and batch.choices:
                await copy.recreate(copy.lost.experiment)
            else:
                return self._answer_unknown(batch)
            read, self._caution = True, _CAUTIOUS_COMMITS
        raise _contended()

    async def serve_repeats(self, choices: list[QueuedChoice]) -> None:
        """Answer the choices that repeat a stored decision, with no write."""
        copy, batch = self._copy, Batch(choices, [])
        # What must be looked up depends on the definition, which the read itself may change.
        while True:
            experiment = copy.state and copy.state.experiment
            found = await self._read_for(batch)
            if copy.state is None:
                return None if copy.lost else self._answer_unknown(batch)
            if copy.state.experiment is experiment:
                break
        Chooser(draft := Draft(copy, copy.state, found, read_only=True), choices)
        self._voiding.repeated.update(draft.unmarked)
        deliver(draft.answers)

    async def mark(self, decisions: Decisions, mark: Mark) -> Stored:
        """Change the outcomes of those of the decisions that are in the log."""
        for _ in range(_MOST_ATTEMPTS):
            found = await self._copy.read(Lookups({number for _, number in decisions}))
            if self._copy.state is None:
                return Stored()
            draft = Draft(self._copy, self._copy.state, found)
            for token, number in decisions:
                if (chunk := found.chunk_of(number)) and chunk.token == token:
                    mark(draft, chunk, number)
            # The tally makes even a second attempt a write, which waits for the replicas.
            draft.tallies["void"] += len(decisions)
            if stored := await self._commit_draft(draft, durable=True):
                return stored
        raise _contended()

    async def commit(
        self,
        state: State,
        content: Content | None,
        writes: Writes,
        deadline: int,
        durable: bool,
        strict: bool = False,
    ) -> Stored | None:
        """Append to the journal, and to `state`. None if a check failed and nothing was written.

        With no `content`, only the checks are made. A `durable` commit also asks whether Redis's
        replicas have it. A `strict` one fails if another worker has added an entry to the journal.
        """
        copy, version = self._copy, state.experiment.version
        times = copy.now - _CLOCK_SLACK_MS, deadline
        done = await copy.store.commit(
            copy.keys, state.position, version, times, content, writes, durable, strict
        )
        if done is None:
            return None
        copy.catch_up(done.now, done.missed)
        chunks = state.append(done.entry) if done.entry else ()
        if done.snapshot_due:
            self._shared.saving_snapshots.add(task := asyncio.create_task(self._save_snapshot()))
            task.add_done_callback(self._shared.saving_snapshots.discard)
        return Stored(chunks, done.replicated)

    def _feedback_is_recent(self, batch: Batch) -> bool:
        """Whether all the feedback is for decisions that this worker still has at hand."""
        for queued in batch.feedbacks:
            if queued.recent is None:
                return False
            recent, _ = queued.recent
            if recent.load_id is not self._copy.load_id:
                return False
        return True

    async def _read_for(self, batch: Batch) -> Found:
        copy, wanted = self._copy, Lookups()
        add_feedback_lookups(wanted, batch.feedbacks)
        if copy.state:
            add_choose_lookups(wanted, copy.keys, copy.state, batch.choices)
        before = copy.state and copy.state.position
        found = await copy.read(wanted)
        # Other workers are writing, so a strict commit would fail.
        if copy.state and before and before != copy.state.position and not self._shared.pace.busy:
            self._caution = _CAUTIOUS_COMMITS
        return found

    async def _try_batch(self, draft: Draft, batch: Batch) -> bool:
        if batch.feedbacks:
            add_feedback(draft, batch.feedbacks, self._copy.clock_offset)
            if draft.needs_another_read:
                return False
        if chooser := Chooser(draft, batch.choices) if batch.choices else None:
            chooser.draw(self._drawer)
        if (stored := await self._commit_draft(draft, durable=bool(draft.receipts))) is None:
            return False
        if chooser and stored.chunks:
            self._answer_choices(draft, chooser, stored.chunks)
        self._caution = _CAUTIOUS_COMMITS if draft.guess_would_fail else max(self._caution - 1, 0)
        batch.choices = chooser.deferred if chooser else []
        # Callers are answered just after the next commit has left, so that the two overlap.
        self._shared.loop.call_soon(_deliver, draft, stored.replicated)
        return True

    async def _commit_draft(self, draft: Draft, durable: bool) -> Stored | None:
        if not ((traffic := draft.traffic()) or draft.guessed):
            return Stored()
        # A lone caller's choice reflects all that other workers did. A busy worker catches up as
        # it commits, unless it may be far behind.
        strict = draft.guessed and (
            self._copy.stale or (bool(draft.chunks) and not self._shared.pace.busy)
        )
        deadline = self._copy.now + (_CHOICE_MS if draft.chunks else _FEEDBACK_MS)
        try:
            return await self.commit(
                draft.state, traffic, draft.writes(), deadline, durable, strict
            )
        except Unavailable as error:
            if not isinstance(error, Refused):
                self._voiding.add(draft, draft.state.made, deadline)
            raise

    def _answer_choices(self, draft: Draft, chooser: Chooser, chunks: Sequence[Chunk]) -> None:
        copy, ids, first = self._copy, [], chunks[0]
        for chunk, packed in zip(chunks, draft.chunks, strict=True):
            ids += (issued := draft.signer.issue(chunk.epoch, chunk.token, chunk.first, chunk.end))
            recent = RecentChunk(copy.keys.key, copy.load_id, chunk)
            self._shared.recent.add(recent, issued, len(packed))
        if chooser.fell_back:
            self._voiding.add(draft, first.first, first.time)
        chooser.answer(iter(ids), first.expires)

    def _answer_unknown(self, batch: Batch) -> None:
        """There is no such experiment, though there may have been."""
        for choice in batch.choices:
            refuse([choice], self._shared.unknown(choice.request["experiment"]))
        for queued in batch.feedbacks:
            if (id_ := queued.id) is None:
                refuse([queued], self._shared.unknown(queued.request.get("experiment") or ""))
            else:
                issued = self._copy.signer.issued(id_.raw)
                queued.call.answer(queued.index, RECEIPTS["stale"] if issued else not_issued())
        batch.choices = []

    async def _save_snapshot(self) -> None:
        with suppress(Unavailable):
            await self._copy.save_snapshot()


def _deliver(draft: Draft, replicated: Replicated | None) -> None:
    def acknowledge(outcome: Replicated | None) -> None:
        if outcome is not None and not outcome.result():
            return refuse([queued for queued, _ in draft.receipts], unreplicated())
        worker_metrics.count_feedback(draft.experiment.name, draft.tallies)
        deliver(draft.receipts)

    deliver(draft.answers)
    if replicated is None or replicated.done():
        acknowledge(replicated)
    else:
        replicated.add_done_callback(acknowledge)


def _contended() -> Unavailable:
    return Unavailable("Other workers keep changing the same decisions; try again.")
