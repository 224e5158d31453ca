"""Feeds simulated traffic to the estimators, and measures coverage, widths and winners."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from policies.core.base import Policy
from policies.core.problem import Floats, Ints, Problem
from policies.estimators.period_sums import PeriodSums
from policies.estimators.report import Report
from policies.estimators.settings import ReportSettings
from policies.learning.events import Changes
from policies.simulation.players import Offer, PolicyPlayer
from policies.simulation.worlds.base import World


@dataclass(frozen=True)
class Traces:
    """R runs of T decisions. Arrays are (R, T) unless they say otherwise."""

    problem: Problem
    arm: Ints
    probability: Floats
    least: Floats
    reward: Floats
    forgone: Floats
    """(R, K): by how much each arm's expected total beats that of the arms played."""

    def reports(self, run: int, every: int, control: int | None = None) -> Iterator[Report]:
        arms, rounds = self.problem.arms, self.arm.shape[1]
        available, prices = np.ones(arms, dtype=np.bool_), self.problem.prices
        settings = ReportSettings(
            0, 1, False, available, available, prices, control, 0, self.problem.has_context
        )
        sums = PeriodSums(arms)
        for start in range(0, rounds, every):
            sums.add(self._changes(run, np.arange(start, min(start + every, rounds))))
            yield sums.report(settings, lambda first, last: np.ones((len(first), arms)))

    def _changes(self, run: int, number: Ints) -> Changes:
        arm, zeros = self.arm[run, number], np.zeros(len(number))
        return Changes(
            number=number,
            time=number + zeros,
            arm=arm,
            probability=self.probability[run, number],
            least=self.least[run, number],
            restricted=zeros > 0,
            held_out=zeros > 0,
            position=number * 0,
            margin=zeros + 1 if self.problem.prices is None else self.problem.prices[arm],
            default=zeros,
            counted=zeros + 1,
            before=zeros + np.nan,
            after=self.reward[run, number],
        )


def record(world: World, policy: Policy, rounds: int, runs: int, seed: int = 0) -> Traces:
    """The policy learns after every decision at first, and later after each 1% more."""
    world_rng, player_rng = np.random.default_rng(seed).spawn(2)
    world.start(runs, rounds, world_rng)
    problem = world.problem
    player = PolicyPlayer(policy, problem, runs, player_rng)
    everything = np.ones((runs, 1, problem.arms), dtype=np.bool_)
    forgone, steps, played = np.zeros((runs, problem.arms)), [], 0
    while played < rounds:
        turns = min(1 + played // 100, rounds - played)
        conditions = world.conditions(played, turns, world_rng)
        arms = player.choose(Offer(turns, everything, conditions.contexts))
        means = np.broadcast_to(conditions.means, (runs, turns, problem.arms))
        rewards = world.pay(np.take_along_axis(means, arms[..., None], 2)[..., 0], world_rng)
        player.learn(rewards, None)
        money = means if problem.prices is None else means * problem.prices
        forgone += (money - np.take_along_axis(money, arms[..., None], 2)).sum(axis=1)
        steps.append((arms, player.draws.probability, player.draws.least, rewards))
        played += turns
    arm, probability, least, reward = (np.hstack(parts) for parts in zip(*steps, strict=True))
    return Traces(problem, arm, probability, least, reward, forgone)


@dataclass(frozen=True)
class Coverage:
    """How often an interval covered the truth; the mean truth and estimate; the median width."""

    truth: float
    estimate: float
    width: float
    covered: float


def coverage(traces: Traces) -> dict[str, Coverage]:
    """The coverage of regret, of lift against an even split, and of lift against the first arm."""
    runs, rounds = traces.arm.shape
    regret, against_even, against_first = np.full((3, runs, 3), np.nan)
    for run in range(runs):
        for lifts, control in ((against_even, None), (against_first, 0)):
            report = next(traces.reports(run, rounds, control))
            if lift := report.lift:
                lifts[run] = np.array([lift.per_decision, *lift.interval]) * lift.decisions
        regret[run] = report.regret.value, *report.regret.interval
    return {
        "regret": _score(regret, traces.forgone.max(axis=1, initial=0.0)),
        "lift against uniform": _score(against_even, -traces.forgone.mean(axis=1)),
        "lift against a control": _score(against_first, -traces.forgone[:, 0]),
    }


def _score(found: Floats, truth: Floats) -> Coverage:
    value, low, high = found.T
    rounding = 1e-9
    return Coverage(
        truth=float(truth.mean()),
        estimate=float(np.nanmean(value)),
        width=float(np.nanmedian(high - low)),
        covered=float(np.mean((low <= truth + rounding) & (truth - rounding <= high))),
    )


def first_winners(traces: Traces, every: int) -> list[tuple[int, int]]:
    """For each run that ever names a winner: the first one, and after how many decisions."""
    named = []
    for run in range(len(traces.arm)):
        for look, report in enumerate(traces.reports(run, every), 1):
            if report.winner is not None:
                named.append((report.winner, look * every))
                break
    return named


def share_sure(traces: Traces) -> float:
    """The share of runs that end with some arm's probability of being best over 99%."""
    runs, rounds = traces.arm.shape
    chances = [next(traces.reports(run, rounds)).probability_best for run in range(runs)]
    return float(np.mean(np.max(chances, axis=1) > 0.99))
