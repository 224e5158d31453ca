"""A carousel over a catalogue that changes daily. Its events come through an unreliable queue."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from loadtest.traffic.jobs.base import Call, Delivery, Job, JobOptions, Visit, stamp
from loadtest.traffic.totals import Event, Json, ServedDecision, TrueValues
from policies.core.problem import Contexts, Floats, Ints
from policies.simulation.worlds.visitors import Catalogue

SEGMENTS = ("new", "regular", "member")
DEPARTMENTS = 10
"""An item's department is its number's last digit."""
_FEATURES = ("rating", "sales", "discount", "age")
_TURNOVER = 0.05
_OUT_OF_STOCK = 101
"""One item in so many."""
_CYCLE = 3
"""After this many whole catalogues, new items repeat the features and rates of old ones."""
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


Page = tuple[int, int | None]
"""The visitor's segment, and the page's department if it has one."""


@dataclass(frozen=True)
class DailyCatalogue:
    """The items that are on sale on one day."""

    day: int
    numbers: Ints
    paused: Ints
    first_new: int
    share_new: float
    names: list[list[str]]
    """By department."""
    lasting: str
    """An item that is in stock today and tomorrow."""
    worth: dict[Page, tuple[list[float], float]]
    """The eligible items' rates from the best down, and their mean."""


class Items:
    """The catalogue over time. Each day the oldest items leave, and a few are out of stock."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._daily = size, max(1, int(_TURNOVER * size))
        world = Catalogue(_CYCLE * size)
        world.settle(rng)
        assert world.problem.features is not None
        self._features = world.problem.features
        segments = np.arange(len(SEGMENTS))[:, None]
        self._rates = world.means(Contexts(np.empty((len(segments), 0)), segments), 0)

    def rates(self, numbers: Ints | int) -> Floats:
        """(segments, items), in the top slot."""
        return self._rates[:, numbers % len(self._features)]

    def arms(self, catalogue: DailyCatalogue) -> list[Json]:
        paused = set(catalogue.paused.tolist())
        features = self._features[catalogue.numbers % len(self._features)].tolist()
        return [
            {
                "name": _name(number),
                "features": dict(zip(_FEATURES, values, strict=True)),
                "paused": number in paused,
            }
            for number, values in zip(catalogue.numbers.tolist(), features, strict=True)
        ]

    def catalogue(self, day: int) -> DailyCatalogue:
        numbers = day * self._daily + np.arange(self._size)
        out, out_tomorrow = (numbers % _OUT_OF_STOCK == (day + n) % _OUT_OF_STOCK for n in (0, 1))
        live = numbers[~out]
        offers: dict[int | None, Ints] = {
            d: live[live % DEPARTMENTS == d] for d in range(DEPARTMENTS)
        }
        names = [[_name(number) for number in offer.tolist()] for offer in offers.values()]
        worth = {
            (segment, department): (sorted(rates.tolist(), reverse=True), float(rates.mean()))
            for department, offer in (offers | {None: live}).items()
            for segment, rates in enumerate(self.rates(offer))
        }
        first_new = int(numbers[-self._daily])
        lasting = _name(numbers[~out & ~out_tomorrow][-1])
        share_new = float((live >= first_new).mean())
        paused = numbers[out]
        return DailyCatalogue(day, numbers, paused, first_new, share_new, names, lasting, worth)


def _name(number: int) -> str:
    return f"item-{number}"


class Carousel(Job):
    """Slates of five items, with context, eligibility and confirmation. `day` is in visits."""

    def __init__(self, options: JobOptions, items: int = 2000, day: int = 10_000) -> None:
        super().__init__(options)
        self._items, self._day = Items(items, self.rng), day
        self._catalogue = self._items.catalogue(0)
        self._requests = self._slots = self._new_slots = 0
        self._new_places = 0.0
        self._tops: dict[int, dict[Page, TrueValues]] = defaultdict(lambda: defaultdict(TrueValues))
        """The top slot, by day and page."""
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
        react = partial(self._react, time.time(), catalogue, (segment, department))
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

    def findings(self, stats: dict[str, Json], call: Call) -> Json:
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
        self, now: float, catalogue: DailyCatalogue, page: Page, decision: Json
    ) -> Iterator[Delivery]:
        totals, slate, (segment, department) = self.totals, decision["slate"], page
        numbers = [int(slot["arm"].removeprefix("item-")) for slot in slate]
        totals.expect(len(set(numbers)) == len(slate), "a slate repeated an arm")
        inside = department is None or all(n % DEPARTMENTS == department for n in numbers)
        totals.expect(inside, "an arm that was not eligible was served")
        if self.luck.random() >= _SEEN:
            return
        best, even = catalogue.worth[page]
        rates = self._items.rates(np.array(numbers))[segment].tolist()
        self._tops[catalogue.day][page].add(rates[0], best[0], even)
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
