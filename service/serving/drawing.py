"""Draws arms for one experiment, and makes their records."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policies.core.base import Strategy
from policies.core.problem import Floats, Query
from policies.core.sampler import draw, draw_slates
from policies.items.demand import DemandFit
from service.serving.pace import Pace
from service.serving.pricing import PricedSlot, price_each
from service.serving.requests import CheckedRequest, Slot, slots_of
from service.state.experiment import Experiment
from service.state.state import State
from service.store.format.records import forced_record, pack_records

_DRAWN_AHEAD = 64
_MOST_CELLS = 2**17
"""Requests x arms in one query, so that its arrays stay in the processor's cache."""
_REFIT_SHARE, _MOST_UNFITTED = 0.02, 20_000
"""What items share is costly to fit and changes slowly, so its fit may lack this share of the
traffic, up to so many events. Each item's own sales count as soon as they are folded."""


class Drawer:
    """Keeps the policy's latest strategy, renews it when `Pace` says so, and draws from it."""

    _strategy: Strategy
    _fit: DemandFit
    """In a catalogue, in place of the strategy."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._state: State
        self._edits = self._events = -1
        self._refitted = 0.0
        """When the strategy was made. `_edits` and `_events` are the state's at that time."""
        self._refit_at = 0.0
        """The state's events at which a catalogue's fit is out of date."""
        self._turns = 1
        """How many decisions the strategy should expect to serve."""
        self._ahead: list[Slot] = []
        self._drawn = 0
        self._allotted: Floats | float = 0.0
        """How the decisions drawn so far from this strategy were to be spread."""
        self._exposures: Floats = np.ones(1)

    def prepare(self, state: State, decisions: int, now_ms: int) -> None:
        """Get ready to draw this many decisions."""
        started, experiment, learned = self._pace.monotonic(), state.experiment, state.learned
        same = self._edits == state.edits and self._state is state
        if same and self._pace.allows_lag(
            state.events - self._events + decisions,
            started - self._refitted,
            # Evidence is spread over a catalogue's items as it is over other experiments' arms.
            len(state.pricing.catalogue.table if state.pricing else experiment.arms),
            learned.made - learned.since if experiment.tolerates_lag else 0,
        ):
            self._turns = max(self._turns, decisions, _DRAWN_AHEAD)
            return
        state.fold()
        if not state.pricing:
            self._strategy = learned.strategy(now_ms / 1000, self._pace.rng)
        elif not same or state.events >= self._refit_at:
            self._fit = state.pricing.fit()
            self._refit_at = state.events + min(_REFIT_SHARE * learned.made, _MOST_UNFITTED)
        self._turns = max(decisions, _DRAWN_AHEAD if self._pace.busy else 1)
        self._state, self._edits, self._events = state, state.edits, state.events
        self._ahead, self._drawn, self._allotted, self._exposures = [], 0, 0.0, np.ones(1)
        self._refitted = self._pace.monotonic()
        self._pace.spend_on_learning(self._refitted - started)

    def draw_alike(self, count: int) -> list[Slot]:
        """For requests that do not differ. Many draws cost as much as one, so some are kept."""
        if len(self._ahead) < count:
            self._ahead += self._draw_ahead(max(count - len(self._ahead), self._turns))
        slots = self._ahead[:count]
        del self._ahead[:count]
        return slots

    def draw_each(self, requests: Sequence[CheckedRequest], slots: int) -> list[list[Slot]]:
        """A slate of up to this many slots for each request, with its own arms and context."""
        step = max(1, _MOST_CELLS // len(self._state.experiment.arms))
        parts = (requests[start : start + step] for start in range(0, len(requests), step))
        return [slate for part in parts for slate in self._draw_slates(part, slots)]

    def draw_prices(self, requests: Sequence[CheckedRequest]) -> list[PricedSlot]:
        """For the requests of a catalogue."""
        return price_each(self._state, self._fit, requests, self._pace.rng)

    def _draw_ahead(self, turns: int) -> list[Slot]:
        experiment = self._state.experiment
        self._drawn += turns
        query = Query(
            experiment.available[None], self._drawn, experiment.problem.neutral_contexts(1)
        )
        shares = self._strategy.probabilities(query)
        # An index policy spreads all its turns at once. These get what the earlier ones did not.
        earlier, self._allotted = self._allotted, shares * self._drawn
        if self._drawn > turns:
            shares = np.maximum(self._allotted - earlier, 0.0)
            shares /= shares.sum()
        strategy = replace(self._strategy, probabilities=lambda _: shares)
        drawn = draw(strategy, query, self._pace.rng, turns, experiment.mixing)
        return slots_of(drawn, pack_records(experiment.ids, drawn))

    def _draw_slates(self, requests: Sequence[CheckedRequest], slots: int) -> list[list[Slot]]:
        experiment, rows = self._state.experiment, len(requests)
        restricted = np.array([each.mask is not None for each in requests])[:, None]
        eligible = experiment.available[None]
        if restricted.any():
            eligible = np.array([each.eligible(experiment) for each in requests])
        contexts = experiment.context_arrays([each.context for each in requests])
        query = Query(eligible, self._turns, contexts)
        drawn = draw_slates(self._strategy, query, self._pace.rng, rows, slots, experiment.mixing)
        width, control = drawn.arm.shape[1], experiment.mixing.control
        if width > len(self._exposures):
            self._exposures = self._state.learned.exposure.by_slot(width)
        position = np.arange(width)
        records = pack_records(
            experiment.ids,
            drawn,
            position,
            self._exposures[:width],
            restricted=restricted | (position > 0),
            without_control=control is not None and ~eligible[:, [control]],
        )
        flat, filled = slots_of(drawn, records), (drawn.arm >= 0).sum(axis=1).tolist()
        return [flat[row * width : row * width + filled[row]] for row in range(rows)]


def forced_slot(experiment: Experiment, row: int) -> Slot:
    return forced_record(experiment.ids[row]), row, 1.0, "forced"
