"""Records simulated traffic with its truth, and feeds it to the estimators as the service would."""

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
