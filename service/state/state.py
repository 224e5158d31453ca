"""What an experiment has learned and counted: a snapshot, plus the journal entries since."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from policies.core.problem import Floats
from policies.core.totals import COUNT
from policies.estimators.period_sums import PeriodSums
from policies.estimators.settings import ReportSettings
from policies.learning.learned_state import LearnedState
from policies.learning.learner import with_arms
from service.domain import limits
from service.domain.errors import InvalidRequest, Unavailable
from service.domain.stored_definition import StoredDefinition
from service.state.experiment import Experiment, PriceRules
from service.state.folding import UnfoldedTraffic
from service.state.pricing import PricingState
from service.store.format.item_parts import PartId
from service.store.format.journal import Entry, ImportedRows, Traffic
from service.store.format.records import Chunk
from service.store.format.snapshots import Snapshot
from service.store.messages import Position

IGNORED_CONTEXT = "?"
"""Starts the name of a tally of a context key or value that the definition lacks."""
_MOST_TALLIES = 60
_MOST_UNFOLDED = 1024


class State:
    """One experiment as of one journal entry.

    Traffic is folded into the sums only when they are needed, since folding many entries at once
    costs little more than folding one. Call `fold` before reading them.
    """

    def __init__(
        self, experiment: Experiment, position: Position, saved: Snapshot | None = None
    ) -> None:
        self.position = position
        self.time = 0
        """Of the last entry, in ms."""
        self.made = 0
        """The next decision's number."""
        self.edits = 0
        """How many definitions and imports this object has seen. Each makes a strategy obsolete."""
        self.learned = LearnedState(experiment.policy, experiment.problem)
        self.periods = PeriodSums(experiment.problem.arms)
        self.tallies: Counter[str] = Counter()
        self.voided = np.zeros(experiment.problem.arms)
        """By arm, the decisions that counted until they were voided."""
        self.extent = experiment.reward.min, experiment.reward.max
        """The range of rewards, widened to that of any earlier definition that had data."""
        self._folded, self._unfolded, self._damaged = 0, UnfoldedTraffic(), False
        rules, context = experiment.price_rules, experiment.contexts.kinds
        self.pricing = PricingState(rules.codec, context, saved) if rules else None
        self._adopt(experiment)
        if self.pricing and not saved:
            self.pricing.adopt(experiment, made=0)

    @classmethod
    def from_snapshot(cls, stored: bytes, position: Position) -> "State":
        """A catalogue's items are not in it: see `ItemLoader`."""
        saved = Snapshot.unpack(stored)
        state = cls(_experiment_in(saved.design), position, saved)
        state.time, state.made, state.tallies = saved.time, saved.made, Counter(saved.tallies)
        state.voided, state.extent = saved.voided, saved.extent
        state.learned.restore(saved.experience)
        state.periods = PeriodSums.from_arrays(saved.evidence)
        return state

    def snapshot(self, last_part: PartId | None = None) -> bytes:
        self.fold()
        return Snapshot(
            design=self.experiment.json,
            time=self.time,
            made=self.made,
            tallies=self.tallies,
            experience=self.learned.arrays(),
            evidence=self.periods.arrays(),
            voided=self.voided,
            extent=self.extent,
            catalogue=self.pricing.catalogue.arrays() if self.pricing else {},
            item_lift=self.pricing.lift.arrays() if self.pricing else {},
            last_part=last_part,
        ).pack()

    def give_up_items(self) -> None:
        """Leave the table of items to a later state. This one can then only give fallbacks."""
        if self.pricing:
            self.pricing.use(self.pricing.catalogue.with_table(None))
            self._unfolded, self.position = UnfoldedTraffic(), Position(self.position.epoch)

    @property
    def events(self) -> int:
        """How many decisions, and changes to their outcomes, this object has seen."""
        return self._folded + self._unfolded.events

    @property
    def epoch_and_version(self) -> tuple[bytes, int]:
        return self.position.epoch, self.experiment.version

    @property
    def has_data(self) -> bool:
        return bool(self.made or self.tallies["imported"])

    def append(self, entry: Entry) -> Sequence[Chunk]:
        """Returns the entry's new decisions."""
        epoch, number, _ = self.position
        self.position, self.time = Position(epoch, number + 1, entry.token), entry.time
        if self.pricing:
            self._forget_items()
        if isinstance(content := entry.content, Traffic):
            return self._add_traffic(content, entry.chunks())
        self.fold()
        self.edits += 1
        with self._whole_or_unusable():
            self.learned.advance(0, entry.time / 1000)
            if isinstance(content, ImportedRows):
                self._add_import(content)
            else:
                self._redefine(_experiment_in(content.json))
        return ()

    def fold(self) -> None:
        if self._damaged:
            raise Unavailable("This worker is reading the experiment again; try again.")
        if self._unfolded.events:
            with self._whole_or_unusable():
                self._fold()

    @property
    def report_settings(self) -> ReportSettings:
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
        """An update that raises may have reached some sums and not others.

        So the state forgets its position in the journal. Redis then refuses any commit or snapshot
        that is based on it, and the next read loads the stored state.
        """
        try:
            yield
        except BaseException:
            self._damaged, self.position = True, Position()
            raise

    def _fold(self) -> None:
        traffic, self._unfolded = self._unfolded, UnfoldedTraffic()
        self._folded += traffic.events
        if (found := traffic.to_events(self.experiment)) is None:
            return
        events, details = found
        self.learned.record(events)
        self.periods.add(events, events.eligible, events.with_control)
        if self.pricing:
            regret = self.pricing.record(events, details, self.position.entry)
            self.periods.add_regret(events, regret)
        if events.rewards is not None and events.full is not None:
            margins = self.experiment.margins
            money = events.rewards if margins is None else events.rewards * margins
            self.periods.add_full(events.take(events.full), money)
        self.tallies["unconfirmed"] += events.unconfirmed
        self.tallies["decisions"] += int(events.counted.sum())
        if lowest := int(events.position.max(initial=0)):
            self.tallies["longest_slate"] = max(self.tallies["longest_slate"], lowest + 1)
        if len(voided := events.arm[events.counted < 0]):
            np.add.at(self.voided, voided, 1)
            self.tallies["voided"] += len(voided)

    def _forget_items(self) -> None:
        """Before each entry, and not with each fold, so that all workers forget the same items."""
        (rules, pricing), now = pricing_of(self), self.time / 1000
        if pricing.catalogue.may_forget(now, rules.idle, limits.ITEMS - self._unfolded.events):
            self.fold()
            with self._whole_or_unusable():
                pricing.catalogue.forget(now, rules.idle, limits.ITEMS)

    def _add_traffic(self, traffic: Traffic, chunks: list[Chunk]) -> list[Chunk]:
        self._unfolded.add(traffic, chunks)
        if chunks:
            self.made = chunks[-1].end
        tallies = self.tallies
        for name, count in traffic.tallies.items():
            if name in tallies or len(tallies) < _MOST_TALLIES or name[0] != IGNORED_CONTEXT:
                tallies[name] += count
        if self._unfolded.events >= _MOST_UNFOLDED:
            self.fold()
        return chunks

    def _add_import(self, rows: ImportedRows) -> None:
        experiment = self.experiment
        if self.pricing and rows.items:
            now, entry = self.time / 1000, self.position.entry
            self.pricing.add_import(experiment, rows, now, self.made, entry)
        elif rows.contexts:
            contexts = experiment.context_arrays(rows.contexts)
            arms = experiment.rows_of(rows.arm_ids)
            self.learned.add_history(arms, rows.totals, rows.positions, contexts)
        self.tallies["imported"] += round(float(rows.totals[:, COUNT].sum()))

    def _redefine(self, experiment: Experiment) -> None:
        rows = self.experiment.rows_of(experiment.ids)
        if _stage_of(self.experiment) != _stage_of(experiment):
            self.learned.close(now := self.time / 1000)
            self.periods.end_stage(self.report_settings, partial(self.maturity, now))
        self.learned.redefine(experiment.policy, experiment.problem, rows)
        self.periods.keep_arms(rows)
        used = self.extent if self.has_data else ()
        ends = *used, experiment.reward.min, experiment.reward.max
        self.extent = min(ends), max(ends)
        self.voided = with_arms(self.voided[None], rows)[0]
        self._adopt(experiment)
        if self.pricing:
            self.pricing.adopt(experiment, self.made)

    def _adopt(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.learned.prior = experiment.prior()
        self.periods.offer(experiment.available)


def pricing_of(state: State) -> tuple[PriceRules, PricingState]:
    """What a catalogue's definition says, and what it has learned. Raises for other experiments."""
    rules, name = state.experiment.price_rules, state.experiment.name
    if rules is None or state.pricing is None:
        raise InvalidRequest(f"{name!r} is not a catalogue, and so has no items.")
    return rules, state.pricing


def _experiment_in(json: str) -> Experiment:
    return Experiment(StoredDefinition.model_validate_json(json))


def _stage_of(experiment: Experiment) -> tuple[object, ...]:
    """While this stays the same, so does the stage: see `policies.estimators.periods`."""
    definition, servable = experiment.definition, experiment.ids[experiment.available].tobytes()
    return definition.control, definition.holdout, experiment.problem.has_context, servable
