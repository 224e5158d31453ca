"""Banners or headlines with fixed click rates. Only clicks are reported, and late."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

from loadtest.traffic.jobs.base import Call, Delivery, Job, JobOptions, Visit
from loadtest.traffic.totals import Event, Json


class Clicks(Job):
    """An experiment for each of `tests`, which maps the end of its name to its arms' rates."""

    def __init__(self, options: JobOptions, tests: Mapping[str, Sequence[float]]) -> None:
        super().__init__(options)
        self._rates: dict[str, dict[str, float]] = {}
        self._visits = []
        for suffix, given in tests.items():
            rates = {f"variant-{place}": rate for place, rate in enumerate(given, 1)}
            name = self.define(suffix, arms=list(rates))
            self._rates[name] = rates
            react = partial(self._react, name, max(given), fmean(given))
            self._visits.append(Visit({"experiment": name}, react))

    def visits(self, count: int) -> list[Visit]:
        return [self.visitors.choice(self._visits)] * count

    def findings(self, stats: dict[str, Json], call: Call) -> Json:
        def led_by_best(name: str) -> bool:
            rates, arms = self._rates[name], stats[name]["arms"]
            return rates[max(arms, key=lambda arm: arms[arm]["share"])] == max(rates.values())

        return {"experiments_led_by_the_best_arm": sum(map(led_by_best, stats))}

    def _react(self, name: str, best: float, even: float, decision: Json) -> Iterator[Delivery]:
        rate, served = self._rates[name][decision["arm"]], self.totals.served(name, decision["arm"])
        served.count()
        self.totals.earn(rate, best, even)
        if self.luck.random() < rate:
            yield self.delay(), Event({"decision_id": decision["decision_id"], "reward": 1}, served)
