"""Draws arms for one experiment, and makes their records."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policies.core.base import Strategy
from policies.core.problem import Bools, Floats, Ints, Query
from policies.core.sampler import Draws, draw, draw_slates
from service.serving.pace import Pace
from service.state.contexts import Stored
from service.state.experiment import Experiment
from service.state.state import View
from service.store.format.records import (
    FORCED,
    HELD_OUT,
    RECORD,
    RECORD_BYTES,
    RESTRICTED,
    WITHOUT_CONTROL,
)

Slot = tuple[bytes, int, float, str]
"""A drawn arm: its record, its row, its probability, and the reason."""

_DRAWN_AHEAD = 64
_MOST_CELLS = 2**17
"""Rows x arms in one query, so that its arrays stay in the processor's cache."""
_REASONS = ("policy", "holdout")


class Dealer:
    _strategy: Strategy
    _view: View

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._experiment: Experiment | None = None
        self._learned, self._events = 0.0, 0
        """When the strategy was made, and the view's count of events then."""
        self._turns = 1
        self._deck: list[Slot] = []
        self._drawn = 0
        self._allotted: Floats | float = 0.0
        """How the decisions drawn so far from this strategy were to be spread."""
        self._exposures: Floats = np.ones(1)

    def prepare(self, view: View, decisions: int, now_ms: int) -> None:
        """Get ready to deal this many decisions."""
        started, experiment, learned = self._pace.monotonic(), view.experiment, view.learned
        if experiment is self._experiment and self._pace.allows_lag(
            view.events - self._events + decisions,
            started - self._learned,
            len(experiment.arms),
            learned.made - learned.since if experiment.tolerates_lag else 0,
        ):
            self._turns = max(self._turns, decisions, _DRAWN_AHEAD)
            return
        view.fold()
        self._strategy = learned.strategy(now_ms / 1000, self._pace.rng)
        self._turns = max(decisions, _DRAWN_AHEAD if self._pace.busy else 1)
        self._view, self._experiment, self._events = view, experiment, view.events
        self._deck, self._drawn, self._allotted, self._exposures = [], 0, 0.0, np.ones(1)
        self._learned = self._pace.monotonic()
        self._pace.spend(self._learned - started)

    def deal(self, count: int) -> list[Slot]:
        """For requests that are all alike. They are drawn ahead, since many cost as much as one."""
        if len(self._deck) < count:
            self._deck += self._draw_ahead(max(count - len(self._deck), self._turns))
        dealt = self._deck[:count]
        del self._deck[:count]
        return dealt

    def _draw_ahead(self, turns: int) -> list[Slot]:
        experiment = self._view.experiment
        self._drawn += turns
        query = Query(
            experiment.available[None], self._drawn, experiment.problem.neutral_contexts(1)
        )
        shares = self._strategy.probabilities(query)
        # An index policy spreads all its turns. These get what the earlier ones have not had.
        earlier, self._allotted = self._allotted, shares * self._drawn
        if self._drawn > turns:
            shares = np.maximum(self._allotted - earlier, 0.0)
            shares /= shares.sum()
        strategy = replace(self._strategy, probabilities=lambda _: shares)
        drawn = draw(strategy, query, self._pace.rng, turns, experiment.mixing)
        return _slots(experiment, drawn, 0, 0, 1.0)

    def deal_each(
        self, masks: Sequence[Bools | None], contexts: Sequence[Stored | None], slots: int
    ) -> list[list[Slot]]:
        """A slate of up to this many slots for each request, with its own arms and context."""
        step = max(1, _MOST_CELLS // len(self._view.experiment.arms))
        return [
            slate
            for at in range(0, len(masks), step)
            for slate in self._deal_rows(masks[at : at + step], contexts[at : at + step], slots)
        ]

    def _deal_rows(
        self, masks: Sequence[Bools | None], contexts: Sequence[Stored | None], slots: int
    ) -> list[list[Slot]]:
        experiment = self._view.experiment
        restricted = np.array([mask is not None for mask in masks])[:, None]
        eligible = experiment.available[None]
        if restricted.any():
            eligible = np.array([experiment.available if mask is None else mask for mask in masks])
        known = experiment.contexts.arrays(contexts) if experiment.problem.has_context else None
        query = Query(eligible, self._turns, known)
        rng, rows = self._pace.rng, len(masks)
        drawn = draw_slates(self._strategy, query, rng, rows, slots, experiment.mixing)
        width = drawn.arm.shape[1]
        if width > len(self._exposures):
            self._exposures = self._view.learned.exposure.by_slot(width)
        position = np.arange(width)
        flags = (restricted | (position > 0)) * RESTRICTED
        if (control := experiment.mixing.control) is not None:
            flags += ~eligible[:, [control]] * WITHOUT_CONTROL
        flat = _slots(experiment, drawn, flags, position, self._exposures[:width])
        filled = (drawn.arm >= 0).sum(axis=1).tolist()
        return [flat[row * width : row * width + filled[row]] for row in range(rows)]


def forced_slot(experiment: Experiment, row: int) -> Slot:
    record = np.array([(experiment.ids[row], 1, 0, 0, 1, FORCED, 0)], RECORD)
    return record.tobytes(), row, 1.0, "forced"


def _slots(
    experiment: Experiment,
    drawn: Draws,
    flags: Ints | int,
    position: Ints | int,
    exposure: Floats | float,
) -> list[Slot]:
    records = np.empty(drawn.arm.shape, RECORD)
    records["arm"], records["probability"] = experiment.ids[drawn.arm], drawn.probability
    records["note"], records["least"], records["exposure"] = drawn.note, drawn.least, exposure
    records["flags"], records["position"] = drawn.held_out * HELD_OUT + flags, position
    return list(
        zip(
            records.reshape(-1).view(f"V{RECORD_BYTES}").tolist(),
            drawn.arm.ravel().tolist(),
            drawn.probability.ravel().tolist(),
            map(_REASONS.__getitem__, drawn.held_out.ravel().tolist()),
            strict=True,
        )
    )
