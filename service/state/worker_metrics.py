"""The metrics that workers count themselves. They share them through files, so any can report."""

from collections.abc import Container, Iterator, Mapping
from functools import lru_cache, partial
from operator import attrgetter
from types import SimpleNamespace

from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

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


def count_feedback(experiment: str, tallies: Mapping[str, int]) -> None:
    for status, count in tallies.items():
        if status in STATUSES:
            _feedback(experiment, status).inc(count)


def exposition(experiments: Container[str]) -> Iterator[bytes]:
    """All workers' metrics as text, a family at a time, without those of deleted experiments."""
    for family in sorted(MultiProcessCollector(None).collect(), key=attrgetter("name")):  # type: ignore[no-untyped-call]
        family.samples = [
            sample
            for sample in family.samples
            if "experiment" not in sample.labels or sample.labels["experiment"] in experiments
        ]
        collector = SimpleNamespace(collect=partial(list, [family]))
        yield generate_latest(collector)


@lru_cache(maxsize=4096)
def _feedback(experiment: str, status: str) -> Counter:
    return _FEEDBACK.labels(experiment, status)
