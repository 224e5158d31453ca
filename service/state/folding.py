"""From journal entries to the arrays that policies and estimators learn from."""

from collections.abc import Sequence

import numpy as np

from policies.core.problem import Bools, Floats, Ints
from policies.learning.events import Events
from policies.learning.windows import bucket_of
from service.state.experiment import Experiment
from service.store.format.changes import CHANGE_BYTES, ChangeDetails, ChangeRows, unpack_rewards
from service.store.format.journal import Traffic
from service.store.format.records import Chunk

NO_DETAILS = ChangeDetails()


def details_of(experiment: Experiment, chunk: Chunk, number: int, counting: bool) -> ChangeDetails:
    """`counting` says that the decision starts or stops counting, when estimators need more."""
    _, context, eligible, price_and_cost, item = chunk.details(number)
    price, cost = price_and_cost or (1.0, 0.0)
    position = chunk.position(number)
    if not experiment.uses_context:
        context = None
    if experiment.policy.separable:
        eligible = eligible if counting and not position else None
        return ChangeDetails(context, eligible, (), price - cost, None, item)
    above = [chunk.arm(each) for each in range(number - position, number)]
    return ChangeDetails(context, eligible, above, price - cost)


class UnfoldedTraffic:
    """New decisions, and changes to outcomes, that have not been added to the sums yet."""

    def __init__(self) -> None:
        self.events = 0
        self._chunks: list[Chunk] = []
        self._decisions = 0
        self._changed: list[Traffic] = []
        self._decisions_before: list[int] = []
        """For each of `_changed`, how many of the new decisions came before it."""

    def add(self, traffic: Traffic, chunks: Sequence[Chunk]) -> None:
        if traffic.changes:
            self._changed.append(traffic)
            self._decisions_before.append(self._decisions)
        decisions = chunks[-1].end - chunks[0].first if chunks else 0
        self._chunks += chunks
        self._decisions += decisions
        self.events += decisions + len(traffic.changes) // CHANGE_BYTES

    def to_events(self, experiment: Experiment) -> tuple[Events, list[ChangeDetails]] | None:
        """The events, and their details if any has them.

        None if there is nothing to learn: forced decisions and forgotten arms are left out.
        """
        rows = ChangeRows.of(self._chunks, [traffic.changes for traffic in self._changed])
        arm, order = experiment.rows_of(rows["arm"]), self._journal_order()
        kept = order[((arm >= 0) & ~rows.forced)[order]]
        if not len(kept):
            return None
        named_arms = bool((rows.restricted & (rows["position"] == 0)).any())
        details = []
        if experiment.needs_details or named_arms or any(each.details for each in self._changed):
            details = list(map(self._details(experiment).__getitem__, kept.tolist()))
        rows, created = rows.take(kept), kept < self._decisions
        time, wait = rows["time"] / 1000, (rows["sticky"] + rows["window"]) / 1000
        counted, unconfirmed = _count_changes(rows, created)
        full = np.array([each.rewards is not None for each in details], dtype=np.bool_)
        return Events(
            number=rows["number"].astype(np.int64),
            time=time,
            arm=arm[kept],
            probability=rows["probability"].astype(np.float64),
            least=rows["least"].astype(np.float64),
            restricted=rows.restricted,
            held_out=rows.held_out,
            position=rows["position"].astype(np.int64),
            margin=np.array([each.margin for each in details]) if details else np.ones(len(kept)),
            default=rows["default"].astype(np.float64),
            counted=counted,
            before=rows.before.rewards(experiment.ranges),
            after=rows.after.rewards(experiment.ranges),
            created=created,
            heard=rows["heard"] / 1000,
            deadline=time + wait,
            bucket=bucket_of(time + wait, wait, rows["buckets"].astype(np.float64)),
            note=rows["note"].astype(np.float64),
            exposure=rows["exposure"].astype(np.float64),
            eligible=_eligible(experiment, rows, details)
            if named_arms or not experiment.policy.separable
            else None,
            contexts=experiment.context_arrays([each.context for each in details]),
            rewards=_full_rewards(experiment, details) if full.any() else None,
            full=full if full.any() else None,
            with_control=rows.with_control,
            unconfirmed=unconfirmed,
        ), details

    def _journal_order(self) -> Ints:
        """`ChangeRows` has the new decisions first. This puts each change back where it came."""
        sizes = [len(traffic.changes) // CHANGE_BYTES for traffic in self._changed]
        places = np.repeat(self._decisions_before, sizes) - 0.5
        return np.append(np.arange(self._decisions), places).argsort(kind="stable")

    def _details(self, experiment: Experiment) -> list[ChangeDetails]:
        details = [
            details_of(experiment, chunk, number, counting=True)
            for chunk in self._chunks
            for number in range(chunk.first, chunk.end)
        ]
        for traffic in self._changed:
            details += traffic.details or [NO_DETAILS] * (len(traffic.changes) // CHANGE_BYTES)
        return details


def _count_changes(rows: ChangeRows, created: Bools) -> tuple[Floats, int]:
    """Whether each decision starts (1) or stops (-1) counting; and how many more are unconfirmed.

    A decision counts unless it is void, or still needs to be confirmed.
    """
    alive_before, alive_after = ~(rows.before.void | created), ~rows.after.void
    waited = alive_before & rows["confirm"] & ~rows.before.confirmed
    waits = alive_after & rows["confirm"] & ~rows.after.confirmed
    counted = (alive_after & ~waits).astype(np.float64) - (alive_before & ~waited)
    return counted, int(np.count_nonzero(waits) - np.count_nonzero(waited))


def _eligible(experiment: Experiment, rows: ChangeRows, details: Sequence[ChangeDetails]) -> Bools:
    """The arms that each decision was drawn from. One row, if they are the same for all."""
    versions, version_of = np.unique(rows["version"], return_inverse=True)
    masks = np.array(
        [
            experiment.available if v == experiment.version else experiment.available_at(v)
            for v in versions.tolist()
        ]
    )
    restricted = rows.restricted.nonzero()[0].tolist()
    if len(masks) == 1 and not restricted:
        return masks
    masks = masks[version_of]
    for index in restricted:
        if eligible := details[index].eligible:
            masks[index] = experiment.mask_of(eligible)
        if above := details[index].above:
            masks[index, [experiment.row_of_id[x] for x in above if x in experiment.row_of_id]] = 0
    return masks


def _full_rewards(experiment: Experiment, details: Sequence[ChangeDetails]) -> Floats:
    given = [unpack_rewards(*each.rewards) for each in details if each.rewards is not None]
    # The extra column takes the rewards of forgotten arms, whose row is -1.
    rewards = np.full((len(given), len(experiment.ids) + 1), np.nan)
    for row, (ids, values) in zip(rewards, given, strict=True):
        row[experiment.rows_of(ids)] = values
    return rewards[:, :-1]
