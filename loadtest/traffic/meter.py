"""How the service answered: counts and latencies, in constant memory."""

from collections import Counter
from math import ceil, log

from loadtest.traffic.totals import Json

_STEP = 1.01
_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}


class RouteMeter:
    """The items that one route has answered, and a histogram of its latencies."""

    def __init__(self) -> None:
        self.items = 0
        self._latencies: Counter[int] = Counter()

    def add(self, items: int, seconds: float) -> None:
        self.items += items
        self._latencies[ceil(log(max(seconds, 1e-6), _STEP))] += 1

    def summary(self, seconds: float) -> Json:
        """Latencies are in milliseconds, rounded up by at most 1%."""
        requests, seen, latency = self._latencies.total(), 0, {}
        for step, count in sorted(self._latencies.items()):
            seen += count
            for name, share in _PERCENTILES.items():
                if name not in latency and seen >= share * requests:
                    latency[name] = 1000 * _STEP**step
        return {
            "requests": requests,
            "items": self.items,
            "items_per_second": self.items / seconds if seconds else 0.0,
            "latency_ms": {name: latency.get(name) for name in _PERCENTILES},
        }


class Meter:
    """The replies of one run: by route, by status and by error code."""

    def __init__(self) -> None:
        self.routes = {"choose": RouteMeter(), "feedback": RouteMeter()}
        self.fallbacks = 0
        self.statuses: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.seconds = {"choose": 0.0, "feedback": 0.0}
        """From the start to the route's last answer."""
