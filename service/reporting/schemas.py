"""What the read routes answer. Rewards are in the caller's units; with prices, regret and lift
are in money."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

Interval = tuple[float, float]


class ArmStats(TypedDict):
    """One arm's figures."""

    decisions: int
    observations: int | float
    pending: int
    reward_sum: float
    mean: float | None
    interval: Interval
    comparable: bool
    observed_mean: float | None
    observed_interval: Interval
    share: float
    probability_best: float | None
    margin: NotRequired[float]
    multiplier: NotRequired[float]
    status: Literal["active", "paused", "removed"]


class RegretStats(TypedDict):
    """What was lost by not always serving the best arm."""

    value: float
    interval: Interval
    kind: Literal["estimated", "exact"]


class TotalLiftStats(TypedDict):
    """What was gained over the baseline."""

    total: float
    total_interval: Interval
    per_decision: float
    interval: Interval
    relative: float | None
    decisions: float


class LiftStats(TotalLiftStats):
    """One experiment's lift, and how it was measured."""

    against: str
    earlier_controls: list[str]
    method: str


class DelayStats(TypedDict):
    """Seconds from a decision to its first reward, each rounded up by at most 41%."""

    p50: float | None
    p90: float | None
    p99: float | None
    histogram: list[tuple[float, int]]


class FeedbackStats(TypedDict):
    """How many feedback messages had each result."""

    applied: int
    duplicate: int
    late: int
    stale: int
    ignored: int
    refused: int
    clipped: int
    delay: DelayStats


class Counts(TypedDict):
    """How much traffic there has been."""

    decisions: int
    observations: int
    pending: int


class Stats(Counts):
    """All that is reported of one experiment."""

    experiment: str
    policy: str
    unconfirmed: int
    imported: int
    items: NotRequired[int]
    arms: dict[str, ArmStats]
    regret: RegretStats
    lift: LiftStats | None
    winner: str | None
    feedback: FeedbackStats
    ignored_context: dict[str, int]
    slot_effects: list[float | None] | None
    beliefs: dict[str, float | None]


class ItemStats(TypedDict):
    """One item of a catalogue, as last described, and the price to ship."""

    id: str
    decisions: int
    price: float
    unit_cost: float
    recommended_price: float
    recommended_arm: str | None
    gain: float
    interval: Interval


class ItemPage(TypedDict):
    """Some items, the cursor for those that follow, and how many the catalogue has in all."""

    items: list[ItemStats]
    next: str | None
    total: int


class ArmHistory(TypedDict):
    """One arm's share of each period."""

    arm: str
    share: list[float]


class History(TypedDict):
    """Each list has one value for each period. Times are Unix seconds."""

    start: float | None
    time: list[float]
    decisions: list[int]
    shares: list[ArmHistory]
    other_share: list[float]
    regret: list[float]
    regret_interval: list[Interval]


class TotalStats(Counts):
    """The totals of several experiments."""

    prefix: str
    experiments: int
    regret: RegretStats
    lift: TotalLiftStats | None


class Summary(Counts):
    """One experiment in a list."""

    name: str
    policy: str
    arms: int


class Summaries(TypedDict):
    """A list of experiments."""

    experiments: list[Summary]


class PolicyDescription(TypedDict):
    """One policy and its parameters."""

    name: str
    summary: str
    feedback: Literal["bandit", "full"]
    uses_context: bool
    parameters: dict[str, Any]


class Policies(TypedDict):
    """Every policy."""

    policies: list[PolicyDescription]
