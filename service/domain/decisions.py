"""The bodies of /choose and /feedback."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Required, TypeVar

from pydantic import Field, PlainValidator, with_config
from typing_extensions import TypedDict

from service.domain import limits
from service.domain.errors import ProblemDetails
from service.domain.items import Item
from service.domain.parsing import Flag, Model, Name, Number
from service.domain.times import parse_moment

T = TypeVar("T", bound=type)
_TIME_TYPES = (str, int, float)


def _request(example: dict[str, Any]) -> Callable[[T], T]:
    """Requests are validated into dicts, at a third of the cost of making a model of each."""
    return with_config(Model.model_config | {"json_schema_extra": {"examples": [example]}})


@_request({"experiment": "banner"})
class ChooseRequest(TypedDict, total=False):
    """Asks for a decision."""

    experiment: Required[Name]
    unit: Name | None
    """The user or session. Required when the experiment is sticky."""
    item: Item | None
    """The product to price. Required in a catalogue."""
    context: dict[str, Any] | None
    """Values of declared features. A missing or null one is neutral."""
    eligible: Annotated[list[Name], Field(max_length=limits.ARMS, fail_fast=True)] | None
    """Choose among these arms only."""
    count: Annotated[int, Field(strict=True, ge=1, le=limits.SLATE)] | None
    """Return a ranked slate of up to this many distinct arms."""
    request_id: Name | None
    """For 10 minutes, a retry with this id gets the same decision."""
    force: Name | None
    """Serve this arm, and learn nothing."""


class Slot(TypedDict):
    """One arm that was served, with the probability that it had."""

    decision_id: str | None
    arm: str
    probability: float
    reason: Literal["policy", "holdout", "sticky", "forced", "fallback"]
    payload: Any
    price: NotRequired[float]


class Decision(Slot):
    """The answer of /choose. With a slate, its own fields repeat the first slot."""

    expires_at: NotRequired[str]
    slate: NotRequired[list[Slot]]
    unknown: NotRequired[list[str]]


def _zoned(time: object) -> datetime:
    moment = parse_moment(str(time)) if isinstance(time, _TIME_TYPES) else None
    if moment is None or moment.tzinfo is None:
        raise ValueError("should be a time with its zone, such as 2027-01-31T14:30:00Z")
    return moment


Time = Annotated[datetime, PlainValidator(_zoned, json_schema_input_type=str | float)]


@_request({"decision_id": "from /choose", "reward": 1})
class FeedbackRequest(TypedDict, total=False):
    """Names a decision by `decision_id`, or by `experiment`, `unit` and `event_id`."""

    decision_id: str | None
    """A fallback's id is null, and feedback on it is ignored. To name a unit, leave this out."""
    reward: Number | None
    rewards: Annotated[dict[Name, Number], Field(max_length=2 * limits.ARMS)] | None
    """Full feedback: what each eligible arm would have paid."""
    shown: Flag | None
    event_id: Name | None
    """Tells events apart under `sum` and `max`."""
    time: Time | None
    """When it happened, with its zone: 2027-01-31T14:30:00Z. The window is judged by this."""
    experiment: Name | None
    unit: Name | None
    item: Name | None
    """With `unit`, in a catalogue: the product's id."""
    arm: Name | None
    """With `unit`, the slot of a slate."""


Status = Literal["applied", "duplicate", "late", "stale", "ignored"]


class Receipt(TypedDict):
    """The answer of /feedback."""

    status: Status


class Failure(TypedDict):
    """An item of a batch that was refused."""

    error: ProblemDetails


_BATCH = Field(max_length=limits.BATCH_ITEMS, fail_fast=True)


@_request({"requests": [{"experiment": "banner"}]})
class ChooseBatch(TypedDict):
    """Several requests for decisions."""

    requests: Annotated[list[ChooseRequest], _BATCH]


@_request({"requests": [{"decision_id": None, "reward": 1}]})
class FeedbackBatch(TypedDict):
    """Several pieces of feedback."""

    requests: Annotated[list[FeedbackRequest], _BATCH]


class AnyBatch(Model):
    """A batch whose items are then validated one by one, so that the valid ones go through."""

    requests: Annotated[list[Any], _BATCH]


class Decisions(TypedDict):
    """The answers to a batch of requests, in their order."""

    results: list[Decision | Failure]


class Receipts(TypedDict):
    """The answers to a batch of feedback, in its order."""

    results: list[Receipt | Failure]
