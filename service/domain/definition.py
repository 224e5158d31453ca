"""The definition of an experiment, and its parts."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    model_validator,
)
from pydantic_core import to_json

from policies.auto import Auto
from policies.core.base import Policy
from policies.core.durations import Seconds
from policies.core.registry import policy_named
from service.domain import limits
from service.domain.items import Multiplier, Rounding
from service.domain.parsing import Amount, Flag, Model, Name, Number, suggestion, validate_field

_DAY = 86_400.0
_NARROWEST_RANGE = 1e-12


def _only_if_given() -> Any:
    """A field of catalogues, which other definitions do not show."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Prior(Model):
    """A warm start, worth `count` observations."""

    count: Annotated[Amount, Field(ge=0)]
    mean: Amount


def _finite_json(payload: JsonValue) -> JsonValue:
    if to_json(payload, inf_nan_mode="null") != to_json(payload, inf_nan_mode="constants"):
        raise ValueError("holds a number that is not finite")
    return payload


class ArmChange(Model):
    """Fields to change. The others stay as they are."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"paused": True}]})

    payload: Annotated[Any, AfterValidator(_finite_json)] = None
    """Any JSON, returned with the decision."""
    price: Annotated[Amount, Field(ge=0)] | None = None
    unit_cost: Amount | None = None
    multiplier: Multiplier | None = _only_if_given()
    """In a catalogue, in place of `price`: what each item's list price is multiplied by."""
    features: Annotated[dict[Name, Number], Field(max_length=limits.ARM_FEATURES)] | None = None
    """Numbers that describe the arm, for policies that use context."""
    prior: Prior | None = None
    paused: Flag = False


class Arm(ArmChange):
    """One of the options that an experiment chooses among."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "green", "price": 19}]})

    name: Name

    @property
    def margin(self) -> float:
        return 1.0 if self.price is None else self.price - (self.unit_cost or 0.0)


def _named(arm: object) -> object:
    return arm if isinstance(arm, dict | Arm) else {"name": arm}


Arms = Annotated[
    list[Annotated[Arm, BeforeValidator(_named, json_schema_input_type=Arm | Name | float)]],
    Field(min_length=1, max_length=limits.ARMS),
]


class ArmList(Model):
    """The new arms. A bare list is taken too."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"arms": ["red", "blue"]}]})

    arms: Arms

    @model_validator(mode="before")
    @classmethod
    def _wrap(cls, body: object) -> object:
        return {"arms": body} if isinstance(body, list) else body


