"""The next commit of one experiment, as it is put together, and the answers that wait on it."""

import struct
from collections import defaultdict
from typing import Any

from service.serving.calls import Item, Result
from service.state.folding import Lesson, lesson_of
from service.state.state import View
from service.store.format.ids import Signer
from service.store.format.journal import Traffic, change_row
from service.store.format.records import EMPTY_CELL, PAGE_CELLS, VOID, Chunk, cell_in
from service.store.messages import Facts

_CELL_CHECK = struct.Struct(">HI9s9s").pack


class Draft:
    def __init__(
        self, view: View, signer: Signer, facts: Facts | None, now: int, read_only: bool = False
    ) -> None:
        """One that is `read_only` is never committed: only its `answers` are used."""
        self.read_only, self.last_written = read_only, view.time
        self.unmarked: list[tuple[bytes, int]] = []
        """If it is, the decisions that it serves again, which must be marked so later."""
        self.experiment, self.epoch = view.experiment, view.position.epoch
        self.signer, self.now = signer, now
        self.informed = facts is not None
        """If not, nothing was read: every decision is taken to be new and unanswered."""
        self.facts = facts or _NO_FACTS
        self.surprised = False
        """Whether that guess would have been wrong."""
        self.incomplete = False
        """Whether something must be read before this can be committed."""
        self.answers: list[tuple[Item, Result]] = []
        self.receipts: list[tuple[Item, Result]] = []
        """Answers that must also wait for the replicas."""
        self.chunks: list[tuple[int, bytes]] = []
        self.units: list[tuple[bytes, int, bytes | bool]] = []
        self.requests: dict[bytes, tuple[bytes, int, bool]] = {}
        self.events: dict[bytes, int] = {}
        self.tallies: dict[str, int] = defaultdict(int)
        self._found: dict[int, bytes] = {}
        self._cells: dict[int, bytes] = {}
        self._changes: list[bytes] = []
        self._lessons: dict[int, Lesson] = {}

    def cell(self, number: int) -> bytes:
        """A decision's outcome, with this draft's own changes."""
        if number in self._cells:
            return self._cells[number]
        cell = EMPTY_CELL
        if self.informed:
            cell = cell_in(self.facts.pages[number // PAGE_CELLS], number)
            self.surprised |= cell != EMPTY_CELL
        self._found[number] = self._cells[number] = cell
        return cell

    def change(
        self, chunk: Chunk, number: int, cell: bytes, heard: int, rewards: Any = None
    ) -> None:
        """Replace the outcome that `cell()` gave."""
        old = self._cells[number]
        counting = chunk.confirm or bool((old[0] | cell[0]) & VOID)
        if rewards or counting or self.experiment.needs_lessons:
            lesson = lesson_of(self.experiment, chunk, number, counting)
            self._lessons[len(self._changes)] = (
                lesson._replace(rewards=rewards) if rewards else lesson
            )
        self._changes.append(change_row(chunk, number, heard, old + cell))
        self._cells[number] = cell

    def has_event(self, digest: bytes) -> bool:
        return digest in self.events or digest in self.facts.events

    def cell_checks(self) -> bytes:
        """A guess is checked even if nothing changes, since an answer rests on it."""
        cells = self._cells
        if not cells:
            return b""
        return b"".join(
            [
                _CELL_CHECK(number >> 32, number & 0xFFFFFFFF, found, cells[number])
                for number, found in sorted(self._found.items())
                if not self.informed or found != cells[number]
            ]
        )

    def traffic(self) -> Traffic | None:
        """The journal entry; None if there is nothing to write."""
        if not (self.chunks or self._changes or self.tallies or self.requests):
            return None
        lessons = self._lessons
        return Traffic(
            [packed for _, packed in self.chunks],
            b"".join(self._changes),
            [lessons.get(at, _NO_LESSON) for at in range(len(self._changes))] if lessons else (),
            list(self.events.items()),
            self.tallies,
        )


_NO_FACTS, _NO_LESSON = Facts(), Lesson()
