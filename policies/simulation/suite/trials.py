"""The worlds of the suite, and how each is played."""

from collections.abc import Callable
from dataclasses import dataclass

from policies.core.base import Policy
from policies.simulation.delayed import FeedbackTiming
from policies.simulation.players import NewPlayer, playing
from policies.simulation.suite import rate_curves
from policies.simulation.suite.worlds import Drawn, Headlines, Latency, Prices, Revenue, Turnover
from policies.simulation.worlds.base import World

_HEADLINE_TESTS = 300


@dataclass(frozen=True)
class Trial:
    """A world of the suite, and how it is played."""

    world: World
    player: Callable[[Policy], NewPlayer] = playing
    """Used for our policies only. Peers cannot learn from unanswered decisions, so they are told
    each outcome at once."""
    length: float = 1.0
    """Its share of the suite's rounds."""
    repeats: int = 1
    """Its multiple of the suite's runs."""
    most_runs: int = 15_000
    """Fewer for a world that is slow to play."""


_CLICKS = rate_curves.steady(*rate_curves.CLICK_RATES)
_SWITCH = rate_curves.switching(*rate_curves.CLICK_RATES, changes=1)

MAIN = {
    "clicks": Trial(Drawn(10, _CLICKS)),
    "many-arms": Trial(Drawn(200, _CLICKS), most_runs=300),
    "near-half": Trial(Drawn(5, rate_curves.steady(0.45, 0.55))),
    "demand": Trial(Prices(17, rate_curves.smooth_demand), most_runs=600),
    "revenue": Trial(Revenue(8)),
    "switch": Trial(Drawn(10, _SWITCH)),
    "drift": Trial(Drawn(10, rate_curves.drifting)),
    "tiring": Trial(Drawn(10, rate_curves.tiring)),
    "tide": Trial(Drawn(10, rate_curves.with_trend(_CLICKS))),
    "turnover": Trial(Turnover(40, 10, _CLICKS), most_runs=600),
    "delayed": Trial(
        Drawn(10, _CLICKS), FeedbackTiming(3000, 30_000).weighing_unanswered, most_runs=300
    ),
    "adversary": Trial(Drawn(8, rate_curves.adversarial)),
}

FURTHER = {
    "far-apart": Trial(Drawn(6, rate_curves.steady(0.1, 0.9))),
    "long-tail": Trial(Drawn(60, rate_curves.long_tailed)),
    "one-good-arm": Trial(Drawn(20, rate_curves.one_good_arm)),
    "latency": Trial(Latency(4)),
    "orders": Trial(Prices(6, rate_curves.smooth_demand, most=20)),
    "stepped-demand": Trial(Prices(17, rate_curves.stepped_demand)),
    "switches": Trial(Drawn(5, rate_curves.switching(0.3, 0.7, changes=3))),
    "tide-and-switch": Trial(Drawn(10, rate_curves.with_trend(_SWITCH))),
    "sleeper": Trial(Drawn(10, rate_curves.sleeper)),
}
"""Worlds that each break an assumption of `auto`."""


def headline_trial(tests: list[list[float]]) -> Trial:
    """Replays real headline tests, given the click rate of each headline in each test."""
    return Trial(Headlines(tests[:_HEADLINE_TESTS]), length=0.2, repeats=3)
