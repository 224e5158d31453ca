"""A worker's copy of one experiment's state: a snapshot, and the journal entries since.

Entries are folded in only when the state is needed, many at once, since that costs little more
than folding one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from policies.core.problem import Floats
from policies.estimators.period_sums import PeriodSums
from policies.estimators.settings import ReportSettings
from policies.learning.learned_state import LearnedState
from policies.learning.learner import with_arms
from service.domain.errors import Unavailable
from service.domain.stored_definition import Design
from service.state.experiment import Experiment
from service.state.folding import Backlog, events_of
from service.state.imported import add_import
from service.store.format import snapshots
from service.store.format.journal import Entry, Kind
from service.store.format.records import Chunk
from service.store.messages import Position

IGNORED_CONTEXT = "?"
"""Marks a tally of a context key or value that the definition lacks."""
_MOST_TALLIES = 60
_LONGEST_BACKLOG = 1024
_LARGE_CHANGE = 10**9
"""What an import counts as among the events, so that no strategy from before it is used."""


class View:
    def __init__(self, experiment: Experiment, position: Position) -> None:
        self.experiment = experiment
        self.position = position
        self.time = 0
        """Of the last entry, in ms."""
        self.made = 0
        """The next decision's number."""
        self._folded = 0
        self.learned = LearnedState(experiment.policy, experiment.problem)
        self.evidence = PeriodSums(experiment.problem.arms)
        self.tallies: Counter[str] = Counter()
        self.voided = np.zeros(experiment.problem.arms)
        """Decisions that counted, until it turned out that their callers got a fallback."""
        self.extent = experiment.reward.min, experiment.reward.max
        """The range of rewards, with those of earlier definitions that had any."""
        self._backlog = Backlog()
        self._damaged = False
        self._adopt(experiment)

    @classmethod
    def from_snapshot(cls, snapshot: bytes, position: Position) -> "View":
        stored = snapshots.unpack(snapshot)
        view = cls(Experiment(Design.model_validate_json(stored["design"])), position)
        view.time, view.made, view.tallies = (
            stored["time"],
            stored["made"],
            Counter(stored["tallies"]),
        )
        view.learned.restore(stored["experience"])
        view.evidence = PeriodSums.from_arrays(stored["evidence"])
        view.voided = np.frombuffer(stored["voided"]).copy()
        view.extent = tuple(stored["extent"])
        return view

    def snapshot(self) -> bytes:
        self.fold()
        stored = {
            "design": self.experiment.stored,
            "time": self.time,
            "made": self.made,
            "tallies": self.tallies,
            "experience": self.learned.arrays(),
            "evidence": self.evidence.arrays(),
            "voided": self.voided.tobytes(),
            "extent": self.extent,
        }
        return snapshots.pack(stored)

    @property
    def events(self) -> int:
        """How many decisions and changes have been appended to this copy."""
        return self._folded + self._backlog.events

    def append(self, entry: Entry) -> Sequence[Chunk]:
        """Returns the entry's new decisions."""
        epoch, number, _ = self.position
        self.position, self.time = Position(epoch, number + 1, entry.token), entry.time
        if entry.kind == Kind.TRAFFIC:
            return self._add_traffic(entry)
        self.fold()
        with self._whole_or_unusable():
            self.learned.advance(0, entry.time / 1000)
            if entry.kind == Kind.DEFINITION:
                self._redefine(Experiment(Design.model_validate_json(entry.content[0])))
            else:
                imported = add_import(self.experiment, self.learned, entry.content)
                self.tallies["imported"] += imported
                self._folded += _LARGE_CHANGE
        return ()

    def fold(self) -> None:
        if self._damaged:
            raise Unavailable("This worker is reading the experiment again; try again.")
        if self._backlog.events:
            with self._whole_or_unusable():
                self._fold()

    @property
    def setting(self) -> ReportSettings:
        """What the estimators need of the definition."""
        experiment, rules = self.experiment, self.experiment.reward
        listed = np.zeros(len(experiment.arms), dtype=np.bool_)
        listed[list(experiment.listed.values())] = True
        return ReportSettings(
            low=self.extent[0],
            high=self.extent[1],
            minimize=rules.goal == "minimize",
            available=experiment.available,
            listed=listed,
            margins=experiment.margins,
            control=experiment.mixing.control,
            holdout=experiment.mixing.holdout,
            contextual=experiment.problem.has_context,
        )

    def maturity(self, now: float, first: Floats, last: Floats) -> Floats:
        """See `policies.estimators.period_sums.Maturity`."""
        windows = self.learned.windows
        weights = np.ones((len(first), len(self.experiment.arms)))
        waiting = last >= windows.open_since
        if windows.pending.any() and waiting.any():
            weights[waiting] = windows.maturity(first[waiting], last[waiting], now)
        return weights

    @contextmanager
    def _whole_or_unusable(self) -> Iterator[None]:
        """A change that fails may have reached some sums and not others.

        The copy then gives up its place in the journal, so Redis takes no commit or snapshot that
        rests on it, and the next read brings the stored state.
        """
        try:
            yield
        except BaseException:
            self._damaged, self.position = True, Position()
            raise

    def _fold(self) -> None:
        backlog, self._backlog = self._backlog, Backlog()
        self._folded += backlog.events
        events = events_of(self.experiment, backlog)
        if events is None:
            return
        self.learned.record(events)
        self.evidence.add(events, events.eligible, events.with_control)
        if events.rewards is not None and events.full is not None:
            margins = self.experiment.margins
            money = events.rewards if margins is None else events.rewards * margins
            self.evidence.add_full(events.take(events.full), money)
        self.tallies["unconfirmed"] += events.unconfirmed
        self.tallies["decisions"] += int(events.counted.sum())
        if lowest := int(events.position.max(initial=0)):
            self.tallies["longest_slate"] = max(self.tallies["longest_slate"], lowest + 1)
        if len(voided := events.arm[events.counted < 0]):
            np.add.at(self.voided, voided, 1)
            self.tallies["voided"] += len(voided)

    def _add_traffic(self, entry: Entry) -> list[Chunk]:
        if chunks := self._backlog.add(entry):
            self.made = chunks[-1].end
        tallies = self.tallies
        for name, count in entry.content.tallies.items():
            if name in tallies or len(tallies) < _MOST_TALLIES or name[0] != IGNORED_CONTEXT:
                tallies[name] += count
        if self._backlog.events >= _LONGEST_BACKLOG:
            self.fold()
        return chunks

    def _redefine(self, experiment: Experiment) -> None:
        rows = self.experiment.rows_of(experiment.ids)
        if _stage_of(self.experiment) != _stage_of(experiment):
            self.learned.close(now := self.time / 1000)
            self.evidence.end_stage(self.setting, partial(self.maturity, now))
        self.learned.redefine(experiment.policy, experiment.problem, rows)
        self.evidence.keep_arms(rows)
        used = self.extent if self.made or self.tallies["imported"] else ()
        ends = *used, experiment.reward.min, experiment.reward.max
        self.extent = min(ends), max(ends)
        self.voided = with_arms(self.voided[None], rows)[0]
        self._adopt(experiment)

    def _adopt(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.learned.prior = experiment.prior()
        self.evidence.offer(experiment.available)


def _stage_of(experiment: Experiment) -> tuple[object, ...]:
    """While this stays the same, so does the stage: see `policies.estimators.periods`."""
    definition, servable = experiment.definition, experiment.ids[experiment.available].tobytes()
    return definition.control, definition.holdout, experiment.problem.has_context, servable
