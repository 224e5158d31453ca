"""The next commit of one experiment as it is put together, and the answers that wait for it."""

from collections import defaultdict

from service.domain.outcomes import UNANSWERED, Outcome
from service.serving.calls import Answers
from service.state.folding import NO_DETAILS, details_of
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format.cells import EMPTY_CELL, cell_in, pack_cell, pack_checks, unpack_cell
from service.store.format.changes import ChangeDetails, pack_change
from service.store.format.indexes import AnsweredRequest
from service.store.format.journal import Traffic
from service.store.format.records import Chunk
from service.store.messages import Found, Writes

_NOTHING_FOUND = Found()


class Draft:
    """Collects writes, and the assumptions that the commit must check for them.

    With no `found`, nothing was read, and the draft guesses that each unit and request id is new
    and each decision is unanswered. A `read_only` draft is never committed: only its answers count.
    """

    def __init__(
        self, copy: LocalCopy, state: State, found: Found | None, read_only: bool = False
    ) -> None:
        self.state, self.experiment, self.epoch = state, state.experiment, state.position.epoch
        self.keys, self.signer, self.now = copy.keys, copy.signer, copy.now
        self.found, self.guessed = found or _NOTHING_FOUND, found is None
        self.read_only = read_only
        self.unmarked: list[tuple[bytes, int]] = []
        """The decisions that a read-only draft serves again. See `Voiding.repeated`."""
        self.guess_would_fail = False
        self.needs_another_read = False
        self.answers: Answers = []
        self.receipts: Answers = []
        """Answers that must also wait for Redis's replicas."""
        self.chunks: list[bytes] = []
        self.units: list[tuple[bytes, int, bytes | bool]] = []
        self.requests: dict[bytes, AnsweredRequest] = {}
        self.events: dict[bytes, int] = {}
        self.tallies: dict[str, int] = defaultdict(int)
        self._stored_cells: dict[int, bytes] = {}
        self._cells: dict[int, bytes] = {}
        self._changes: list[bytes] = []
        self._details: dict[int, ChangeDetails] = {}

    def outcome(self, number: int) -> Outcome:
        """A decision's outcome, with this draft's own changes."""
        if number not in self._cells:
            if self.guessed:
                self._stored_cells[number] = self._cells[number] = EMPTY_CELL
                return UNANSWERED
            cell = cell_in(self.found.pages, number)
            self._stored_cells[number] = self._cells[number] = cell
            self.guess_would_fail |= cell != EMPTY_CELL
        return unpack_cell(self._cells[number])

    def change(
        self,
        chunk: Chunk,
        number: int,
        before: Outcome,
        after: Outcome,
        heard: int,
        rewards: tuple[bytes, bytes] | None = None,
    ) -> None:
        """Replace the outcome that `outcome()` gave. `rewards` is any full feedback.

        `heard` is when the feedback arrived, in ms on Redis's clock.
        """
        counting = chunk.confirm or before.void or after.void
        if rewards or counting or self.experiment.needs_details:
            details = details_of(self.experiment, chunk, number, counting)
            self._details[len(self._changes)] = (
                details._replace(rewards=rewards) if rewards else details
            )
        cell = pack_cell(after)
        self._changes.append(pack_change(chunk, number, heard, self._cells[number], cell))
        self._cells[number] = cell

    def has_event(self, digest: bytes) -> bool:
        return digest in self.events or digest in self.found.events

    def traffic(self) -> Traffic | None:
        """The journal entry, or None if there is nothing to write."""
        if not (self.chunks or self._changes or self.tallies or self.requests):
            return None
        places = range(len(self._changes) if self._details else 0)
        details = [self._details.get(place, NO_DETAILS) for place in places]
        changes = b"".join(self._changes)
        return Traffic(self.chunks, changes, details, list(self.events.items()), self.tallies)

    def writes(self) -> Writes:
        # A guessed cell is checked even if it stays the same, since an answer depends on it.
        checks = [
            (number, stored, self._cells[number])
            for number, stored in self._stored_cells.items()
            if self.guessed or stored != self._cells[number]
        ]
        return Writes(pack_checks(checks), self.units, list(self.events.items()), self.requests)
