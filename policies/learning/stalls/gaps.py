"""Following the gaps between answers, to say when a hold begins and how it ends.

The steps follow from the order of events, and not from how they were cut into batches. So every
worker takes the same ones.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from enum import Enum, auto
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from policies.core.problem import Floats, Ints
from policies.learning.events import Events
from policies.learning.stalls.sums import Backlog, Usual

_MOST_ASSUMED = 20.0
"""The answers that a rate from elsewhere is worth."""
_BUSY = 0.25
"""Of the traffic that a typical decision's arm had in the gap. An arm with less was only probed."""
_PROBES, _PROBES_FADE = 0.04, 1000.0
"""The share of traffic for probes. It falls once about so many answers are missing."""


class Action(Enum):
    HOLD = auto()
    STALL = auto()
    """The gap has proved to be a stall."""
    RELEASE = auto()
    SKIP = auto()
    """Release, and go on as if the decisions since the hold began had not been made."""


class Step(NamedTuple):
    place: int
    """It follows this many of the batch's events."""
    action: Action
    lead: float
    """`Gaps.lead` at that place."""


class _Batch(NamedTuple):
    """Events in order of arrival. As lists, since most runs of them are too short for numpy."""

    number: list[int]
    arm: list[int]
    heard: list[float]
    silent: list[bool]
    steps: list[Step]


@dataclass
class _Gap:
    start: float = 0.0
    end: float = 0.0
    """The numbers of its first decision and of the next to be made."""
    length: float = 0.0
    """Its decisions whose silence counts."""
    first: float = 0.0
    last: float = 0.0
    """Their times."""


