"""From journal entries to the arrays that policies and estimators learn from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Bools, Floats, Ints
from policies.learning.events import Events
from policies.learning.windows import bucket_of
from service.state.experiment import Experiment
from service.store.format import records
from service.store.format.journal import CHANGE, Entry
from service.store.format.records import (
    ANSWERED,
    FORCED,
    HELD_OUT,
    RESTRICTED,
    SHOWN,
    VOID,
    WITHOUT_CONTROL,
    Chunk,
)

_CHANGE_BYTES = CHANGE.itemsize


class Lesson(NamedTuple):
    """What learning needs of a decision beyond its record."""

    context: Any = None
    eligible: bytes | None = None
    above: Sequence[int] = ()
    """The arms in the slots above."""
    margin: float = 1.0
    rewards: tuple[bytes, bytes] | None = None
    """Full feedback: the arms' ids, and their rewards as doubles."""


def lesson_of(experiment: Experiment, chunk: Chunk, number: int, counting: bool) -> Lesson:
    """`counting` says that the decision starts or stops counting, when estimators need more."""
    _, context, eligible, prices = chunk.details(number)
    margin = prices[0] - prices[1] if prices else 1.0
    if not experiment.problem.has_context:
        context = None
    if experiment.policy.separable:
        return Lesson(
            context, eligible if counting and not chunk.position(number) else None, (), margin
        )
    slots = range(number - chunk.position(number), number)
    return Lesson(context, eligible, [chunk.arm_and_probability(n)[0] for n in slots], margin)


