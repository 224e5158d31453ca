"""Puts waiting feedback into a draft, so that each event is counted once."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from service.domain import limits, outcomes
from service.domain.decisions import FeedbackRequest
from service.domain.errors import (
    ImpossibleTime,
    InvalidRequest,
    InvalidReward,
    ServiceError,
    UnknownDecision,
)
from service.serving.calls import Feedback, Void
from service.serving.draft import Draft
from service.serving.requests import time_text
from service.store.format.digests import LATEST, decision_event, digest_of, twin_of, unit_event
from service.store.format.ids import DecisionId
from service.store.format.records import (
    ANSWERED,
    CELL,
    EMPTY_CELL,
    FINAL,
    FORCED,
    SHOWN,
    UNNAMED_EVENT,
    VOID,
    Chunk,
    number_in,
)
from service.store.messages import Lookups

RECEIPTS: dict[str, dict[str, Any]] = {
    status: {"status": status} for status in ("applied", "duplicate", "late", "stale", "ignored")
}


def not_issued() -> UnknownDecision:
    return UnknownDecision(
        "decision_id: this service did not issue it; send it as /choose gave it."
    )


def add_lookups(wanted: Lookups, feedbacks: Sequence[Feedback], voids: Sequence[Void]) -> None:
    wanted.numbers.update(void.number for void in voids)
    for feedback in feedbacks:
        request, number = feedback.request, feedback.resolved
        unit, event_id = request.get("unit"), request.get("event_id")
        if id_ := feedback.id:
            wanted.numbers.add(number := id_.number)
        elif unit is not None:
            wanted.units.update(_unit_lookups(unit, request.get("time")))
            if event_id is not None:
                event = unit_event(unit, request.get("arm"), event_id)
                wanted.events.update((event, twin_of(event)))
        if event_id is not None and number is not None:
            wanted.events.add(decision_event(number, event_id))


def add_feedback(draft: Draft, feedbacks: Sequence[Feedback], clock_offset: float) -> None:
    """`clock_offset` takes the monotonic clock, in ms, to Redis's."""
    tallies, receipts = draft.tallies, draft.receipts
    for feedback in feedbacks:
        heard = int(feedback.received * 1000 + clock_offset)
        try:
            if feedback.recent and not draft.informed:
                _, _, chunk, number = feedback.recent
                status = _apply(draft, feedback.request, chunk, number, heard)
            elif id_ := feedback.id:
                status = _by_id(draft, feedback.request, id_, heard)
            else:
                status = _by_unit(draft, feedback, heard)
        except ServiceError as error:
            if isinstance(error, InvalidReward | ImpossibleTime):
                tallies["refused"] += 1
            draft.answers.append((feedback, error))
        else:
            # The tally makes even a duplicate a write, so it waits for the replicas as well.
            tallies[status] += 1
            receipts.append((feedback, RECEIPTS[status]))


def add_voids(draft: Draft, voids: Sequence[Void]) -> None:
    for void in voids:
        chunk = draft.facts.chunk_of(void.number)
        if chunk and chunk.token == void.token and draft.cell(void.number) == EMPTY_CELL:
            draft.change(chunk, void.number, CELL.pack(VOID, 0.0), draft.now)
        draft.tallies["void"] += 1
        draft.receipts.append((void, RECEIPTS["applied"]))


def _by_id(draft: Draft, request: FeedbackRequest, id_: DecisionId, heard: int) -> str:
    _, epoch, token, number, raw = id_
    if not draft.signer.issued(raw):
        raise not_issued()
    if epoch != draft.epoch:
        return "stale"
    chunk = draft.facts.chunk_of(number)
    if chunk is None or chunk.token != token:
        return "late" if number < draft.facts.first_kept else "stale"
    return _apply(draft, request, chunk, number, heard)