class Gaps:
    def __init__(self) -> None:
        self._served: Counter[int] = Counter()
        """Each arm's decisions, from the start of the last hold to the next answer."""
        self._failed: set[int] = set()
        """Arms that alone were silent, until they are heard again. Their silence is no gap."""
        self._held, self._gap, self._usual = False, _Gap(), Usual()
        self._backlog: Backlog | None = None

    @property
    def lead(self) -> float:
        """The seconds of traffic that a batch of feedback usually covers. Delays include the wait
        for the next batch, so right after one, a silence says as much as an older one would."""
        return self._usual.spans / max(self._usual.decisions, 1.0)

    @property
    def holds_course(self) -> bool:
        """Whether the policy is to choose from what it knew when the hold began."""
        if (backlog := self._backlog) is None:
            return self._held
        return (backlog.stalled or not backlog.answers) and abs(backlog.lateness) > 1

    @property
    def probes(self) -> float:
        """The share of traffic that is to be spread over all arms."""
        usual, length = self._usual, self._gap.length
        if not self._held or length < usual.overdue:
            return 0.0
        missing = length * usual.answers / max(usual.decisions, usual.answers)
        return _PROBES / math.sqrt(1 + missing / _PROBES_FADE)

    def assume(self, answers: float, decisions: float) -> None:
        """Start from a rate of answers that was not seen here."""
        if answers >= 1:
            weight = min(_MOST_ASSUMED / answers, 1.0)
            self._usual = Usual(float(weight * answers), float(weight * decisions))

    def follow(self, events: Events) -> list[Step]:
        """Take in a batch, and say what to do on the way."""
        columns = events.number, events.arm, events.heard, events.starts_silence
        number, arm, heard, silent = (column.tolist() for column in columns)
        batch, start = _Batch(number, arm, heard, silent, []), 0
        for no_answers, group in groupby(np.isnan(events.after).tolist()):
            stop = start + len(list(group))
            (self._decide if no_answers else self._answer)(batch, start, stop)
            start = stop
        return batch.steps

    def keep_arms(self, rows: Ints) -> None:
        """Go on with the arms in those old rows; -1 is a new arm."""
        old = list(enumerate(rows.tolist()))
        self._served = Counter({new: self._served[row] for new, row in old if row in self._served})
        self._failed = {new for new, row in old if row in self._failed}

    def arrays(self) -> dict[str, Floats]:
        parts: dict[str, _Gap | Usual | Backlog | None]
        parts = {"gap": self._gap, "usual": self._usual, "stall": self._backlog}
        sums = {
            name: np.array(astuple(part) if part else (), float) for name, part in parts.items()
        }
        return sums | {
            "served": np.array(sorted(self._served.items()), float),
            "failed": np.array(sorted(self._failed), float),
            "held": np.array([self._held], float),
        }

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        gap, usual, backlog = (arrays[name].tolist() for name in ("gap", "usual", "stall"))
        self._gap, self._usual = _Gap(*gap), Usual(*usual)
        self._backlog = Backlog(*backlog) if backlog else None
        self._served = Counter(dict(arrays["served"].astype(int).tolist()))
        self._failed = set(arrays["failed"].astype(int).tolist())
        self._held = bool(arrays["held"][0])

    @property
    def _waiting(self) -> bool:
        """Nothing has been heard since the hold began."""
        return self._held and self._backlog is None

    @property
    def _busy(self) -> set[int]:
        counts = self._served.values()
        least = _BUSY * sum(count * count for count in counts) / max(sum(counts), 1)
        return {arm for arm, count in self._served.items() if count > least}

    def _decide(self, batch: _Batch, start: int, stop: int) -> None:
        gap = self._gap
        gap.end = max(gap.end, max(batch.number[start:stop], default=-1) + 1)
        silent = list(compress(range(start, stop), batch.silent[start:stop]))
        if self._failed:
            silent = [row for row in silent if batch.arm[row] not in self._failed]
        if not silent:
            return
        if not (before := gap.length):
            gap.start, gap.first = batch.number[silent[0]], batch.heard[silent[0]]
        gap.length, gap.last = before + len(silent), batch.heard[silent[-1]]
        if not self.holds_course and gap.length >= (grace := self._usual.grace):
            silent = silent[math.ceil(grace - before) - 1 :]
            place = silent[0] + 1
            if self._backlog:
                self._end_stall(self._backlog, Action.RELEASE, place, batch.steps)
                # That may have changed which of the remaining decisions count.
                gap.length = 0.0
                return self._decide(batch, place, stop)
            self._held = True
            self._served.clear()
            batch.steps.append(Step(place, Action.HOLD, self.lead))
        if self._waiting:
            self._served.update(map(batch.arm.__getitem__, silent))

    def _answer(self, batch: _Batch, start: int, stop: int) -> None:
        gap = self._gap
        if self._waiting and gap.length > self._usual.longest:
            self._backlog = Backlog(gap.start, gap.end)
        elif self._waiting:
            self._usual.spans += gap.length * max(gap.last - gap.first, 0.0)
            self._end_hold(Action.RELEASE, start, batch.steps)
        if self._backlog:
            self._backlog.length += gap.length
            start = self._judge(self._backlog, batch, start, stop)
        else:
            self._usual.add(gap.length)
        if self._failed:
            self._failed.difference_update(batch.arm[start:stop])
        self._usual.answers += stop - start
        gap.length = 0.0

    def _judge(self, backlog: Backlog, batch: _Batch, start: int, stop: int) -> int:
        """The first answer to a later decision ends the hold. Returns its row, or else `stop`."""
        busy = () if backlog.stalled else self._busy
        for row, number in enumerate(batch.number[start:stop], start):
            # An arm that has failed may still be answered for what it did before the gap.
            if number < backlog.start:
                continue
            if not backlog.stalled and batch.arm[row] in busy:
                backlog.stalled = True
                batch.steps.append(Step(row, Action.STALL, self.lead))
            if number >= backlog.end:
                lost = backlog.stalled and backlog.lateness > 1
                self._end_stall(backlog, Action.SKIP if lost else Action.RELEASE, row, batch.steps)
                return row
            backlog.answers += 1
            backlog.numbers += number - backlog.start
        return stop

    def _end_stall(self, backlog: Backlog, action: Action, place: int, steps: list[Step]) -> None:
        longest, lost = self._usual.longest, action is Action.SKIP
        # Halving the past lets a few stalls in a row become the usual thing.
        self._usual = Usual(*(each / 2 for each in astuple(self._usual)))
        self._usual.add(longest if lost else backlog.length, longest)
        self._usual.answers += 1 if lost else max(backlog.answers, 1)
        if not backlog.stalled:
            self._failed |= self._busy
        self._backlog = None
        self._end_hold(action, place, steps)

    def _end_hold(self, action: Action, place: int, steps: list[Step]) -> None:
        self._held = False
        if action is Action.RELEASE and steps and steps[-1].action is Action.HOLD:
            del steps[-1]
        else:
            steps.append(Step(place, action, self.lead))
