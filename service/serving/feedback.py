"""Adds waiting feedback to a draft: finds each message's decision, and counts its event once."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, get_args

import numpy as np

from service.domain import limits
from service.domain.decisions import FeedbackRequest
from service.domain.errors import (
    ImpossibleTime,
    InvalidRequest,
    InvalidReward,
    ServiceError,
    UnknownDecision,
)
from service.domain.outcomes import Status, accepted, apply_event, has_reward
from service.domain.parsing import suggestion
from service.serving.calls import QueuedFeedback
from service.serving.draft import Draft
from service.serving.requests import misplaced_item, time_text
from service.state.experiment import Experiment
from service.store.format import indexes
from service.store.format.changes import pack_rewards
from service.store.format.ids import DecisionId
from service.store.format.items import id_in
from service.store.format.records import Chunk
from service.store.messages import Lookups

RECEIPTS: dict[str, dict[str, Any]] = {status: {"status": status} for status in get_args(Status)}


def not_issued() -> UnknownDecision:
    return UnknownDecision(
        "decision_id: this service did not issue it; send it as /choose gave it."
    )


def add_feedback_lookups(wanted: Lookups, waiting: Sequence[QueuedFeedback]) -> None:
    for queued in waiting:
        request, number = queued.request, queued.resolved
        unit, event_id = request.get("unit"), request.get("event_id")
        if id_ := queued.id:
            wanted.numbers.add(number := id_.number)
        elif unit is not None:
            wanted.units.update(_unit_lookups(unit, request))
            if event_id is not None:
                event = _unit_event(unit, request, event_id)
                wanted.events.update((event, indexes.not_counted(event)))
        if event_id is not None and number is not None:
            wanted.events.add(indexes.decision_event(number, event_id))


def add_feedback(draft: Draft, waiting: Sequence[QueuedFeedback], clock_offset: float) -> None:
    tallies, receipts = draft.tallies, draft.receipts
    for queued in waiting:
        heard = int(queued.received * 1000 + clock_offset)
        try:
            if queued.recent and draft.guessed:
                recent, number = queued.recent
                status = _record(draft, queued.request, recent.chunk, number, heard)
            elif id_ := queued.id:
                status = _by_id(draft, queued.request, id_, heard)
            else:
                status = _by_unit(draft, queued, heard)
        except ServiceError as error:
            if isinstance(error, InvalidReward | ImpossibleTime):
                tallies["refused"] += 1
            draft.answers.append((queued, error))
        else:
            # The tally makes even a duplicate a write, so it waits for the replicas as well.
            tallies[status] += 1
            receipts.append((queued, RECEIPTS[status]))


def _by_id(draft: Draft, request: FeedbackRequest, id_: DecisionId, heard: int) -> Status:
    if not draft.signer.issued(id_.raw):
        raise not_issued()
    if id_.epoch != draft.epoch:
        return "stale"
    chunk = draft.found.chunk_of(id_.number)
    if chunk is None or chunk.token != id_.token:
        return "late" if id_.number < draft.found.first_kept else "stale"
    return _record(draft, request, chunk, id_.number, heard)


def _by_unit(draft: Draft, queued: QueuedFeedback, heard: int) -> Status:
    request = queued.request
    unit, arm, time = request.get("unit") or "", request.get("arm"), request.get("time")
    event_id = request.get("event_id") if has_reward(request) else None
    if bool(product := request.get("item")) != bool(draft.experiment.price_rules):
        raise misplaced_item(draft.experiment, "the product's id with `unit`")
    event = event_id and _unit_event(unit, request, event_id)
    if event and draft.has_event(event):
        return "duplicate"
    entries = [draft.found.units.get(lookup) for lookup in _unit_lookups(unit, request)]
    top = max([indexes.number_in(entry) for entry in entries if entry], default=-1)
    if (chunk := draft.found.chunk_of(top)) is None:
        before = " before that `time`" if time else ""
        on = f" on item {product!r}" if product else ""
        raise UnknownDecision(f"unit: the log has no decision for {unit!r}{on}{before}.")
    number = top if arm is None else _slot_of(draft.experiment, chunk, top, arm)
    # Without a `time`, the retry of an event that was not counted could find a later decision.
    # So such an event is remembered too.
    not_counted = indexes.not_counted(event) if event and time is None else None
    if not_counted and draft.has_event(not_counted):
        return "ignored" if chunk.forced(number) else "late"
    # The same event may have come with the decision's id, which is only now known.
    unchecked = event and draft.experiment.rules.aggregate != "first" and queued.resolved != number
    if unchecked and draft.outcome(number).total is not None:
        queued.resolved, draft.needs_another_read = number, True
    status = _record(draft, request, chunk, number, heard)
    if digest := not_counted if status in ("late", "ignored") else event:
        draft.events[digest] = number
    return status


def _record(
    draft: Draft, request: FeedbackRequest, chunk: Chunk, number: int, heard: int
) -> Status:
    """Check the message against its decision, and put what `apply_event` says in the draft."""
    if chunk.forced(number):
        return "ignored"
    experiment, before = draft.experiment, draft.outcome(number)
    if chunk.version != experiment.version and chunk.arm(number) not in experiment.row_of_id:
        return "late" if before.total is None else "duplicate"  # its arm has been forgotten
    if (arm := request.get("arm")) and _slot_of(experiment, chunk, number, arm) != number:
        raise InvalidRequest(f"arm: {arm!r} was in another slot; send that slot's decision_id.")
    if (product := request.get("item")) and product != id_in(chunk.details(number).item):
        raise InvalidRequest(f"item: that decision did not price {product!r}.")
    time = request.get("time")
    late = (_checked_time(time, chunk) if time else heard) > chunk.deadline

    rules, reward, rewards, clipped = experiment.rules, request.get("reward"), None, False
    if (given := request.get("rewards")) is not None:
        reward, rewards, clipped = _full_feedback(experiment, chunk, number, given)
    elif reward is not None:
        if experiment.needs_full_feedback:
            raise InvalidReward(
                f"reward: {experiment.policy.name} needs full feedback; "
                "send `rewards` for every arm."
            )
        if rules.binary_for or not rules.low <= reward <= rules.high:
            sent, reward = reward, accepted(rules, reward)
            clipped = reward != sent

    event = seen = None
    if rules.aggregate != "first" and reward is not None and (name := request.get("event_id")):
        seen = draft.has_event(event := indexes.decision_event(number, name))
    status, after = apply_event(before, reward, rules, late, seen)
    if status == "applied":
        draft.change(chunk, number, before, after, heard, rewards)
        if event:
            draft.events[event] = number
        if clipped or after.clipped_to:
            draft.tallies["clipped"] += 1
    return status


def _checked_time(time: datetime, chunk: Chunk) -> float:
    """The time in ms. Raises if it is too long before the decision."""
    if (happened := time.timestamp() * 1000) < chunk.time - 1000 * limits.SKEW_SECONDS:
        raise ImpossibleTime(
            f"time: {time.isoformat()} is before its decision, which was made at "
            f"{time_text(chunk.time)}. Check the time's zone and unit, and the sender's clock."
        )
    return happened


def _full_feedback(
    experiment: Experiment, chunk: Chunk, number: int, given: dict[str, float]
) -> tuple[float, tuple[bytes, bytes], bool]:
    """The served arm's reward, the rewards of all eligible arms, and whether any was clipped."""
    if experiment.price_rules:
        raise InvalidReward("rewards: a catalogue takes only `reward`, the quantity sold.")
    if experiment.rules.aggregate != "first":
        raise InvalidReward("rewards: full feedback needs reward.aggregate: first.")
    if unknown := given.keys() - experiment.row_of.keys():
        name = min(unknown)
        hint = suggestion(name, experiment.listed)
        raise InvalidReward(f"rewards.{name}: there is no such arm{hint}.")
    named = chunk.details(number).eligible
    eligible = experiment.mask_of(named) if named else experiment.available_at(chunk.version)
    served = experiment.row_of_id[chunk.arm(number)]
    rows = sorted({served, *np.flatnonzero(eligible).tolist()})
    names = [experiment.arms[row].name for row in rows]
    if missing := [name for name in names if name not in given]:
        raise InvalidReward(
            f"rewards.{missing[0]}: is missing. Full feedback needs every arm that was eligible."
        )
    values = [accepted(experiment.rules, given[name], f"rewards.{name}") for name in names]
    clipped = values != [given[name] for name in names]
    return values[rows.index(served)], pack_rewards(experiment.ids[rows], values), clipped


def _unit_event(unit: str, request: FeedbackRequest, event_id: str) -> bytes:
    return indexes.unit_event(unit, request.get("item") or request.get("arm"), event_id)


def _unit_lookups(unit: str, request: FeedbackRequest) -> list[indexes.UnitLookup]:
    """The lookups for the unit's latest drawn decision, and for its latest forced one."""
    before, time, product = None, request.get("time"), request.get("item")
    if time is not None:
        # A time in whole seconds was probably cut short, and stands for any moment of that second.
        before = int(time.timestamp() * 1000 + 1e-3) + (1 if time.microsecond else 1000)
    digests = (indexes.unit_digest(unit, forced, product) for forced in (False, True))
    return [indexes.latest_of(digest, before) for digest in digests]


def _slot_of(experiment: Experiment, chunk: Chunk, number: int, arm: str) -> int:
    """The number of the decision that served this arm, in the slate that has `number`."""
    stored = experiment.stored.members.get(arm)
    for slot in chunk.slate(number):
        if stored and chunk.arm(slot) == stored.id:
            return slot
    raise UnknownDecision(f"arm: that decision did not serve {arm!r}.")