class Backlog:
    """Traffic that waits to be folded in."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.changes: list[bytes] = []
        self.lessons: dict[int, Sequence[Any]] = {}
        """By place in `changes`."""
        self.made_before: list[int] = []
        """For each of `changes`, how many of the new decisions came before it."""
        self._made = self.events = 0

    def add(self, entry: Entry) -> list[Chunk]:
        """Returns the entry's new decisions."""
        packed_chunks, changes, lessons, _, _ = entry.content
        end, chunks = entry.first, []
        for packed in packed_chunks:
            end += records.count_in(packed)
            chunks.append(Chunk(end, records.TIME.pack(entry.time) + packed))
        self.chunks += chunks
        if lessons:
            self.lessons[len(self.changes)] = lessons
        if changes:
            self.changes.append(changes)
            self.made_before.append(self._made)
        self._made += end - entry.first
        self.events += end - entry.first + len(changes) // _CHANGE_BYTES
        return chunks

    def order(self) -> Ints:
        """Of the new decisions followed by the changes, the rows in the order of the journal."""
        sizes = [len(changes) // _CHANGE_BYTES for changes in self.changes]
        places = np.append(np.arange(self._made), np.repeat(self.made_before, sizes) - 0.5)
        return places.argsort(kind="stable")


def events_of(experiment: Experiment, backlog: Backlog) -> Events | None:
    chunks = backlog.chunks
    made = _rows_of(chunks)
    rows = np.frombuffer(b"".join([made, *backlog.changes]), CHANGE)
    created = np.arange(len(rows)) < len(made) // _CHANGE_BYTES
    lessons: list[Any] = []
    named_arms = (rows["flags"] & RESTRICTED > 0) & (rows["position"] == 0)
    if experiment.needs_lessons or backlog.lessons or named_arms.any():
        lessons = [lesson_of(experiment, c, n, True) for c in chunks for n in range(c.first, c.end)]
        for place, changes in enumerate(backlog.changes):
            lessons += backlog.lessons.get(place) or [Lesson()] * (len(changes) // _CHANGE_BYTES)
    arm = experiment.rows_of(rows["arm"])
    kept = backlog.order()
    kept = kept[((arm >= 0) & (rows["flags"] & FORCED == 0))[kept]]
    rows, arm, created = rows.take(kept), arm[kept], created[kept]
    lessons = lessons and [lessons[row] for row in kept.tolist()]
    if not len(rows):
        return None

    time, wait = rows["time"] / 1000, (rows["sticky"] + rows["window"]) / 1000
    confirm, flags = rows["confirm"], rows["flags"]
    full = np.array([lesson[4] is not None for lesson in lessons], dtype=np.bool_)
    return Events(
        number=rows["number"].astype(np.int64),
        time=time,
        arm=arm,
        probability=rows["probability"].astype(np.float64),
        least=rows["least"].astype(np.float64),
        restricted=flags & RESTRICTED > 0,
        held_out=flags & HELD_OUT > 0,
        position=rows["position"].astype(np.int64),
        margin=np.array([lesson[3] for lesson in lessons]) if lessons else np.ones(len(rows)),
        default=rows["default"].astype(np.float64),
        counted=_counts(rows["now"], confirm) - _counts(rows["was"], confirm) * ~created,
        before=experiment.rewards_in(rows["was"], rows["before"]),
        after=experiment.rewards_in(rows["now"], rows["after"]),
        created=created,
        heard=rows["heard"] / 1000,
        deadline=time + wait,
        bucket=bucket_of(time + wait, wait, rows["buckets"].astype(np.float64)),
        note=rows["note"].astype(np.float64),
        exposure=rows["exposure"].astype(np.float64),
        eligible=_eligible(experiment, rows, lessons)
        if named_arms.any() or not experiment.policy.separable
        else None,
        contexts=experiment.contexts.arrays([lesson[0] for lesson in lessons])
        if experiment.problem.has_context
        else None,
        rewards=_full_rewards(experiment, lessons) if full.any() else None,
        full=full if full.any() else None,
        with_control=flags & WITHOUT_CONTROL == 0,
        unconfirmed=_unconfirmed(rows["now"][confirm])
        - _unconfirmed(rows["was"][confirm & ~created]),
    )


def _rows_of(chunks: Sequence[Chunk]) -> bytes:
    """New decisions, laid out as changes from an empty cell to an empty cell."""
    if not chunks:
        return b""
    counts = [chunk.end - chunk.first for chunk in chunks]
    head, record = records.HEAD_BYTES, records.RECORD_BYTES
    rows = np.zeros(sum(counts), CHANGE)
    raw = rows.view(np.uint8).reshape(len(rows), -1)
    heads = np.frombuffer(b"".join([chunk.head for chunk in chunks]), np.uint8)
    raw[:, :head] = heads.reshape(-1, head).repeat(counts, axis=0)
    packed = np.frombuffer(b"".join([chunk.records for chunk in chunks]), np.uint8)
    raw[:, head : head + record] = packed.reshape(-1, record)
    rows["number"], rows["heard"] = np.arange(chunks[0].first, chunks[-1].end), rows["time"]
    return rows.tobytes()


def _counts(flags: NDArray[np.uint8], confirm: Bools) -> Floats:
    counts: Bools = (flags & VOID == 0) & (~confirm | (flags & (SHOWN | ANSWERED) > 0))
    return counts.astype(np.float64)


def _unconfirmed(flags: NDArray[np.uint8]) -> int:
    return len(flags) - int(np.count_nonzero(flags & (VOID | SHOWN | ANSWERED)))


def _eligible(experiment: Experiment, rows: Any, lessons: Sequence[Any]) -> Bools:
    versions, version_of = np.unique(rows["version"], return_inverse=True)
    now = experiment.design.version
    masks = np.array(
        [
            experiment.available if v == now else experiment.available_at(v)
            for v in versions.tolist()
        ]
    )
    restricted = (rows["flags"] & RESTRICTED).nonzero()[0].tolist()
    if len(masks) == 1 and not restricted:
        return masks
    masks = masks[version_of]
    for index in restricted:
        _, eligible, above, _, _ = lessons[index]
        if eligible:
            masks[index] = experiment.mask_of(eligible)
        if above:
            masks[index, [experiment.row_of_id[x] for x in above if x in experiment.row_of_id]] = 0
    return masks


def _full_rewards(experiment: Experiment, lessons: Sequence[Any]) -> Floats:
    given = [lesson[4] for lesson in lessons if lesson[4] is not None]
    rewards = np.full((len(given), len(experiment.ids) + 1), np.nan)
    for row, (ids, values) in zip(rewards, given, strict=True):
        row[experiment.rows_of(records.unpack_ids(ids))] = np.frombuffer(values)
    return rewards[:, :-1]
