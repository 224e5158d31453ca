"""`auto` for arms without context or features: its steps, in order."""

from dataclasses import replace

import numpy as np

from policies.auto import sums
from policies.auto.allocation import Allocation
from policies.auto.constants import Tuned
from policies.auto.demand import fit_demand
from policies.auto.discounting import age_factor, discounted
from policies.auto.noise import Noise
from policies.auto.shrinkage import shrink, shrink_amounts, spreads
from policies.auto.trend import Trend
from policies.core.base import Policy, State, Strategy, Table, of_every_arm
from policies.core.problem import Floats, Ints, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform


class FittedModel:
    """What `auto` infers from its sums: the noise, the trend and each arm's mean."""

    def __init__(self, problem: Problem, state: State) -> None:
        self.sums = seen = sums.EraSums.of(state)
        count, total, square, _ = seen.lifetime
        self.noise = noise = Noise(count, total, square)
        self.trend = trend = Trend(seen, noise)
        factor, dispersion = shrink_amounts(seen, noise)
        if problem.prices is None:
            scale = noise.pooled_unit_variance
            errors = dispersion * scale / trend.lifetime_count
            likely, high = spreads(trend.lifetime_mean * factor, errors, scale)
            drift_spread = np.minimum(likely, Tuned.max_drift_spread) * scale
            count, total = discounted(seen, noise, trend, drift_spread)
            # Too much shrinkage loses good arms, which costs more than too little.
            arms = shrink(count, total * factor, dispersion, noise, high)
        else:
            drift_spread = Tuned.price_drift_spread * noise.unit_variance(noise.smoothed_means)
            count, total = discounted(seen, noise, trend, drift_spread)
            arms = fit_demand(problem, count, total * factor, dispersion, noise)
        self.arms = replace(arms, count=arms.count * age_factor(seen))


class ContextFreeAuto(Policy):
    """The policy that `Auto` delegates to when there is neither context nor features."""

    def tables(self, problem: Problem) -> dict[str, Table]:
        return sums.TABLES

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        sums.add(state, seen)

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        sums.add(state, _as_even_split(problem, of_every_arm(seen, rewards)))

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        """History goes into the oldest era, so it is discounted if the traffic contradicts it."""
        ones = np.ones(len(seen.arm))
        sums.add(state, _as_even_split(problem, replace(seen, age=np.inf * ones, note=0 * ones)))

    def forget(self, problem: Problem, state: State, decisions: int) -> None:
        sums.advance(state, decisions)

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        model = FittedModel(problem, state)
        level = model.trend.level(model.arms.mean)

        def notes(query: Query, arms: Ints) -> Floats:
            return level + np.zeros(arms.shape)

        allocation = Allocation(problem, model.arms, model.noise, model.trend, progress)
        return Strategy(allocation.probabilities, notes)

    def beliefs(self, problem: Problem, state: State) -> dict[str, float | None]:
        model = FittedModel(problem, {name: table[:1] for name, table in state.items()})
        arms, noise = model.arms, model.noise
        varied = noise.varied.item()
        # Each figure, and whether the data can tell it. Most are ratios to the rewards' variance.
        figures = {
            "pooled_rate": (arms.mean.mean() if varied else noise.mean.item(), True),
            "prior_observations": (np.median(arms.prior_count), varied and problem.arms > 1),
            "memory_observations": (arms.own_count.sum(), varied),
            "tide_probability": (model.trend.probability.item(), varied),
            "tide_level": (model.trend.relative_level().item(), varied),
        }
        has_data = noise.observations.item() > 1e-3
        return {
            name: float(x) if has_data and known else None for name, (x, known) in figures.items()
        }

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State:
        return sums.transformed(state, change)

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        return {"eras": "When each reward came is lost, and so is any change that auto had seen."}


def _as_even_split(problem: Problem, seen: Observations) -> Observations:
    """For arms that were observed side by side, and not drawn."""
    return replace(seen, probability=np.full(len(seen.arm), 1 / problem.arms))
