"""What the callers were told, kept apart from the service so that it can be held to it."""

import math
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True)
class SentReward:
    """One reward. Its value is drawn at random, so that a sum shows any that went astray."""

    value: int
    statuses: tuple[str, ...] = ()
    """What each sending of it was answered with, apart from a 503."""

    @property
    def acknowledged(self) -> bool:
        return "applied" in self.statuses or "duplicate" in self.statuses


@dataclass(slots=True)
class ReceivedDecision:
    arm: str
    asked: float
    """When its request left, on the monotonic clock."""
    events: tuple[SentReward, ...] = ()


@dataclass
class ExperimentRecord:
    """Of one experiment."""

    decisions: dict[str, ReceivedDecision] = field(default_factory=dict)
    replies_lost: int = 0
    """Decisions asked of a replica that never answered, and so may be stored unknown to us."""
    erased: float = -math.inf
    """What was asked for before this moment may be gone, by a reset or a flush."""


class CallerRecords:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.experiments: defaultdict[str, ExperimentRecord] = defaultdict(ExperimentRecord)
        self.seen: Counter[str] = Counter()
        """How often callers met `fallbacks`, `refusals` (503) and `hang-ups`."""
        self.fallback_seconds: list[float] = []
        """How long each call that got a fallback took."""
        self.failures: list[tuple[str, str]] = []
        """Answers that nothing excuses: the kind of each, and what it was."""
