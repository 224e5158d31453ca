"""The worlds of the suite, and how each is played."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from policies.core.base import Policy
from policies.simulation.delayed import Reporting
from policies.simulation.players import NewPlayer, playing
from policies.simulation.suite import courses
from policies.simulation.suite.worlds import Drawn, Headlines, Latency, Prices, Revenue, Turnover
from policies.simulation.worlds.base import World
from service.files.tables import Table, TableError

HEADLINE_COLUMNS = ("test_id", "impressions", "clicks", "suspect_period")
_HEADLINE_TESTS = 300


@dataclass(frozen=True)
class Trial:
    world: World
    player: Callable[[Policy], NewPlayer] = playing
    """Peers have no notion of silence, so they are always told each outcome at once."""
    length: float = 1.0
    """Its share of the suite's rounds."""
    repeats: int = 1
    """Its multiple of the suite's runs."""
    most_runs: int = 15_000
    """Fewer for a world that is slow to play."""


_CLICKS = courses.steady(*courses.CLICK_RATES)
_SWITCH = courses.switching(*courses.CLICK_RATES, changes=1)

MAIN = {
    "clicks": Trial(Drawn(10, _CLICKS)),
    "many-arms": Trial(Drawn(200, _CLICKS), most_runs=300),
    "near-half": Trial(Drawn(5, courses.steady(0.45, 0.55))),
    "demand": Trial(Prices(17, courses.smooth_demand), most_runs=600),
    "revenue": Trial(Revenue(8)),
    "switch": Trial(Drawn(10, _SWITCH)),
    "drift": Trial(Drawn(10, courses.drifting)),
    "tiring": Trial(Drawn(10, courses.tiring)),
    "tide": Trial(Drawn(10, courses.tidal(_CLICKS))),
    "turnover": Trial(Turnover(40, 10, _CLICKS), most_runs=600),
    "delayed": Trial(Drawn(10, _CLICKS), Reporting(3000, 30_000).weighing_silence, most_runs=300),
    "adversary": Trial(Drawn(8, courses.adversarial)),
}

FURTHER = {
    "far-apart": Trial(Drawn(6, courses.steady(0.1, 0.9))),
    "long-tail": Trial(Drawn(60, courses.long_tailed)),
    "one-good-arm": Trial(Drawn(20, courses.one_good_arm)),
    "latency": Trial(Latency(4)),
    "orders": Trial(Prices(6, courses.smooth_demand, most=20)),
    "stepped-demand": Trial(Prices(17, courses.stepped_demand)),
    "switches": Trial(Drawn(5, courses.switching(0.3, 0.7, changes=3))),
    "tide-and-switch": Trial(Drawn(10, courses.tidal(_SWITCH))),
    "sleeper": Trial(Drawn(10, courses.sleeper)),
}
"""Worlds that each go against something that `auto` assumes."""


def headline_rates(table: Table) -> list[list[float]]:
    """Of the tests in the Upworthy archive whose randomisation is not in doubt."""
    tests: dict[str, list[float]] = defaultdict(list)
    find = table.found_names().find
    for row in table:
        shown, clicks = row.integer("impressions"), row.integer("clicks")
        if not 0 <= clicks <= shown or not shown:
            raise row.error("impressions should be above 0, and clicks from 0 to impressions")
        if not row.integer("suspect_period"):
            tests[row.name("test_id", row.text("test_id"), find)].append(clicks / shown)
    # A lone row, such as a total, is no test.
    if not (rates := [each for each in tests.values() if len(each) > 1]):
        raise TableError(
            table.source, None, "there is no test of two headlines outside the suspect period"
        )
    return rates


def headline_trial(table: Table) -> Trial:
    return Trial(Headlines(headline_rates(table)[:_HEADLINE_TESTS]), length=0.2, repeats=3)
