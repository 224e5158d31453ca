"""Four providers, judged by latency. The one that answers fastest also loses the most calls."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import NamedTuple

from loadtest.traffic.jobs.base import LONGEST_DELAY, Call, Delivery, Job, JobOptions, Visit, stamp
from loadtest.traffic.totals import Event, Json

TIMEOUT = 2000.0
"""In milliseconds. It is what a lost call costs."""
_USUAL_LATENCY, _SIGMA = 250.0, 0.4


class Provider(NamedTuple):
    """A provider's mean latency in milliseconds, and the share of calls that it loses."""

    latency: float
    lost: float

    @property
    def cost(self) -> float:
        return (1 - self.lost) * self.latency + self.lost * TIMEOUT


PROVIDERS = {
    "flaky": Provider(120, 0.12),
    "steady": Provider(210, 0.005),
    "distant": Provider(260, 0.005),
    "slow": Provider(400, 0.001),
}
_COSTS = [provider.cost for provider in PROVIDERS.values()]
_LEAST, _EVEN = min(_COSTS), fmean(_COSTS)


class Routing(Job):
    """One experiment that minimizes latency. A lost call gets no feedback."""

    unit = "ms"

    def __init__(self, options: JobOptions) -> None:
        super().__init__(options)
        reward = {"goal": "minimize", "max": TIMEOUT}
        self._name = self.define("providers", reward, arms=list(PROVIDERS))

    def visits(self, count: int) -> list[Visit]:
        return [Visit({"experiment": self._name}, partial(self._react, time.time()))] * count

    def findings(self, stats: dict[str, Json], call: Call) -> Json:
        arms = stats[self._name]["arms"]
        return {
            "true_cost": _COSTS,
            "estimated_cost": [arms[name]["mean"] for name in PROVIDERS],
            "calls": [arms[name]["decisions"] for name in PROVIDERS],
        }

    def _react(self, asked: float, decision: Json) -> Iterator[Delivery]:
        provider = PROVIDERS[decision["arm"]]
        served = self.totals.served(self._name, decision["arm"])
        served.count()
        self.totals.earn(-provider.cost, -_LEAST, -_EVEN)
        if self.luck.random() >= provider.lost:
            luck = self.luck.lognormvariate(-(_SIGMA**2) / 2, _SIGMA)
            took = min(round(provider.latency * luck), TIMEOUT)
            # A slow call is also reported later, as it is in life.
            delay = self.options.delay * min(took / _USUAL_LATENCY, LONGEST_DELAY)
            body = {"decision_id": decision["decision_id"], "reward": took}
            yield delay, Event(body | {"time": stamp(asked + delay)}, served)
