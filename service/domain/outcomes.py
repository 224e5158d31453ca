"""A decision's outcome, and the rule for what one feedback event does to it."""

from functools import lru_cache
from typing import Literal, NamedTuple

from service.domain.decisions import FeedbackRequest
from service.domain.errors import InvalidRequest, InvalidReward

Status = Literal["applied", "duplicate", "late", "stale", "ignored"]
"""What became of a feedback message."""


class Outcome(NamedTuple):
    """What is known so far of one decision's result."""

    total: float | None = None
    """Its events, combined but not clipped. None while it is unanswered."""
    shown: bool = False
    final: bool = False
    """It was answered under `aggregate: first`, which keeps no event ids. If the rule changes
    later, a retry of that event could not be told from a new one, so no more are taken."""
    had_unnamed_event: bool = False
    """One event without an `event_id` can count. A second is taken for a retry."""
    clipped_to: int = 0
    """If the total is out of range, that range's key in `StoredDefinition.ranges`."""
    void: bool = False
    """Its caller got a fallback instead, so it does not count."""
    repeated: bool = False
    """It was served again to a later caller, so it must not be voided."""


UNANSWERED, SHOWN = Outcome(), Outcome(shown=True)
VOID, REPEATED = Outcome(void=True), Outcome(repeated=True)


class RewardRules(NamedTuple):
    """The fields of a definition's `reward` that events need. A tuple is quicker to read."""

    aggregate: Literal["first", "sum", "max"] = "first"
    low: float = 0.0
    high: float = 1.0
    clip: bool = False
    range_key: int = 1
    binary_for: str | None = None
    """The policy's name, if it takes only the two ends of the range."""


@lru_cache(maxsize=256)  # Most events are one of a few, such as a first click.
def apply_event(
    before: Outcome, reward: float | None, rules: RewardRules, late: bool, seen: bool | None
) -> tuple[Status, Outcome]:
    """The event's status, and the outcome after it. Only `applied` changes the outcome.

    With no `reward`, the event says only that the decision was shown. `seen` is whether its
    `event_id` has been counted already, or None if it has none. A retry is a `duplicate` even
    after the window has closed, so that its sender knows that it was counted.
    """
    total, first = before.total, rules.aggregate == "first"
    if reward is None:
        duplicate = before.shown or total is not None
    elif first or before.final:
        duplicate = total is not None
    else:
        duplicate = before.had_unnamed_event if seen is None else seen
    if duplicate:
        return "duplicate", before
    if late:
        return "late", before
    if reward is None:
        return "applied", SHOWN
    if total is not None:
        reward = total + reward if rules.aggregate == "sum" else max(total, reward)
    unnamed = first or seen is None or before.had_unnamed_event
    clipped_to = 0 if first or rules.low <= reward <= rules.high else rules.range_key
    return "applied", Outcome(reward, before.shown, first, unnamed, clipped_to)


def accepted(rules: RewardRules, value: float, field: str = "reward") -> float:
    """One event's value, clipped if the rules allow that. Raises if it cannot count."""
    low, high = rules.low, rules.high
    # Under `sum`, an event may take back an earlier one, as a refund does.
    least = min(low, low - high, -high) if rules.aggregate == "sum" else low
    if not least <= value <= high:
        if not rules.clip:
            raise InvalidReward(
                f"{field}: {value} is outside the range {least:g} to {high:g}. Send a value in "
                "range, or change the experiment's reward.min, reward.max or reward.clip."
            )
        value = min(max(value, least), high)
    if rules.binary_for and value not in (low, high):
        raise InvalidReward(
            f"{field}: {rules.binary_for} takes only {low:g} or {high:g}, not {value}."
        )
    return value


def has_reward(request: FeedbackRequest) -> bool:
    return request.get("reward") is not None or request.get("rewards") is not None


def check_form(request: FeedbackRequest) -> None:
    """Raises unless the fields sent belong together, whatever the experiment."""
    if request.get("reward") is None:
        if request.get("rewards") is None and not request.get("shown"):
            raise InvalidRequest("reward: send `reward`, `rewards` or `shown: true`.")
    elif request.get("rewards") is not None:
        raise InvalidRequest("rewards: send either `reward` or `rewards`, not both.")
    if "decision_id" in request:
        return
    if request.get("unit") is None or request.get("experiment") is None:
        raise InvalidRequest(
            "decision_id: send the id that /choose gave, or `experiment`, `unit` and `event_id`."
        )
    if request.get("event_id") is None and has_reward(request):
        raise InvalidRequest(
            "event_id: feedback by unit needs one, so that a retry cannot reward a later decision."
        )
