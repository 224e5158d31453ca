"""What the estimators are told about an experiment's traffic. Rewards are in the caller's units."""

from dataclasses import dataclass

from policies.core.problem import Bools, Floats, Ints


@dataclass(frozen=True)
class Changes:
    """Changes to decisions, in the order stored. Each array is (n,).

    A decision first counts as silent; feedback makes it answered, and may later revise its reward.
    """

    number: Ints
    """The decision's place in the experiment's traffic, from 0."""
    time: Floats
    """When the decision was made, in seconds since 1970."""
    arm: Ints
    probability: Floats
    least: Floats
    """The least probability that any eligible arm had."""
    restricted: Bools
    """Whether the request, or the slots above, ruled some available arms out."""
    held_out: Bools
    position: Ints
    """The slot in its slate, from 0."""
    margin: Floats
    """Price less unit cost at the decision's time; 1 without prices."""
    default: Floats
    """What its silence counts as; NaN if silence teaches nothing."""
    counted: Floats
    """+1 when the decision starts to count, -1 when a silent one is voided, else 0."""
    before: Floats
    """The reward that it had; NaN if it had none."""
    after: Floats
    """The reward that it has now; NaN if it has none."""


@dataclass(frozen=True)
class ReportSettings:
    """What a report needs to know of the experiment as it is defined now."""

    low: float
    high: float
    minimize: bool
    available: Bools
    """(K,): listed and not paused."""
    listed: Bools
    margins: Floats | None
    """(K,), with prices."""
    control: int | None
    holdout: float
    contextual: bool = False
    """Whether the policy sees contexts, and so serves each arm to a crowd of its own."""
