"""The decisions whose feedback window is still open, in a few buckets by deadline.

Each bucket has a layer in every table of sums: see `layers`. Closing a bucket only adds its layer
to layer 0, so workers need not agree on when they do it. Feedback subtracts its decision's default
reward from whichever layer has it by then.
"""

from collections.abc import Mapping

import numpy as np

from policies.core.problem import Floats, Ints
from policies.learning.delays import Ages, Delays
from policies.learning.events import Events
from policies.learning.layers import settled, with_layers
from policies.learning.learner import with_arms
from policies.learning.stalls import StallDetector

MOST_BUCKETS = 32
_KEY, _FIRST, _LAST, _DEADLINE, _UNANSWERED_TIME = range(5)
_FROZEN_KEY = -1.0
_STORED_OF_DELAYS = ("answers", "moments", "backlog", "excused")


def bucket_of(deadline: Floats, window: Floats, buckets: Floats | int) -> Floats:
    """A bucket's key is the time by which all of its windows will have closed."""
    width = window / (buckets - 1)
    return np.ceil(deadline / width) * width


class Windows:
    """Which decisions each layer stands for, and how much its unanswered ones count."""

    def __init__(self, arms: int) -> None:
        self.spans = np.array([[np.nan, np.inf, -np.inf, np.inf, 0.0]])
        """For each layer: its key, its first and last decision times, its last deadline, and the
        summed times of its unanswered decisions, counted from the key."""
        self.decisions, self.unanswered = np.zeros((1, arms)), np.zeros((1, arms))
        self.delays, self.stalls = Delays(arms), StallDetector()
        self.known = np.zeros(arms)
        """Each arm's decisions whose outcome was known when the last freeze began."""
        self.skipped = 0
        """After a stall that lost its feedback, the policy ignores decisions with lower numbers."""

    @property
    def pending(self) -> Floats:
        pending: Floats = self.unanswered[1:].sum(axis=0)
        return pending

    @property
    def first_time(self) -> float:
        return float(self.spans[:, _FIRST].min())

    @property
    def open_since(self) -> float:
        """The time of the oldest decision whose window is open."""
        return float(self.spans[1:, _FIRST].min(initial=np.inf))

    def add(self, events: Events, now: float) -> Ints:
        """Count the events, open the buckets that they need, and return the layer of each."""
        layer = np.zeros(len(events.bucket), dtype=np.int64)
        layers = {key: index for index, key in enumerate(self.spans[:, _KEY].tolist())}
        for key in sorted(set(events.bucket.tolist())):
            rows = events.bucket == key
            made = rows & events.created
            times = events.time[made]
            if len(times) and key not in layers and key > now:
                layers[key] = self._add_layer(key, deadline=-np.inf)
            layer[rows] = index = layers.get(key, 0)
            if len(times):
                span = self.spans[index]
                span[_FIRST], span[_LAST] = min(span[_FIRST], times[0]), max(span[_LAST], times[-1])
                span[_DEADLINE] = max(span[_DEADLINE], events.deadline[made].max())
        cells, change = layer * len(self.known) + events.arm, events.unanswered_change
        np.add.at(self.decisions.reshape(-1), cells, events.counted)
        np.add.at(self.unanswered.reshape(-1), cells, change)
        np.add.at(self.spans[:, _UNANSWERED_TIME], layer, change * (events.time - events.bucket))
        self.delays.add(events)
        return layer

    def _add_layer(self, key: float, deadline: float) -> int:
        self.spans = np.vstack([self.spans, [key, np.inf, -np.inf, deadline, 0.0]])
        self.decisions, self.unanswered = with_layers(self.decisions), with_layers(self.unanswered)
        return len(self.spans) - 1

    def close(self, now: float) -> list[int]:
        """Settle the buckets whose last deadline has passed, and return their layers."""
        due = [layer for layer, at in enumerate(self.spans[:, _DEADLINE].tolist()) if at <= now]
        if due:
            self.spans[0, _FIRST] = self.spans[[0, *due], _FIRST].min()
            self.spans[0, _LAST] = self.spans[[0, *due], _LAST].max()
            self.spans = np.delete(self.spans, due, axis=0)
            self.decisions = settled(self.decisions, due)
            self.unanswered = settled(self.unanswered, due)
        return due

    def weights(self, now: float, by_arm: bool, lead: float | None = None) -> Floats | None:
        """(L, K): how much each layer counts. None if no open bucket has an unanswered decision."""
        count = self.unanswered[1:].sum(axis=1)
        if not count.any():
            return None
        key, first, last, _, unanswered_time = self.spans[1:].T
        # Where answers come soon, the unanswered decisions are the bucket's newest, not all of it.
        middle = key + unanswered_time / np.maximum(count, 1.0)
        reach = np.maximum(np.minimum(last - middle, middle - first), 0.0)
        weights = np.ones(self.unanswered.shape)
        weights[1:] = self.maturity(middle - reach, middle + reach, now, by_arm, lead)
        # What is left in a bucket whose decisions are all answered is rounding error.
        weights[1:] *= self.unanswered[1:] > 0 if by_arm else count[:, None] > 0
        return weights

    def maturity(
        self,
        first: Floats,
        last: Floats,
        now: float,
        by_arm: bool = True,
        lead: float | None = None,
    ) -> Floats:
        """The weight of an unanswered decision, for groups that were made between those times."""
        now += self.stalls.lead if lead is None else lead
        used = np.isfinite(self.spans[:, _FIRST])
        ages = Ages(now - self.spans[used, _LAST], now - self.spans[used, _FIRST])
        unanswered = Ages(now - last, now - first)
        return self.delays.weights(self.decisions[used], ages, unanswered, by_arm)

    @property
    def frozen_layer(self) -> int:
        """0 if there is none."""
        keys: list[float] = self.spans[:, _KEY].tolist()
        return keys.index(_FROZEN_KEY) if _FROZEN_KEY in keys else 0

    @property
    def unexcused(self) -> Floats:
        """Each arm's decisions, less those that stalls have left out of the estimate of delays."""
        decisions: Floats = self.decisions.sum(axis=0) - self.delays.excused
        return decisions

    def freeze(self, weights: Floats | None) -> None:
        unknown = 0.0 if weights is None else ((1 - weights) * self.unanswered).sum(axis=0)
        self.known = self.unexcused - unknown
        self._add_layer(_FROZEN_KEY, deadline=np.inf)

    def excuse(self, made: int) -> None:
        """Leave all that has happened since the freeze out of the estimate of delays."""
        self.delays.stalled, self.delays.excused = made, self.decisions.sum(axis=0) - self.known

    def unfreeze(self) -> None:
        """The next `close` removes the frozen layer."""
        self.spans[self.frozen_layer, _DEADLINE] = -np.inf

    def keep_arms(self, rows: Ints) -> None:
        delays = self.delays
        self.decisions = with_arms(self.decisions, rows)
        self.unanswered = with_arms(self.unanswered, rows)
        delays.answers = with_arms(delays.answers[None], rows)[0]
        self.known, delays.excused = with_arms(np.array([self.known, delays.excused]), rows)
        self.stalls.keep_arms(rows)

    def arrays(self) -> dict[str, Floats]:
        own = {name: getattr(self, name) for name in ("spans", "decisions", "known")}
        own |= {name: getattr(self.delays, name) for name in _STORED_OF_DELAYS}
        own["silent"] = self.unanswered
        own["stalled"] = np.array([self.delays.stalled, self.skipped], float)
        return {f"windows.{name}": array for name, array in (own | self.stalls.arrays()).items()}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        own = {name.removeprefix("windows."): array for name, array in arrays.items()}
        self.spans, self.decisions, self.unanswered = own["spans"], own["decisions"], own["silent"]
        delays = self.delays
        delays.answers, delays.moments = own["answers"], own["moments"]
        if "stalled" in own:
            delays.backlog, delays.excused = own["backlog"], own["excused"]
            self.known, (delays.stalled, self.skipped) = own["known"], map(int, own["stalled"])
            self.stalls.restore(own)
        else:
            # Format 1 knows nothing of stalls.
            delays.backlog = np.zeros(delays.answers.shape[1])
            self.stalls.assume(delays.answers.sum(), self.decisions.sum())
