"""The callers' own records of what the service told them, for the audit."""

import math
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True)
class SentReward:
    """One reward. Its value is random, so that a sum shows any that was lost or repeated."""

    value: int
    statuses: tuple[str, ...] = ()
    """What each sending of it was answered with, apart from a 503."""

    @property
    def acknowledged(self) -> bool:
        return "applied" in self.statuses or "duplicate" in self.statuses


@dataclass(slots=True)
class ReceivedDecision:
    """A decision that a caller got, and the rewards sent for it."""

    arm: str
    asked: float
    """When its request left, on the monotonic clock."""
    events: tuple[SentReward, ...] = ()


@dataclass
class ExperimentRecord:
    """The decisions that callers got from one experiment."""

    decisions: dict[str, ReceivedDecision] = field(default_factory=dict)
    replies_lost: int = 0
    """Decisions asked of a replica that never answered, and so may be stored unknown to us."""
    erased: float = -math.inf
    """What was asked for before this moment may be gone, by a reset or a flush."""


class CallerRecords:
    """Everything that the callers saw. Their threads share it under `lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.experiments: defaultdict[str, ExperimentRecord] = defaultdict(ExperimentRecord)
        self.seen: Counter[str] = Counter()
        """How often callers met `fallbacks`, `refusals` (503) and `hang-ups`."""
        self.fallback_seconds: list[float] = []
        """How long each call that got a fallback took."""
        self.failures: list[tuple[str, str]] = []
        """Replies that no fault can excuse: the kind of violation, and the case."""
