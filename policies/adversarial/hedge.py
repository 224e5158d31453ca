import math

import numpy as np
from pydantic import Field

from policies.adversarial.costs import CostPolicy, Horizon, LearningRate, relative_costs, revalued
from policies.core.base import Migration, Previous, State, Strategy, Table
from policies.core.problem import Floats, Observations, Problem, Progress
from policies.core.shares import places, softmin

_LEAST_GAP = 1e-9
"""AdaHedge starts with a gap of 0 and an infinite rate; this is as good and stays finite."""


class ExpertsPolicy(CostPolicy):
    """Exponential weights under full feedback."""

    needs_full_feedback = True

    horizon: Horizon = None

    def fixed_rate(self, arms: int) -> float | None:
        """eta, if the parameters fix it."""
        return self.horizon and math.sqrt(8 * _log(arms) / self.horizon)

    def moving_rate(self, problem: Problem, state: State, rounds: Floats) -> Floats:
        """The (L, 1) rate when nothing fixes it."""
        return np.sqrt(8 * _log(problem.arms) / rounds)

    def regret_bound(self, arms: int, rounds: int) -> float | None:
        rate = self.fixed_rate(arms)
        return rate and math.log(arms) / rate + rate * rounds / 8

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        """One arm's reward says nothing of how it did against the others."""

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        """Full feedback is never subtracted, so the tables can go on in any range."""
        if not isinstance(previous.policy, ExpertsPolicy):
            return super().migrate(problem, previous)
        state = revalued(problem, previous, previous.state)
        return Migration({name: state[name] for name in self.tables(problem) if name in state})

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        costs, rounds = self.costs_and_rounds(problem, state, progress)
        rate = self.fixed_rate(problem.arms) or self.moving_rate(problem, state, rounds)
        costs = (costs - costs.min(axis=1, keepdims=True)) * rate
        return Strategy(lambda query: softmin(costs, query.eligible))


class Hedge(ExpertsPolicy):
    """Exponential weights for full feedback; AdaHedge when untuned.

    It assumes full feedback and nothing else. With `horizon` T, its expected regret is at most
    sqrt(T ln K / 2). With neither `eta` nor `horizon` it is AdaHedge, which follows the leader for
    as long as that works and stays within sqrt(T ln K) + 4/3 ln K + 2. If only the chosen arm's
    outcome is known, choose `exp3_ix` or `tsallis_inf`.

    From Freund and Schapire (1997), tuned as in Cesa-Bianchi and Lugosi (2006), chapter 2.
    AdaHedge is from de Rooij, van Erven, Grunwald and Koolen (2014).

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Hedge(eta=1), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 0.88, 'b': 0.12}
    """

    name = "hedge"

    eta: LearningRate = None

    def fixed_rate(self, arms: int) -> float | None:
        return self.eta or super().fixed_rate(arms)

    def tables(self, problem: Problem) -> dict[str, Table]:
        return super().tables(problem) | {"gap": Table(per_arm=False)}

    def moving_rate(self, problem: Problem, state: State, rounds: Floats) -> Floats:
        return _adaptive_rate(problem, state["gap"])

    def regret_bound(self, arms: int, rounds: int) -> float | None:
        adaptive = math.sqrt(rounds * math.log(arms)) + 4 / 3 * math.log(arms) + 2
        return super().regret_bound(arms, rounds) or adaptive

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        if self.fixed_rate(problem.arms) is None:
            _add_gaps(problem, state, seen, rewards)
        super().learn_full(problem, state, seen, rewards)


def _log(arms: int) -> float:
    """ln K, kept positive so that a single arm has a rate too."""
    return math.log(max(arms, 2))


def _adaptive_rate(problem: Problem, gap: Floats) -> Floats:
    return _log(problem.arms) / np.maximum(gap[:, None], _LEAST_GAP)


def _add_gaps(problem: Problem, state: State, seen: Observations, rewards: Floats) -> None:
    """Sum the mixability gap row by row, since each row's gap sets the rate for the next."""
    costs, totals, gap = relative_costs(problem, seen, rewards), state["cost"].copy(), state["gap"]
    absent = np.where(np.isnan(rewards), np.inf, 0.0)
    # The first row of every layer is taken together, then the second, and so on.
    place = places(seen.layer)
    for rows in np.split(place.argsort(kind="stable"), np.bincount(place).cumsum()[:-1]):
        layer, cost = seen.layer[rows], costs[rows]
        rate = _adaptive_rate(problem, gap[layer])
        before = totals[layer] + absent[rows]
        log_weights = rate * (before.min(axis=1, keepdims=True) - before)
        log_weights -= np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
        mixed = -np.logaddexp.reduce(log_weights - rate * cost, axis=1) / rate[:, 0]
        gap[layer] += np.maximum((np.exp(log_weights) * cost).sum(axis=1) - mixed, 0.0)
        totals[layer] += cost


class WeightedMajority(ExpertsPolicy):
    """For full feedback of right or wrong: each mistake shrinks an arm's weight.

    It assumes full feedback in which every arm is right or wrong. It is `hedge` with epsilon = 1 -
    exp(-eta), and has the same bound. For graded outcomes, or to have the rate tune itself to the
    data, choose `hedge`.

    From Littlestone and Warmuth (1994), tuned as `hedge` is.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(WeightedMajority(epsilon=0.5), {"a": [1, 1, 0], "b": [0, 0, 0]})
    {'a': 0.8, 'b': 0.2}
    """

    name = "weighted_majority"
    needs_binary_rewards = True
    choosing_parameters = frozenset({"epsilon", "horizon"})

    epsilon: float | None = Field(
        None, gt=0, lt=1, description="A mistake multiplies a weight by 1 - epsilon", examples=[0.1]
    )

    def fixed_rate(self, arms: int) -> float | None:
        return -math.log1p(-self.epsilon) if self.epsilon else super().fixed_rate(arms)
