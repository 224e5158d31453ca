"""A carousel over a catalogue that changes daily. Its events come through an unreliable queue."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from loadtest.traffic.jobs.base import Call, Delivery, Job, JobOptions, Visit, stamp
from loadtest.traffic.jobs.items import DEPARTMENTS, SEGMENTS, DailyCatalogue, Items
from loadtest.traffic.totals import Event, Json, ServedDecision, TrueValues

EXPOSURE = (1.0, 0.7, 0.5, 0.4, 0.3)
"""What each slot multiplies a click rate by."""
_SEEN = 0.8
"""The share of visitors who scroll down to the carousel."""
_BROWSING = 0.3
"""The share who are on a department's page, where only its items are eligible."""
_FORCED, _RETRIED = 0.002, 0.01
_LAG, _STUCK_LAG, _STUCK, _RESENT, _REPLAYED = 0.5, 8.0, 0.02, 0.05, 0.02
"""The queue's lags are in mean delays. A stuck or replayed event arrives after its window."""
_EXPLORE = 0.01
_WITH_HISTORY, _PAST_VIEWS = 0.02, 100


class Carousel(Job):
    """Slates of five items, with context, eligibility and confirmation. `day` is in visits."""

    def __init__(self, options: JobOptions, items: int = 2000, day: int = 10_000) -> None:
        super().__init__(options)
        self._items, self._day = Items(items, self.rng), day
        self._catalogue = self._items.catalogue(0)
        self._requests = self._slots = self._new_slots = 0
        self._new_places = 0.0
        self._tops: dict[int, dict[tuple[int, int | None], TrueValues]] = defaultdict(
            lambda: defaultdict(TrueValues)
        )
        """The top slot, by day, segment and department."""
        arms = self._items.arms(self._catalogue)
        known = self.rng.permutation(items)[: 2 * max(1, int(_WITH_HISTORY * items))].tolist()
        past = {n: int(self.rng.binomial(_PAST_VIEWS, self._items.rates(n).mean())) for n in known}
        self._imports = {arms[number]["name"]: past[number] for number in known[::2]}
        self._priors = {
            arms[number]["name"]: {"count": _PAST_VIEWS, "mean": past[number] / _PAST_VIEWS}
            for number in known[1::2]
        }
        self._name = self.define(
            "items",
            arms=self._arms(self._catalogue),
            context={"segment": list(SEGMENTS), "basket": "number"},
            confirm=True,
            explore=_EXPLORE,
        )

    def prepare(self, call: Call) -> None:
        rows = []
        for arm, clicks in self._imports.items():
            rows.append({"arm": arm, "count": _PAST_VIEWS, "reward_sum": clicks})
            arm_totals = self.totals.arms[self._name][arm]
            arm_totals.imported, arm_totals.reward_sum = _PAST_VIEWS, clicks
        call("POST", f"/experiments/{self._name}/import", {"import_id": "past", "rows": rows})

    def change(self, visits: int) -> Callable[[Call], Callable[[], None]] | None:
        return self._next_day if visits // self._day > self._catalogue.day else None

    def visits(self, count: int) -> list[Visit]:
        return [self._visit() for _ in range(count)]

    def _visit(self) -> Visit:
        draw, catalogue = self.visitors, self._catalogue
        segment = draw.randrange(len(SEGMENTS))
        department = draw.randrange(DEPARTMENTS) if draw.random() < _BROWSING else None
        self._requests += 1
        request: Json = {
            "experiment": self._name,
            "count": len(EXPOSURE),
            "request_id": f"page-{self._requests}",
            # The basket's value says nothing of what is clicked.
            "context": {"segment": SEGMENTS[segment], "basket": round(draw.lognormvariate(8, 1))},
        }
        if draw.random() < _FORCED:
            request |= {"count": 1, "force": catalogue.lasting}
            return Visit(request, partial(self._forced, catalogue.lasting))
        if department is not None:
            request["eligible"] = catalogue.names[department]
        react = partial(self._react, time.time(), catalogue, segment, department)
        return Visit(request, react, again=draw.random() < _RETRIED)

    def comparable_regret(self) -> float:
        """In the top slot, against each day's best item, served to everyone who could have it."""
        regret = 0.0
        for day, tops in self._tops.items():
            catalogue = self._items.catalogue(day)
            live = np.setdiff1d(catalogue.numbers, catalogue.paused)
            rates, gain = self._items.rates(live), np.zeros(len(live))
            for (segment, department), top in tops.items():
                eligible = department is None or live % DEPARTMENTS == department
                gain += eligible * (top.decisions * rates[segment] - top.earned)
            regret += max(float(gain.max()), 0.0)
        return regret

    def findings(self, stats: dict[str, Json]) -> Json:
        slots = max(self._slots, 1)
        return {
            "true_slot_effects": list(EXPOSURE),
            "estimated_slot_effects": stats[self._name]["slot_effects"],
            "catalogue_changes": self._catalogue.day,
            "share_of_slots_to_new_items": self._new_slots / slots,
            "share_of_catalogue_that_is_new": self._new_places / slots,
        }

    def _arms(self, catalogue: DailyCatalogue) -> list[Json]:
        arms = self._items.arms(catalogue)
        return [arm | {"prior": self._priors.get(arm["name"])} for arm in arms]

    def _next_day(self, call: Call) -> Callable[[], None]:
        catalogue = self._items.catalogue(self._catalogue.day + 1)
        call("PUT", f"/experiments/{self._name}/arms", self._arms(catalogue))
        return partial(setattr, self, "_catalogue", catalogue)

    def _forced(self, arm: str, decision: Json) -> Iterator[Delivery]:
        self.totals.expect(decision["arm"] == arm, "`force` served another arm")
        # A tester's click. The service must ignore it, so it is left out of our totals.
        body = {"decision_id": decision["decision_id"], "reward": 1}
        yield 0.0, Event(body, self.totals.served(self._name, arm), recorded=True)

    def _react(
        self,
        now: float,
        catalogue: DailyCatalogue,
        segment: int,
        department: int | None,
        decision: Json,
    ) -> Iterator[Delivery]:
        totals, slate = self.totals, decision["slate"]
        numbers = [self._items.number(slot["arm"]) for slot in slate]
        totals.expect(len(set(numbers)) == len(slate), "a slate repeated an arm")
        inside = department is None or all(n % DEPARTMENTS == department for n in numbers)
        totals.expect(inside, "an arm that was not eligible was served")
        if self.luck.random() >= _SEEN:
            return
        best, even = catalogue.worth[segment, department]
        rates = self._items.rates(np.array(numbers))[segment].tolist()
        self._tops[catalogue.day][segment, department].add(rates[0], best[0], even)
        if catalogue.day:
            self._slots += len(slate)
            self._new_slots += sum(number >= catalogue.first_new for number in numbers)
            self._new_places += len(slate) * catalogue.share_new
        for place, (slot, rate) in enumerate(zip(slate, rates, strict=True)):
            exposure, served = EXPOSURE[place], totals.served(self._name, slot["arm"])
            totals.earn(exposure * rate, exposure * best[place], exposure * even, not place)
            about = {"decision_id": slot["decision_id"]}
            yield from self._queued(about | {"shown": True}, served, now, 0.0)
            if self.luck.random() < exposure * rate:
                yield from self._queued(about | {"reward": 1}, served, now, self.delay())

    def _queued(
        self, body: Json, served: ServedDecision, now: float, delay: float
    ) -> Iterator[Delivery]:
        luck, scale = self.luck, self.options.delay
        event = Event(body | {"time": stamp(now + delay)}, served)
        arrives = delay + scale * (_STUCK_LAG if luck.random() < _STUCK else _LAG * luck.random())
        yield arrives, event
        if luck.random() < _RESENT:
            yield arrives, event
        if luck.random() < _REPLAYED:
            yield scale * _STUCK_LAG, event
