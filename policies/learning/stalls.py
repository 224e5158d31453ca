"""Tells a stall in feedback from bad luck, and from an arm that has failed.

While no arm is answered, unanswered decisions cannot say which arm is better. So in a long gap the
policy is frozen: it chooses from what it knew at the time. The next answer simply ends that.
In a far longer gap, a little traffic also probes every arm, and the answers show what happened:

- Only probes are answered. The busy arms have failed, and the gap's decisions count.
- Answers come from all over the gap. The backlog was delivered, and the gap's decisions count.
- Answers come only from the end of the gap. Its feedback is lost, and the policy skips it.

Every worker takes the same steps, since they depend on the order of events and not on the batches.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple
from enum import Enum, auto
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from policies.core.problem import Floats, Ints
from policies.learning.events import Events
from policies.learning.gaps import Gap, LongGap, PastGaps

_MOST_ASSUMED = 20.0
"""A rate of answers that was not measured here counts as at most this many answers."""
_BUSY = 0.25
"""An arm with less than this share of a typical busy arm's traffic was only probed."""
_PROBES, _PROBES_FADE = 0.04, 1000.0
"""The share of traffic for probes. It falls once about so many answers are missing."""


class Action(Enum):
    """What to do with the policy."""

    FREEZE = auto()
    STALL = auto()
    """The gap has proved to be a stall, so it says nothing about the usual delays."""
    UNFREEZE = auto()
    SKIP = auto()
    """Unfreeze, and go on as if the decisions since the freeze had not been made."""


class Step(NamedTuple):
    """An action to take after `place` events of the batch, with `StallDetector.lead` by then."""

    place: int
    action: Action
    lead: float


class _Batch(NamedTuple):
    """Events in order of arrival. They are lists, since most stretches are too short for numpy."""

    number: list[int]
    arm: list[int]
    heard: list[float]
    adds_default: list[bool]
    steps: list[Step]


