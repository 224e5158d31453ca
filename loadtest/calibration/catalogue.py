"""How often a catalogue's lift covers the truth, on traffic that is made to be hard for it.

The policy is a script, so that thousands of runs are cheap. It moves from an even split to a guess
at each item's best price, and leaves the control 2%. Its forecasts start out far from the truth.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Floats, Ints
from policies.estimators.items.lift import UNIT_BUCKETS, ItemLift, notes
from policies.estimators.lift import Lift
from policies.learning.events import Events

_STEPS, _CONTROL, _FLOOR = np.array([0.8, 0.9, 1.0, 1.1, 1.2, 1.3]), 2, 0.02


@dataclass(frozen=True)
class Case:
    """A kind of traffic."""

    decisions: int = 20_000
    items: int = 500
    rate: float = 0.04
    """Orders a decision, at list prices."""
    people: int = 5_000
    keenness: float = 0.7
    """The standard deviation of the log of how readily each unit buys."""
    heavy: float = 0.0
    """The share of the decisions that go to five people."""
    daily: bool = False
    """The unit is the day. Each has a decision for every item, which counts only once answered."""
    pending: float = 0.0
    """The share of the orders that have yet to arrive, mostly those of the latest decisions."""
    misjudged: float = 1.0
    """The policy takes every elasticity to be so many times what it is."""


CASES = {
    "returning visitors": Case(),
    "few sales": Case(decisions=2_000, rate=0.01),
    "regulars": Case(people=400, rate=0.3, keenness=1.0),
    "five heavy users": Case(heavy=0.3, rate=0.1, keenness=1.0),
    "half of the orders pending": Case(pending=0.5),
    "90% of the orders pending": Case(pending=0.9),
    "a policy that loses": Case(misjudged=0.3),
    "30 days": Case(decisions=6_000, items=200, rate=20, keenness=0.25, daily=True),
    "100 days": Case(decisions=20_000, items=200, rate=20, keenness=0.25, daily=True),
}


class Traffic(NamedTuple):
    """One run's decisions with their outcomes, and the expected gain of the policy's."""

    events: Events
    notes: NDArray[np.void]
    gain: float

    def lift(self, holdout: float) -> Lift | None:
        sums = ItemLift()
        sums.begin(0, _CONTROL, holdout)
        sums.add(self.events, self.notes)
        return next(iter(sums.lifts({_CONTROL: _CONTROL})), None)


class Coverage(NamedTuple):
    """Of the runs that had a lift. The last three are shares of the profit at list prices."""

    runs: int
    covered: float
    truth: float
    estimate: float
    width: float


def coverage(case: Case, holdout: float, runs: int, seed: int, by_unit: bool = True) -> Coverage:
    """Without `by_unit` each decision gets a bucket at random, as if people never came back."""
    rows = []
    for run in range(runs):
        rng = np.random.default_rng([seed, run])
        traffic, listed = play(case, holdout, rng)
        if not by_unit:
            traffic.notes["bucket"] = rng.integers(UNIT_BUCKETS, size=case.decisions)
        if lift := traffic.lift(holdout):
            rows.append(np.array([traffic.gain, lift.total, *lift.total_interval]) / listed)
    truth, estimate, low, high = np.reshape(rows, (-1, 4)).T
    covered = float(np.mean((low <= truth) & (truth <= high)))
    return Coverage(len(rows), covered, truth.mean(), estimate.mean(), float(np.median(high - low)))


def play(case: Case, holdout: float, rng: np.random.Generator) -> tuple[Traffic, float]:
    """The traffic, and what the policy's decisions would have earned at list prices."""
    count, rows = case.decisions, np.arange(case.decisions)
    progress, (unit, item) = rows / count, _visits(case, rng)
    units = int(unit.max()) + 1
    price = 10 ** rng.uniform(0.5, 2.5, case.items)
    margins = price[:, None] * (_STEPS - rng.uniform(0.35, 0.65, (case.items, 1)))
    elasticity = 2.2 * rng.lognormal(0, 0.4, (case.items, 1))
    rate = case.rate * _factors(0.5, case.items, rng)[item]
    guess = _STEPS ** -(elasticity * case.misjudged * rng.lognormal(0, 0.3, (case.items, 1)))

    even = np.maximum(np.exp(-10 * progress), _FLOOR * len(_STEPS))
    favourite = (guess * margins).argmax(axis=1)[item]
    arm = np.where(rng.random(count) < even, rng.integers(len(_STEPS), size=count), favourite)
    held_out = (rng.random(units) < holdout)[unit]
    arm[held_out] = _CONTROL

    arrived = (1 - progress) ** (case.pending / (1 - case.pending))
    listed = rate * _factors(case.keenness, units, rng)[unit] * arrived
    demand = listed * _STEPS[arm] ** -elasticity[item, 0]
    orders = rng.poisson(demand * (_factors(0.3, count, rng) if case.daily else 1))
    # An order is for 1.25 units on average.
    sold = orders + rng.poisson(0.25 * orders)
    margin, list_margin = margins[item, arm], margins[item, _CONTROL]
    at_list = 1.25 * (listed * list_margin)[~held_out].sum()
    gain = 1.25 * (demand * margin)[~held_out].sum() - at_list

    doubt = np.exp(-20 * progress)
    kept = notes(
        bucket=rng.integers(UNIT_BUCKETS, size=units)[unit],
        served_control=arm == _CONTROL,
        control_probability=even / len(_STEPS) + (1 - even) * (favourite == _CONTROL),
        control_margin=list_margin,
        control_units=(1.25 * rate * _factors(0.2, case.items, rng)[item]) ** (1 - doubt),
        relative=guess[item, arm],
    )
    default = np.nan if case.daily else 0.0
    after = np.where(sold > 0, sold, 0.0 if case.daily else np.nan)
    made = events(rows, held_out=held_out, margin=margin, default=default, after=after)
    return Traffic(made, kept, gain), at_list


def events(number: Ints, **given: Any) -> Events:
    """New decisions, unless `given` says otherwise. Fields that lift does not read are zero."""
    unread = ("time", "arm", "probability", "least", "restricted", "position", "created", "heard")
    columns: dict[str, Any] = dict.fromkeys((*unread, "deadline", "bucket", "note", "exposure"), 0)
    columns |= {"held_out": False, "default": 0.0, "counted": 1.0, "before": np.nan, **given}
    columns = {name: np.broadcast_to(value, len(number)) for name, value in columns.items()}
    return Events(number, **columns)


def _visits(case: Case, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Each decision's unit and item."""
    count = case.decisions
    if case.daily:
        return np.arange(count) // case.items, np.arange(count) % case.items
    people = rng.integers(case.people, size=count)
    popularity = 1 / (20 + np.arange(case.items))
    item = rng.choice(case.items, count, p=popularity / popularity.sum())
    return np.where(rng.random(count) < case.heavy, people % 5, people), item


def _factors(spread: float, count: int, rng: np.random.Generator) -> Floats:
    """Log-normal, with a mean of 1."""
    return rng.lognormal(-(spread**2) / 2, spread, count)
