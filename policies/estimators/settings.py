"""What the estimators are told of an experiment's definition."""

from dataclasses import dataclass

from policies.core.problem import Bools, Floats


@dataclass(frozen=True)
class ReportSettings:
    """The parts of the definition that a report needs, as they are now."""

    low: float
    high: float
    minimize: bool
    available: Bools
    """(K,): listed and not paused."""
    listed: Bools
    margins: Floats | None
    """(K,): price less unit cost. None without prices."""
    control: int | None
    holdout: float
    contextual: bool = False
    """Whether the policy sees contexts, so that each arm gets different visitors."""