class StallDetector:
    """Follows the gaps between answers, and says when to freeze and unfreeze the policy."""

    def __init__(self) -> None:
        self._served: Counter[int] = Counter()
        """Each arm's decisions, from the start of the last freeze to the next answer."""
        self._failed: set[int] = set()
        """Arms that alone went unanswered. Until their next answer, their decisions make no gap."""
        self._has_frozen_layer, self._gap, self._past = False, Gap(), PastGaps()
        self._long_gap: LongGap | None = None

    @property
    def lead(self) -> float:
        """The seconds of traffic that a batch of feedback usually covers. Delays include the wait
        for the next batch, so right after one, unanswered decisions count as older by this much."""
        return self._past.spans / max(self._past.decisions, 1.0)

    @property
    def is_frozen(self) -> bool:
        """Whether the policy is to choose from what it knew when the freeze began."""
        if (long_gap := self._long_gap) is None:
            return self._has_frozen_layer
        return (long_gap.stalled or not long_gap.answers) and abs(long_gap.lateness) > 1

    @property
    def probes(self) -> float:
        """The share of traffic that is to be spread over all arms."""
        past, length = self._past, self._gap.length
        if not self._has_frozen_layer or length < past.probe_length:
            return 0.0
        missing = length * past.answers / max(past.decisions, past.answers)
        return _PROBES / math.sqrt(1 + missing / _PROBES_FADE)

    def assume(self, answers: float, decisions: float) -> None:
        """Start from a rate of answers that was not seen here."""
        if answers >= 1:
            weight = min(_MOST_ASSUMED / answers, 1.0)
            self._past = PastGaps(float(weight * answers), float(weight * decisions))

    def follow(self, events: Events) -> list[Step]:
        """Follow a batch of events, and return the actions to take within it."""
        adds_default = (events.counted > 0) & ~np.isnan(events.default)
        columns = events.number, events.arm, events.heard, adds_default
        batch, start = _Batch._make([*(column.tolist() for column in columns), []]), 0
        for no_answers, group in groupby(np.isnan(events.after).tolist()):
            stop = start + len(list(group))
            (self._on_decisions if no_answers else self._on_answers)(batch, start, stop)
            start = stop
        return batch.steps

    def keep_arms(self, rows: Ints) -> None:
        """Go on with the arms in those old rows; -1 is a new arm."""
        old = list(enumerate(rows.tolist()))
        self._served = Counter({new: self._served[row] for new, row in old if row in self._served})
        self._failed = {new for new, row in old if row in self._failed}

    def arrays(self) -> dict[str, Floats]:
        return {
            "gap": np.array(astuple(self._gap), float),
            "usual": np.array(astuple(self._past), float),
            "stall": np.array(astuple(self._long_gap) if self._long_gap else (), float),
            "served": np.array(sorted(self._served.items()), float),
            "failed": np.array(sorted(self._failed), float),
            "held": np.array([self._has_frozen_layer], float),
        }

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        gap, past, long_gap = (arrays[name].tolist() for name in ("gap", "usual", "stall"))
        self._gap, self._past = Gap(*gap), PastGaps(*past)
        self._long_gap = LongGap(*long_gap) if long_gap else None
        self._served = Counter(dict(arrays["served"].astype(int).tolist()))
        self._failed = set(arrays["failed"].astype(int).tolist())
        self._has_frozen_layer = bool(arrays["held"][0])

    @property
    def _waiting(self) -> bool:
        """No answer has come since the freeze began."""
        return self._has_frozen_layer and self._long_gap is None

    @property
    def _busy(self) -> set[int]:
        counts = self._served.values()
        least = _BUSY * sum(count * count for count in counts) / max(sum(counts), 1)
        return {arm for arm, count in self._served.items() if count > least}

    def _on_decisions(self, batch: _Batch, start: int, stop: int) -> None:
        gap = self._gap
        gap.end = max(gap.end, max(batch.number[start:stop], default=-1) + 1)
        rows = list(compress(range(start, stop), batch.adds_default[start:stop]))
        if self._failed:
            rows = [row for row in rows if batch.arm[row] not in self._failed]
        if not rows:
            return
        if not (before := gap.length):
            gap.start, gap.first_time = batch.number[rows[0]], batch.heard[rows[0]]
        gap.length, gap.last_time = before + len(rows), batch.heard[rows[-1]]
        if not self.is_frozen and gap.length >= (limit := self._past.freeze_length):
            rows = rows[math.ceil(limit - before) - 1 :]
            place = rows[0] + 1
            if self._long_gap:
                self._end_stall(self._long_gap, Action.UNFREEZE, place, batch.steps)
                # That may have changed which of the remaining decisions count.
                gap.length = 0.0
                return self._on_decisions(batch, place, stop)
            self._has_frozen_layer = True
            self._served.clear()
            batch.steps.append(Step(place, Action.FREEZE, self.lead))
        if self._waiting:
            self._served.update(map(batch.arm.__getitem__, rows))

    def _on_answers(self, batch: _Batch, start: int, stop: int) -> None:
        gap = self._gap
        if self._waiting and gap.length > self._past.stall_length:
            self._long_gap = LongGap(gap.start, gap.end)
        elif self._waiting:
            self._past.spans += gap.length * max(gap.last_time - gap.first_time, 0.0)
            self._end_freeze(Action.UNFREEZE, start, batch.steps)
        if self._long_gap:
            self._long_gap.length += gap.length
            start = self._judge(self._long_gap, batch, start, stop)
        else:
            self._past.add(gap.length)
        if self._failed:
            self._failed.difference_update(batch.arm[start:stop])
        self._past.answers += stop - start
        gap.length = 0.0

    def _judge(self, long_gap: LongGap, batch: _Batch, start: int, stop: int) -> int:
        """The first answer to a later decision ends the freeze. Returns its row, or else `stop`."""
        busy = () if long_gap.stalled else self._busy
        for row, number in enumerate(batch.number[start:stop], start):
            # An arm that has failed may still be answered for what it did before the gap.
            if number < long_gap.start:
                continue
            if not long_gap.stalled and batch.arm[row] in busy:
                long_gap.stalled = True
                batch.steps.append(Step(row, Action.STALL, self.lead))
            if number >= long_gap.end:
                lost = long_gap.stalled and long_gap.lateness > 1
                action = Action.SKIP if lost else Action.UNFREEZE
                self._end_stall(long_gap, action, row, batch.steps)
                return row
            long_gap.answers += 1
            long_gap.numbers += number - long_gap.start
        return stop

    def _end_stall(self, long_gap: LongGap, action: Action, place: int, steps: list[Step]) -> None:
        longest, lost = self._past.stall_length, action is Action.SKIP
        # Halving the past lets a few stalls in a row become the usual thing.
        self._past = PastGaps(*(each / 2 for each in astuple(self._past)))
        self._past.add(longest if lost else long_gap.length, longest)
        self._past.answers += 1 if lost else max(long_gap.answers, 1)
        if not long_gap.stalled:
            self._failed |= self._busy
        self._long_gap = None
        self._end_freeze(action, place, steps)

    def _end_freeze(self, action: Action, place: int, steps: list[Step]) -> None:
        self._has_frozen_layer = False
        if action is Action.UNFREEZE and steps and steps[-1].action is Action.FREEZE:
            del steps[-1]
        else:
            steps.append(Step(place, action, self.lead))
