"""The decisions whose feedback window is still open, in a few buckets by deadline.

Bucket b is run b of every table of sums. Run 0 holds what is settled: each answer, and the silence
of closed buckets. Since closing only adds one run to another, it needs no coordination: feedback
that races with it takes the same silence back from whichever run holds it by then.

One more run, with no decisions, is there while the policy is held: see `stalls.hold`.
"""

from collections.abc import Mapping

import numpy as np

from policies.core.problem import Floats, Ints
from policies.learning.delays import EDGES, Ages, bins_of, silence_weights
from policies.learning.events import Events
from policies.learning.stalls.gaps import Gaps

MOST_BUCKETS = 32
_KEY, _FIRST, _LAST, _DEADLINE, _SILENT_TIME = range(5)
_HELD_KEY = -1.0
_STORED = ("spans", "decisions", "silent", "answers", "moments")
_STORED_OF_STALLS = ("backlog", "known", "excused")


class Windows:
    def __init__(self, arms: int) -> None:
        self.spans = np.array([[np.nan, np.inf, -np.inf, np.inf, 0.0]])
        """For each run: its key, first and last decision times, last deadline, and the summed
        times of its silent decisions, counted from the key."""
        self.decisions = np.zeros((1, arms))
        self.silent = np.zeros((1, arms))
        self.answers = np.zeros((arms, 1))
        """By arm and delay, up to the longest delay seen."""
        self.moments = np.zeros((3, 1))
        """By delay, for all arms together: the count, sum and sum of squares of the delays."""
        self.gaps = Gaps()
        self.stalled, self.skipped = 0, 0
        """Decisions with a lower number teach nothing more: about delays, and to the policy."""
        self.backlog = np.zeros(1)
        """By delay, the answers that a stall held up. `answers` and `moments` leave them out."""
        self.known, self.excused = np.zeros((2, arms))
        """Each arm's decisions whose outcome was known when the last hold began, and those that
        stalls have kept from saying anything about delays."""

    @property
    def pending(self) -> Floats:
        pending: Floats = self.silent[1:].sum(axis=0)
        return pending

    def open(self, events: Events, now: float) -> Ints:
        """The run of each event's decision, after adding the runs that new decisions need."""
        run = np.zeros(len(events.bucket), dtype=np.int64)
        runs = {key: index for index, key in enumerate(self.spans[:, _KEY].tolist())}
        for key in sorted(set(events.bucket.tolist())):
            rows = events.bucket == key
            made = rows & events.created
            times = events.time[made]
            if len(times) and key not in runs and key > now:
                runs[key] = self._add_run(key, deadline=-np.inf)
            run[rows] = index = runs.get(key, 0)
            if len(times):
                span = self.spans[index]
                span[_FIRST], span[_LAST] = min(span[_FIRST], times[0]), max(span[_LAST], times[-1])
                span[_DEADLINE] = max(span[_DEADLINE], events.deadline[made].max())
        return run

    @property
    def held(self) -> int:
        """The run that keeps what the policy knew when a hold began, if there is one; else 0."""
        keys: list[float] = self.spans[:, _KEY].tolist()
        return keys.index(_HELD_KEY) if _HELD_KEY in keys else 0

    def hold(self, weights: Floats | None) -> None:
        unknown = 0.0 if weights is None else ((1 - weights) * self.silent).sum(axis=0)
        self.known = self.decisions.sum(axis=0) - self.excused - unknown
        self._add_run(_HELD_KEY, deadline=np.inf)

    def excuse(self, made: int) -> None:
        """What has happened since the hold began says nothing about the usual delays."""
        self.stalled, self.excused = made, self.decisions.sum(axis=0) - self.known

    def release(self) -> None:
        """Let that run go with the next to close."""
        self.spans[self.held, _DEADLINE] = -np.inf

    def _add_run(self, key: float, deadline: float) -> int:
        self.spans = np.vstack([self.spans, [key, np.inf, -np.inf, deadline, 0.0]])
        self.decisions, self.silent = with_run(self.decisions), with_run(self.silent)
        return len(self.spans) - 1

    def count(self, events: Events, run: Ints) -> None:
        cells = run * self.silent.shape[1] + events.arm
        np.add.at(self.decisions.reshape(-1), cells, events.counted)
        np.add.at(self.silent.reshape(-1), cells, events.silenced)
        np.add.at(self.spans[:, _SILENT_TIME], run, events.silenced * (events.time - events.bucket))
        first = events.first_answer.nonzero()[0]
        if len(first):
            bins = bins_of(delay := events.heard[first] - events.time[first])
            if (more := int(bins.max()) + 1 - self.answers.shape[1]) > 0:
                self.answers = np.pad(self.answers, ((0, 0), (0, more)))
                self.moments = np.pad(self.moments, ((0, 0), (0, more)))
                self.backlog = np.pad(self.backlog, (0, more))
            if self.stalled and (late := events.number[first] < self.stalled).any():
                np.add.at(self.backlog, bins[late], 1.0)
                first, bins, delay = first[~late], bins[~late], delay[~late]
            for power, sums in enumerate(self.moments):
                sums += np.bincount(bins, delay**power, len(sums))
            np.add.at(
                self.answers.reshape(-1), events.arm[first] * self.answers.shape[1] + bins, 1.0
            )

    def close(self, now: float) -> list[int]:
        """Settle the runs whose last deadline has passed, and name them."""
        due = [run for run, at in enumerate(self.spans[:, _DEADLINE].tolist()) if at <= now]
        if due:
            self.spans[0, _FIRST] = self.spans[[0, *due], _FIRST].min()
            self.spans[0, _LAST] = self.spans[[0, *due], _LAST].max()
            self.spans = np.delete(self.spans, due, axis=0)
            self.decisions, self.silent = settled(self.decisions, due), settled(self.silent, due)
        return due

    def weights(self, now: float, by_arm: bool, lead: float | None = None) -> Floats | None:
        """(runs, K): how much each run counts. None when no open bucket is silent."""
        count = self.silent[1:].sum(axis=1)
        if not count.any():
            return None
        key, first, last, _, silent_time = self.spans[1:].T
        # Where answers come soon, the silent decisions are the bucket's newest, not all of it.
        middle = key + silent_time / np.maximum(count, 1.0)
        reach = np.maximum(np.minimum(last - middle, middle - first), 0.0)
        weights = np.ones(self.silent.shape)
        weights[1:] = self.maturity(middle - reach, middle + reach, now, by_arm, lead)
        # What is left in a bucket with no silence is rounding error.
        weights[1:] *= self.silent[1:] > 0 if by_arm else count[:, None] > 0
        return weights

    def maturity(
        self,
        first: Floats,
        last: Floats,
        now: float,
        by_arm: bool = True,
        lead: float | None = None,
    ) -> Floats:
        """The weight of silence for groups of decisions made between those times."""
        now += self.gaps.lead if lead is None else lead
        runs = np.isfinite(self.spans[:, _FIRST])
        ages = Ages(now - self.spans[runs, _LAST], now - self.spans[runs, _FIRST])
        silent = Ages(now - last, now - first)
        return silence_weights(
            self.answers, self.moments, self.decisions[runs], self.excused, ages, silent, by_arm
        )

    @property
    def first_time(self) -> float:
        """The time of the first decision."""
        return float(self.spans[:, _FIRST].min())

    @property
    def open_since(self) -> float:
        """The time of the oldest decision whose window is open."""
        return float(self.spans[1:, _FIRST].min(initial=np.inf))

    def delays(self) -> tuple[Floats, Floats]:
        """The upper edges of the bins, in seconds, and the answers in each."""
        return EDGES[1 : self.answers.shape[1] + 1], self.answers.sum(axis=0) + self.backlog

    def keep_arms(self, rows: Ints) -> None:
        self.decisions = with_arms(self.decisions, rows)
        self.silent = with_arms(self.silent, rows)
        self.answers = with_arms(self.answers[None], rows)[0]
        self.known, self.excused = with_arms(np.array([self.known, self.excused]), rows)
        self.gaps.keep_arms(rows)

    def arrays(self) -> dict[str, Floats]:
        every = {name: getattr(self, name) for name in _STORED + _STORED_OF_STALLS}
        every |= self.gaps.arrays() | {"stalled": np.array([self.stalled, self.skipped], float)}
        return {f"windows.{name}": array for name, array in every.items()}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        own = {name.removeprefix("windows."): array for name, array in arrays.items()}
        for name in _STORED:
            setattr(self, name, own[name])
        if "stalled" not in own:
            # Format 1 knows nothing of stalls.
            self.backlog = np.zeros(self.answers.shape[1])
            return self.gaps.assume(self.answers.sum(), self.decisions.sum())
        for name in _STORED_OF_STALLS:
            setattr(self, name, own[name])
        self.stalled, self.skipped = map(int, own["stalled"])
        self.gaps.restore(own)


def bucket_of(deadline: Floats, wait: Floats, buckets: Floats | int) -> Floats:
    """A bucket is named by the time at which it must have closed."""
    width = wait / (buckets - 1)
    return np.ceil(deadline / width) * width


def weighted(table: Floats, weights: Floats | None, per_arm: bool) -> Floats:
    if weights is None:
        return table[:1].copy()
    if per_arm:
        summed = np.einsum("rk,rkw->kw", weights, table.reshape(*weights.shape, -1))
    else:
        summed = weights.max(axis=1) @ table.reshape(len(table), -1)
    one_run: Floats = summed.reshape(1, *table.shape[1:])
    return one_run


def with_run(table: Floats, more: int = 1) -> Floats:
    return np.concatenate([table, np.zeros((more, *table.shape[1:]))])


def settled(table: Floats, due: list[int]) -> Floats:
    table[0] += table[due].sum(axis=0)
    return np.delete(table, due, axis=0)


def with_arms(table: Floats, rows: Ints) -> Floats:
    """An (R, K, ...) table whose arms are those old rows; -1 is a new arm."""
    kept = np.ascontiguousarray(table[:, np.maximum(rows, 0)])
    kept[:, rows < 0] = 0
    return kept
