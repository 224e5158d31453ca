"""The types of the client's arguments and results."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Required, SupportsFloat, TypedDict

from manyarms_client.errors import ManyarmsError

Status = Literal["applied", "duplicate", "late", "stale", "ignored"]


class Item(TypedDict, total=False):
    """A product of a catalogue, as `choose` is told of it."""

    id: Required[str | int]
    price: Required[SupportsFloat]
    """The list price."""
    unit_cost: SupportsFloat | None
    """If it is left out, the one last sent, or else 0."""
    min_price: SupportsFloat | None
    max_price: SupportsFloat | None
    features: Mapping[str, Any] | None
    """Any that are left out keep the values last sent."""


class ChooseOptions(TypedDict, total=False):
    """The keyword arguments of `choose`."""

    unit: str | int | None
    """The user or session."""
    item: Item | None
    """In a catalogue, what to price."""
    context: Mapping[str, Any] | None
    eligible: Collection[str] | None
    count: int | None
    """Ask for a slate of up to this many arms."""
    force: str | None
    request_id: str | None
    """Set by the client unless you give one."""
    default: str | list[str] | None
    """The arm, or the slate, to return when the service cannot be reached."""


class ChooseRequest(ChooseOptions, total=False):
    """One request of `choose_batch`."""

    experiment: Required[str]


class FeedbackOptions(TypedDict, total=False):
    """The keyword arguments of `feedback` and `feedback_later`."""

    rewards: Mapping[str, SupportsFloat] | None
    """Full feedback: a reward for every arm."""
    shown: bool | None
    event_id: str | None
    """Set by the client unless you give one. Give one if your own code may send the event twice."""
    time: datetime | str | None
    """When it happened. A naive datetime is in this machine's zone, as elsewhere in Python."""
    experiment: str | None
    """With `unit`, in place of a decision's id."""
    unit: str | int | None
    item: str | int | None
    """With `unit`, the id of a catalogue's item."""
    arm: str | None


class FeedbackEvent(FeedbackOptions, total=False):
    """One event of `feedback_batch`."""

    decision_id: str | None
    reward: SupportsFloat | None


@dataclass(frozen=True, slots=True)
class Decision:
    """The arm to serve, and the id that feedback on it must name."""

    arm: str
    decision_id: str | None
    """None for a fallback. Feedback on None is ignored, so it needs no special case."""
    probability: float
    reason: Literal["policy", "holdout", "sticky", "forced", "fallback"]
    payload: Any = None
    price: float | None = None
    """The price to show. A catalogue's fallback has the item's list price."""
    expires_at: datetime | None = None
    """Until when a sticky unit keeps this decision."""
    slate: tuple["Decision", ...] = ()
    """With `count`, every slot in order. This decision repeats the first."""
    unknown: tuple[str, ...] = ()
    """The names in `eligible` that the experiment does not have."""


class ListedItem(TypedDict):
    """What a catalogue has learned of one item."""

    id: str
    decisions: int
    price: float
    """The list price last sent."""
    unit_cost: float
    recommended_price: float
    recommended_arm: str | None
    """None to keep the list price."""
    gain: float
    """What the recommended price is expected to earn over the list price, in money a visit."""
    interval: list[float]


@dataclass(frozen=True, slots=True)
class Undelivered:
    """Background feedback that was given up on. `feedback(**event)` sends it again safely."""

    event: FeedbackEvent
    error: ManyarmsError


def decision_of(answer: Mapping[str, Any]) -> Decision:
    expires_at = answer.get("expires_at")
    inherited = {"reason": answer["reason"], "expires_at": expires_at}
    return Decision(
        answer["arm"],
        answer.get("decision_id"),
        answer["probability"],
        answer["reason"],
        answer.get("payload"),
        answer.get("price"),
        datetime.fromisoformat(expires_at) if expires_at else None,
        tuple(decision_of(inherited | slot) for slot in answer.get("slate") or ()),
        tuple(answer.get("unknown") or ()),
    )
