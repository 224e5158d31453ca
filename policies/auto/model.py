"""`auto` for arms without context or features: the steps in order."""

from dataclasses import replace

import numpy as np

from policies.auto import sums
from policies.auto.choice import Choice
from policies.auto.demand import along_demand
from policies.auto.memory import freshness, remembered
from policies.auto.noise import Noise
from policies.auto.orders import steadied
from policies.auto.pool import Spread, pooled
from policies.auto.tide import Tide
from policies.core.base import Policy, State, Strategy, Table, of_every_arm
from policies.core.problem import Floats, Ints, Observations, Problem, Progress, Query

_MOST_WANDER = 0.4
_DEMAND_WANDER = 0.1
"""Shares of a rate: arms that lie far apart, as prices do, need not move far."""


class Fit:
    def __init__(self, problem: Problem, state: State) -> None:
        seen = sums.Sums.of(state)
        count, total, square, _ = seen.ever
        self.noise = noise = Noise(count, total, square)
        self.tide = tide = Tide(seen, noise)
        factor, dispersion = steadied(seen, noise)
        if problem.prices is None:
            shape = noise.pooled_shape
            spread = Spread.of(tide.long_run * factor, dispersion * shape / tide.weight, shape)
            scale = np.minimum(spread.likely, _MOST_WANDER) * shape
            count, total = remembered(seen, noise, tide, scale)
            posterior = pooled(count, total * factor, dispersion, noise, spread)
        else:
            count, total = remembered(
                seen, noise, tide, _DEMAND_WANDER * noise.shape(noise.rough_means)
            )
            posterior = along_demand(problem, count, total * factor, dispersion, noise)
        self.posterior = replace(posterior, count=posterior.count * freshness(seen))


class PooledArms(Policy):
    def tables(self, problem: Problem) -> dict[str, Table]:
        return sums.TABLES

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        sums.add(state, seen)

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        sums.add(state, _as_even_split(problem, of_every_arm(seen, rewards)))

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        """History counts as old, so it gives way if the traffic contradicts it."""
        ones = np.ones(len(seen.arm))
        sums.add(state, _as_even_split(problem, replace(seen, age=np.inf * ones, note=0 * ones)))

    def forget(self, problem: Problem, state: State, decisions: int) -> None:
        sums.age(state, decisions)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        fit = Fit(problem, state)
        level = fit.tide.level(fit.posterior.mean)

        def notes(query: Query, arms: Ints) -> Floats:
            return level + np.zeros(arms.shape)

        choice = Choice(problem, fit.posterior, fit.noise, fit.tide, progress)
        return Strategy(choice.probabilities, notes)

    def beliefs(self, problem: Problem, state: State) -> dict[str, float | None]:
        fit = Fit(problem, {name: table[:1] for name, table in state.items()})
        posterior, noise = fit.posterior, fit.noise
        varied = noise.varied.item()
        # Each figure, and whether the data can tell it. Most are ratios to the rewards' variance.
        figures = {
            "pooled_rate": (posterior.mean.mean() if varied else noise.mean.item(), True),
            "prior_observations": (np.median(posterior.prior_count), varied and problem.arms > 1),
            "memory_observations": (posterior.evidence.sum(), varied),
            "tide_probability": (fit.tide.probability.item(), varied),
            "tide_level": (fit.tide.relative_level().item(), varied),
        }
        has_data = noise.observations.item() > 1e-3
        return {
            name: float(x) if has_data and known else None for name, (x, known) in figures.items()
        }


def _as_even_split(problem: Problem, seen: Observations) -> Observations:
    """For arms that were observed side by side, and not drawn."""
    return replace(seen, probability=np.full(len(seen.arm), 1 / problem.arms))
