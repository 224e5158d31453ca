"""The metrics that workers count themselves. They share them through files, so any can report."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from prometheus_client import Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from service.store.connections.conditions import Condition

STATUSES = ("applied", "duplicate", "late", "stale", "ignored", "refused")

_FEEDBACK = Counter(
    "manyarms_feedback", "Feedback that this replica answered", ["experiment", "status"]
)
FALLBACKS = Counter("manyarms_fallbacks", "Choices answered without Redis")
DURATION = Histogram(
    "manyarms_request_duration_seconds",
    "From a request's arrival to its answer",
    ["route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
# These two show the worst that any live worker sees, since each has connections of its own.
_STORE_UP = Gauge(
    "manyarms_store_up",
    "Whether every Redis primary answers, and is not refusing writes for a cause other than memory",
    multiprocess_mode="livemin",
)
_STORE_UP.set(1)  # A worker that is still starting has seen nothing wrong.
_STORE_CONDITION = Gauge(
    "manyarms_store_condition",
    "Whether this condition of Redis holds",
    ["condition"],
    multiprocess_mode="livemax",
)
# The latest value from any worker, so that a dead worker's value is soon replaced.
_STORE_MEMORY = Gauge(
    "manyarms_store_memory_ratio",
    "The fullest Redis primary's share of its memory limit; 0 if none is known",
    multiprocess_mode="mostrecent",
)


def count_feedback(experiment: str, tallies: Mapping[str, int]) -> None:
    for status, count in tallies.items():
        if status in STATUSES:
            _feedback(experiment, status).inc(count)


def report_store(up: bool, memory_share: float, conditions: Container[Condition]) -> None:
    _STORE_UP.set(up)
    _STORE_MEMORY.set(memory_share)
    for condition in Condition:
        _STORE_CONDITION.labels(condition.code).set(condition in conditions)


@dataclass
class _Collected:
    """One family as a collector, which is what `generate_latest` takes."""

    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def exposition(experiments: Container[str]) -> Iterator[bytes]:
    """All workers' metrics as text, a family at a time, without those of deleted experiments."""
    for family in sorted(MultiProcessCollector(None).collect(), key=attrgetter("name")):  # type: ignore[no-untyped-call]
        family.samples = [
            sample
            for sample in family.samples
            if "experiment" not in sample.labels or sample.labels["experiment"] in experiments
        ]
        yield generate_latest(_Collected(family))


@lru_cache(maxsize=4096)
def _feedback(experiment: str, status: str) -> Counter:
    return _FEEDBACK.labels(experiment, status)
