"""The trials with context, and a way to play them in which runs share no feature encoding."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policies.core.base import Policy
from policies.core.problem import Floats, Ints, Problem
from policies.simulation.comparison import Setup
from policies.simulation.players import NewPlayer, Offer, PolicyPlayer
from policies.simulation.simulator import simulate
from policies.simulation.worlds import visitors
from policies.simulation.worlds.base import World


class ContextTrial(NamedTuple):
    """A world with context, and how long it is played by default."""

    world: World
    rounds: int
    learn_every: int


TRIALS = {
    "two-kinds": ContextTrial(visitors.TwoKinds(), 1_000_000, 2000),
    "needle": ContextTrial(visitors.TwoKinds(idle=8), 200_000, 1000),
    "irrelevant": ContextTrial(visitors.Irrelevant(), 100_000, 500),
    "tastes": ContextTrial(visitors.Tastes(), 100_000, 500),
    "catalogue": ContextTrial(visitors.Catalogue(), 50_000, 250),
    "budgets": ContextTrial(visitors.Budgets(), 50_000, 250),
    "swap": ContextTrial(visitors.TwoKinds(0.5, 0.3, swaps=True), 40_000, 200),
    "rare-clicks": ContextTrial(visitors.Segments(0.002 + 0.003 * np.eye(3, 5)), 300_000, 5000),
    "rare-alike": ContextTrial(
        visitors.Segments(0.002 + 0.003 * np.eye(5)[[0] * 3]), 300_000, 5000
    ),
}


def regrets(
    world: World,
    new_player: NewPlayer,
    setup: Setup,
    on_progress: Callable[[int], object] = lambda rounds: None,
) -> Floats:
    """Each run's pseudo-regret. Runs are played one by one, so that they share nothing."""
    results = (
        simulate(
            world,
            new_player,
            setup.rounds,
            seed=setup.seed + run,
            learn_every=setup.learn_every,
            full_feedback=setup.full_feedback,
            on_progress=on_progress,
        )
        for run in range(setup.runs)
    )
    return np.array([result.pseudo_regret[0, -1] for result in results])


class Blind(PolicyPlayer):
    """A policy that is shown neither the context nor the arms' features."""

    def __init__(self, policy: Policy, problem: Problem, runs: int, rng: Generator) -> None:
        plain = replace(problem, features=None, numbers=0, categories=())
        super().__init__(policy, plain, runs, rng)

    def choose(self, offer: Offer) -> Ints:
        return super().choose(replace(offer, contexts=None))
