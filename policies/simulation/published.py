"""Figures from published papers, beside ours from the same set-ups."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from policies.adversarial.hedge import Hedge
from policies.simulation.players import playing
from policies.simulation.simulator import expected_regret, mean_and_error, simulate
from policies.simulation.worlds.stochastic import Bernoulli, Gaussian
from policies.stochastic.explore_then_commit import Etc
from policies.stochastic.kl_ucb import KlUcb
from policies.stochastic.ucb import Ucb

STANDARD_ERRORS = 3.5
"""By chance alone, one of 21 simulated figures is this far out about once in a hundred tries."""


@dataclass(frozen=True)
class Figure:
    """One published number and our own result for it."""

    setup: str
    policy: str
    published: float
    ours: float
    error: float
    """The standard error of ours."""
    slack: float
    """The published figure's own error, from rounding or simulation."""

    @property
    def agrees(self) -> bool:
        return abs(self.ours - self.published) <= STANDARD_ERRORS * self.error + self.slack


def gaussian_figures(runs: int, seed: int = 0) -> Iterator[Figure]:
    """Pseudo-regret in the set-up of Lattimore and Szepesvari's figures 6.1 and 7.1.

    ETC's figures are exact, from D (m + (T - 2m) Phi(-D sqrt(m/2))). UCB's are simulated.
    """
    rounds, gaps = 1000, (0.1, 0.2, 0.3, 0.5, 1.0)
    tuned = [Etc(horizon=rounds, gap=gap) for gap in gaps]
    for label, policies, slack, figures in (
        ("etc, m from the gap", tuned, 0.005, (39.03, 47.90, 43.04, 34.32, 23.33)),
        ("etc, m = 25", [Etc(m=25)] * 5, 0.005, (36.87, 50.55, 48.66, 30.81, 25.19)),
        ("ucb, delta = 1/T^2", [Ucb(delta=rounds**-2)] * 5, 0.5, (31.6, 38.4, 36.7, 31.6, 21.1)),
    ):
        for gap, policy, published in zip(gaps, policies, figures, strict=True):
            world = Gaussian([0, -gap])
            result = simulate(world, playing(policy), rounds, runs, seed=seed)
            ours, error = map(float, mean_and_error(result.pseudo_regret[:, -1]))
            if isinstance(policy, Etc):
                # A run has one of two outcomes, and the bad one is too rare to gauge from few runs.
                _, m = policy.plan(world.problem, 0)
                error = math.sqrt((published - gap * m) * (gap * (rounds - m) - published) / runs)
            yield Figure(f"Gaussian, gap {gap:g}", label, published, ours, error, slack)


def bernoulli_figures(runs: int, seed: int = 0, rounds: int = 20_000) -> Iterator[Figure]:
    """Pulls of the worse arm in the set-up of Garivier and Cappe's figure 1."""
    for label, policy, figures in (
        ("kl_ucb", KlUcb(), (76.5, 128.3, 175.5)),
        ("ucb, sigma = 0.5", Ucb(sigma=0.5), (128.9, 248.4, 362.3)),
    ):
        result = simulate(Bernoulli([0.9, 0.8]), playing(policy), rounds, runs, seed=seed)
        pulls = dict(zip(result.rounds.tolist(), result.pseudo_regret.T / 0.1, strict=True))
        for played, published in zip((1000, 5000, 20_000), figures, strict=True):
            if played <= rounds:
                ours, error = map(float, mean_and_error(pulls[played]))
                yield Figure(f"Bernoulli, T = {played:,}", label, published, ours, error, 0.05)


def hedge_figures() -> Iterator[Figure]:
    """Expected regret on de Rooij et al.'s costs that defeat follow-the-leader. It is exact."""
    costs = np.tile(np.eye(2), (500, 1))
    costs[0, 0] = 0.5
    for label, policy, published in (
        ("hedge, eta = 1", Hedge(eta=1), 122.587),
        ("hedge, tuned to T", Hedge(horizon=len(costs)), 9.548),
        ("hedge, untuned (AdaHedge)", Hedge(), 13.170),
        ("follow the leader (eta = 10^6)", Hedge(eta=1e6), 499.75),
    ):
        ours = expected_regret(policy, 1 - costs)
        yield Figure("Alternating costs", label, published, ours, 0.0, 0.0005)


FIGURES = 25


def all_figures(runs: int, seed: int) -> Iterator[Figure]:
    yield from gaussian_figures(runs, seed)
    yield from bernoulli_figures(runs, seed)
    yield from hedge_figures()