class Reward(Model):
    """The range of rewards, and how feedback becomes a decision's reward."""

    min: Amount = 0.0
    max: Amount = 1.0
    goal: Literal["maximize", "minimize"] = "maximize"
    window: Annotated[Seconds, Field(ge=0.001)] = 3600.0
    """How long feedback is accepted."""
    default: Amount | None = None
    """An unanswered decision's reward: 0 if in range, else `min`; `max` for costs. Null: none."""
    aggregate: Literal["first", "sum", "max"] = "first"
    clip: Flag = False
    """Clip a value to the range instead of refusing it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max - self.min < _NARROWEST_RANGE:
            raise ValueError(
                f"min ({self.min:g}) must be less than max ({self.max:g}), "
                f"by {_NARROWEST_RANGE:g} or more"
            )
        if "default" not in self.model_fields_set:
            usual = 0.0 if self.holds(0.0) else self.min
            self.default = self.max if self.goal == "minimize" else usual
        if self.default is not None and not self.holds(self.default):
            raise ValueError(f"default ({self.default:g}) must be from min to max, or null")
        return self

    def holds(self, value: float) -> bool:
        return self.min <= value <= self.max


def _policy(given: object) -> Policy:
    if isinstance(given, Policy):
        return given
    parameters = dict(given) if isinstance(given, dict) else {"name": given}
    name = parameters.pop("name", "auto")
    if not isinstance(name, str):
        raise ValueError('should be a name, or an object such as {"name": "exp3", "gamma": 0.1}')
    return validate_field(policy_named(name[: limits.NAME_LENGTH]), parameters)


def _policy_json(policy: Policy) -> dict[str, Any]:
    return {"name": policy.name} | policy.model_dump(mode="json", exclude_none=True)


Feature = list[Name] | Literal["category", "number"]


class _Values(Model):
    values: Annotated[list[Name], Field(min_length=1, max_length=limits.CONTEXT_DIMENSIONS)]


def _feature(given: object) -> object:
    if isinstance(given, list):
        texts = [str(value).lower() if isinstance(value, bool) else value for value in given]
        return list(dict.fromkeys(validate_field(_Values, {"values": texts}).values))
    if given not in ("category", "number"):
        raise ValueError('should be "number", "category" or a list of values')
    return given


Features = dict[Name, Annotated[Feature, BeforeValidator(_feature)]]


class Definition(Model):
    """An experiment as its owner defines it. Once validated, every default is filled in."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"arms": ["red", "green"]}]})

    arms: Arms
    policy: Annotated[
        Policy,
        PlainValidator(_policy, json_schema_input_type=str | dict[str, Any]),
        PlainSerializer(_policy_json),
    ] = Field(default_factory=lambda: _policy("auto"))
    """A name, or an object with `name` and parameters. See GET /policies."""
    context: Features = Field(default_factory=dict)
    """The features that /choose may send."""
    items: Annotated[Features, Field(max_length=limits.ITEM_FEATURES)] | None = _only_if_given()
    """Makes this a catalogue, and declares its items' features. It may be empty."""
    rounding: Rounding | None = _only_if_given()
    """In a catalogue, how prices are rounded: to cents, unless this says otherwise."""
    reward: Reward = Field(default_factory=Reward)
    sticky: Seconds = 0.0
    """How long a unit keeps its decision: 24h with prices, else 0."""
    control: Name | None = None
    """In a catalogue, the arm whose multiplier is 1 unless this names another."""
    holdout: Annotated[Number, Field(ge=0, le=1)] = 0.0
    """The share of traffic that gets the control, or an even split without one."""
    explore: Annotated[Number, Field(ge=0, le=1)] = 0.0
    """The share of traffic that is spread evenly, whatever the policy says."""
    confirm: Flag = False
    """A decision counts only once it is reported shown, or rewarded."""
    retention: Seconds = 7 * _DAY
    """How long the log is kept once a window has closed."""
    lost: list[str] = Field(default_factory=list, exclude=True)
    """Ignored, so that the answer to a change can be sent back as it is."""

    @property
    def priced(self) -> bool:
        return self.arms[0].price is not None or self.items is not None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.items is not None:
            self._check_catalogue()
        elif self.rounding or any(arm.multiplier for arm in self.arms):
            raise ValueError(
                'items: is missing. Multipliers and rounding are for a catalogue; add "items": {}'
            )
        self._check_arms()
        if "sticky" not in self.model_fields_set and self.priced:
            self.sticky = _DAY
        if self.holdout + self.explore > 1 + 1e-12:
            raise ValueError("holdout and explore are shares of traffic; they may add up to 1")
        if self.priced and self.reward.goal == "minimize":
            raise ValueError("reward.goal: with prices the reward is a quantity sold; use maximize")
        if self.policy.needs_full_feedback and self.reward.aggregate != "first":
            raise ValueError(
                f"reward.aggregate: {self.policy.name} takes one set of rewards for a decision; "
                "use first"
            )
        size = sum(len(kind) if isinstance(kind, list) else 1 for kind in self.context.values())
        if size > limits.CONTEXT_DIMENSIONS:
            raise ValueError(
                f"context: {size} dimensions is over the limit of {limits.CONTEXT_DIMENSIONS}; "
                'a list counts each value, so declare a long one as "category"'
            )
        return self

    def _check_catalogue(self) -> None:
        if len(self.arms) > limits.PRICE_STEPS:
            raise ValueError(f"arms: a catalogue may have {limits.PRICE_STEPS}")
        named: dict[float, str] = {}
        for index, arm in enumerate(self.arms):
            for field in ("price", "unit_cost", "features", "prior"):
                if getattr(arm, field) is not None:
                    raise ValueError(f"arms[{index}].{field}: a catalogue's arms have none")
            if arm.multiplier is None:
                raise ValueError(f"arms[{index}].multiplier: each arm of a catalogue needs one")
            if named.setdefault(arm.multiplier, arm.name) != arm.name:
                raise ValueError(f"arms[{index}].multiplier: {named[arm.multiplier]!r} has it too")
        if 1 not in named:
            raise ValueError("arms: a catalogue needs one for the list price, with multiplier 1")
        if self.policy != Auto():
            raise ValueError(
                "policy: only auto, with no half_life, prices a catalogue; "
                'for an even split, set "explore": 1'
            )
        if self.reward.min != 0:
            raise ValueError("reward.min: in a catalogue the reward is a quantity sold; use 0")
        self.control = self.control or named[1]
        if any(arm.paused for arm in self.arms if arm.name == self.control):
            raise ValueError(
                f"control: {self.control!r} cannot be paused, since the holdout and the fallback "
                "get it. To stop testing prices, pause the other arms"
            )
        self.rounding = self.rounding or Rounding()

    def _check_arms(self) -> None:
        names = [arm.name for arm in self.arms]
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"arms: {name!r} is listed {count} times; names must differ")
        if self.control is not None and self.control not in names:
            raise ValueError(
                f"control: {self.control!r} is not one of the arms{suggestion(self.control, names)}"
            )
        for index, arm in enumerate(self.arms):
            if (arm.price is None) != (self.arms[0].price is None):
                raise ValueError(f"arms[{index}].price: all arms have a price, or none has")
            if arm.unit_cost is not None and arm.price is None:
                raise ValueError(f"arms[{index}].unit_cost: needs a price")
            if arm.prior and not self.reward.holds(arm.prior.mean):
                raise ValueError(f"arms[{index}].prior.mean: must be from reward.min to reward.max")
        if len({name for arm in self.arms for name in arm.features or ()}) > limits.ARM_FEATURES:
            raise ValueError(f"arms: over the limit of {limits.ARM_FEATURES} different features")


class Changed(Definition):
    """A definition as stored, in answer to a change."""

    lost: list[str] = Field(default_factory=list)
    """What the experiment no longer knows. It is there only when the change loses something."""