def _by_unit(draft: Draft, feedback: Feedback, heard: int) -> str:
    request = feedback.request
    unit, arm, time = request.get("unit") or "", request.get("arm"), request.get("time")
    rewarding = request.get("reward") is not None or request.get("rewards") is not None
    event_id = request.get("event_id") if rewarding else None
    event = event_id and unit_event(unit, arm, event_id)
    if event and draft.has_event(event):
        return "duplicate"
    members = [draft.facts.units.get(lookup) for lookup in _unit_lookups(unit, time)]
    top = max([number_in(member) for member in members if member], default=-1)
    if (chunk := draft.facts.chunk_of(top)) is None:
        before = " before that `time`" if time else ""
        raise UnknownDecision(f"unit: the log has no decision for {unit!r}{before}.")
    number = _slot(draft, chunk, top, arm)
    # With no `time` to place it, the retry of an event that missed would find a later decision.
    missed = twin_of(event) if event and time is None else None
    if missed and draft.has_event(missed):
        return "ignored" if chunk.flags(number) & FORCED else "late"
    # The same event may have come with the decision's id, which could not be asked until now.
    several = draft.experiment.aggregate != "first"
    if event and several and feedback.resolved != number and draft.cell(number)[0] & ANSWERED:
        feedback.resolved, draft.incomplete = number, True
    status = _apply(draft, request, chunk, number, heard)
    if kept := missed if status in ("late", "ignored") else event:
        draft.events[kept] = number
    return status


def _unit_lookups(unit: str, time: datetime | None) -> list[tuple[bytes, bytes]]:
    """For its latest drawn decision, and its latest forced one."""
    digest, before = digest_of(unit), LATEST
    if time is not None:
        # A time in whole seconds was probably cut short, and stands for any moment of that second.
        last = int(time.timestamp() * 1000 + 1e-3) + (0 if time.microsecond else 999)
        before = max(last + 1, 0).to_bytes(6)
    return [(digest, before), (twin_of(digest), before)]


def _slot(draft: Draft, chunk: Chunk, top: int, arm: str | None) -> int:
    if arm is None:
        return top
    member = draft.experiment.design.members.get(arm)
    for number in chunk.slate(top):
        if member and chunk.arm_and_probability(number)[0] == member.id:
            return number
    raise UnknownDecision(f"arm: that decision did not serve {arm!r}.")


def _apply(draft: Draft, request: FeedbackRequest, chunk: Chunk, number: int, heard: int) -> str:
    experiment, value, every_arm = draft.experiment, request.get("reward"), None
    if chunk.flags(number) & FORCED:
        return "ignored"
    flags, total = CELL.unpack(draft.cell(number))
    redefined = chunk.version != experiment.version
    if redefined and chunk.arm_and_probability(number)[0] not in experiment.row_of_id:
        return "duplicate" if flags & ANSWERED else "late"
    if (arm := request.get("arm")) and _slot(draft, chunk, number, arm) != number:
        raise InvalidRequest(f"arm: {arm!r} was in another slot; send that slot's decision_id.")
    time = request.get("time")
    happened = time.timestamp() * 1000 if time else heard
    if time and happened < chunk.time - 1000 * limits.SKEW_SECONDS:
        raise ImpossibleTime(
            f"time: {time.isoformat()} is before its decision, which was made at "
            f"{time_text(chunk.time)}. Check the time's zone and unit, and the sender's clock."
        )
    late = happened > chunk.deadline
    if (given := request.get("rewards")) is not None:
        value, every_arm, clipped = outcomes.full_rewards(experiment, chunk, number, given)
    elif value is None:
        if flags & (SHOWN | ANSWERED) or late:
            return "duplicate" if flags & (SHOWN | ANSWERED) else "late"
        draft.change(chunk, number, CELL.pack(SHOWN, 0.0), heard)
        return "applied"
    elif experiment.needs_full_feedback:
        raise InvalidReward(
            f"reward: {experiment.policy.name} needs full feedback; send `rewards` for every arm."
        )
    else:
        sent, value = value, outcomes.accepted(experiment, value)
        clipped = value != sent

    aggregate, event = experiment.aggregate, None
    if aggregate == "first" or (flags & FINAL and flags & ANSWERED):
        counted = flags & ANSWERED
    elif (event_id := request.get("event_id")) is None:
        counted = flags & UNNAMED_EVENT
    else:
        counted = draft.has_event(event := decision_event(number, event_id))
    if counted or late:
        return "duplicate" if counted else "late"

    if flags & ANSWERED:
        value = total + value if aggregate == "sum" else max(total, value)
    flags = flags & (SHOWN | UNNAMED_EVENT) | ANSWERED | (0 if event else UNNAMED_EVENT)
    if aggregate == "first":
        flags |= FINAL
    elif not experiment.reward.holds(value):
        flags, clipped = flags | experiment.range_flags, True
    if event:
        draft.events[event] = number
    if clipped:
        draft.tallies["clipped"] += 1
    draft.change(chunk, number, CELL.pack(flags, value), heard, every_arm)
    return "applied"
