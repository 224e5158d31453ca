"""What the driver needs of a job."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

import numpy as np

from loadtest.traffic.totals import Event, Json, OwnTotals

Delivery = tuple[float, Event]
"""In how many seconds to send an event."""

LONGEST_DELAY = 4.0
"""In mean delays."""


class Call(Protocol):
    def __call__(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """The answer's JSON. It blocks, and raises if the service refuses."""


class Visit(NamedTuple):
    request: Json
    react: Callable[[Json], Iterable[Delivery]]
    """Takes the decision, unless it is a fallback."""
    again: bool = False
    """The answer is lost on its way, so the application sends the request again."""


@dataclass(frozen=True)
class JobOptions:
    name: str
    """Every experiment of the job starts with this and a hyphen. It needs no quoting in a URL."""
    policy: Json
    delay: float
    """The mean time from a decision to its outcome, in seconds."""
    seed: int


class Job(ABC):
    unit = "clicks"

    def __init__(self, options: JobOptions) -> None:
        self.options, self.totals = options, OwnTotals()
        self.rng = np.random.default_rng(options.seed)
        """Makes the world."""
        self.visitors = random.Random(f"visitors {options.seed}")
        self.luck = random.Random(f"luck {options.seed}")
        """What visitors do. It is kept apart, since its order depends on the service."""
        self.experiments: dict[str, Json] = {}

    @abstractmethod
    def visits(self, count: int) -> list[Visit]:
        """Those of one request, all for the same experiment."""

    def prepare(self, call: Call) -> None:  # noqa: B027
        """After the experiments are made, and before any traffic."""

    def change(self, visits: int) -> Callable[[Call], Callable[[], None]] | None:
        """Administration that is due, if any. It runs in a thread while traffic goes on, and what
        it returns is then run between two visits."""
        return None

    def comparable_regret(self) -> float:
        """The truth of what the service estimates: regret against the best single arm."""
        return self.totals.regret

    def findings(self, stats: dict[str, Json]) -> Json:
        """What else there is to say of the run, given each experiment's stats."""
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
