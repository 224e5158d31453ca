"""What the estimators are told about an experiment's traffic. Rewards are in the caller's units."""

from dataclasses import dataclass

from policies.core.problem import Bools, Floats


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
