"""The interface between the driver and a job."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from loadtest.traffic.totals import Event, Json, OwnTotals

Delivery = tuple[float, Event]
"""In how many seconds to send an event."""

Call = Callable[..., Any]
"""Takes a method, path, body and query, and returns JSON. It blocks, and raises on a refusal."""

LONGEST_DELAY = 4.0
"""As a multiple of the mean delay."""


class Visit(NamedTuple):
    """One request to /choose, and what the visitor does with the decision."""

    request: Json
    react: Callable[[Json], Iterable[Delivery]]
    """Takes the decision and gives the events to send. It is not called for a fallback."""
    again: bool = False
    """The answer is lost on its way, so the application sends the request again."""


@dataclass(frozen=True)
class JobOptions:
    """The options that every job takes."""

    name: str
    """Every experiment of the job starts with this and a hyphen. It needs no quoting in a URL."""
    policy: Json
    delay: float
    """The mean time from a decision to its outcome, in seconds."""
    seed: int


class Job(ABC):
    """A simulated application: its experiments, its visits and their feedback."""

    unit = "clicks"

    def __init__(self, options: JobOptions) -> None:
        self.options, self.totals = options, OwnTotals()
        self.rng = np.random.default_rng(options.seed)
        """Draws the world's rates."""
        self.visitors = random.Random(f"visitors {options.seed}")
        self.luck = random.Random(f"luck {options.seed}")
        """Draws what visitors do. It is separate because its order of use depends on the
        service."""
        self.experiments: dict[str, Json] = {}

    @abstractmethod
    def visits(self, count: int) -> list[Visit]:
        """The visits of one request, all for the same experiment."""

    def prepare(self, call: Call) -> None:  # noqa: B027
        """Called after the experiments are created, and before any traffic."""

    def change(self, visits: int) -> Callable[[Call], Callable[[], None]] | None:
        """A change to the experiments that is now due, if any. It runs in a thread while traffic
        goes on. The function that it returns is then called between two visits.
        """
        return None

    def comparable_regret(self) -> float:
        """The true value of what the service estimates: regret against the best single arm."""
        return self.totals.regret

    def findings(self, stats: dict[str, Json], call: Call) -> Json:
        """Further figures for the report, given each experiment's stats."""
        return {}

    def define(self, suffix: str, reward: Json | None = None, **definition: Any) -> str:
        name = f"{self.options.name}-{suffix}"
        # Half as long again as the longest delay, so that a busy service does not make one late.
        rules = {"window": 1.5 * LONGEST_DELAY * self.options.delay, **(reward or {})}
        self.experiments[name] = {"policy": self.options.policy, "reward": rules, **definition}
        return name

    def delay(self) -> float:
        return self.options.delay * min(self.luck.expovariate(1.0), LONGEST_DELAY)


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
