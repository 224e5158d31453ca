"""Playing the suite, and each player's regret as a multiple of a baseline's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policies.core.base import Policy
from policies.simulation.comparison import Setup
from policies.simulation.players import NewPlayer
from policies.simulation.simulator import mean_and_error, simulate
from policies.simulation.suite.trials import Trial


@dataclass(frozen=True)
class FinalRegret:
    """Pseudo-regret at the end of a run, in the world's own units."""

    mean: float
    error: float
    """The standard error of the mean."""
    p95: float


Scores = dict[str, dict[str, FinalRegret]]
"""By player, then by world."""


def play_suite(
    trials: dict[str, Trial],
    players: dict[str, Policy | NewPlayer],
    setup: Setup,
    on_share_done: Callable[[float], object] = lambda share: None,
) -> Scores:
    scores: Scores = {label: {} for label in players}
    for label, player in players.items():
        for name, trial in trials.items():
            scores[label][name] = play(trial, player, setup)
            on_share_done(sum(map(len, scores.values())) / (len(players) * len(trials)))
    return scores


def play(trial: Trial, player: Policy | NewPlayer, setup: Setup) -> FinalRegret:
    result = simulate(
        trial.world,
        trial.player(player) if isinstance(player, Policy) else player,
        max(round(setup.rounds * trial.length), 1),
        min(setup.runs * trial.repeats, trial.most_runs),
        seed=setup.seed,
        learn_every=setup.learn_every,
    )
    regrets = result.pseudo_regret[:, -1] * trial.world.unit
    mean, error = mean_and_error(regrets)
    return FinalRegret(float(mean), float(error), float(np.quantile(regrets, 0.95)))


def ratios(
    own: dict[str, FinalRegret], baseline: dict[str, FinalRegret]
) -> dict[str, tuple[float, float]]:
    """Of the mean and of the 95th percentile: for each world, then their geometric means."""
    figures = np.array([[(r.mean, r.p95) for r in side.values()] for side in (own, baseline)])
    by_world = np.divide(*np.maximum(figures, 1e-9))
    rows = np.vstack([by_world, np.exp(np.log(by_world).mean(axis=0))]).tolist()
    return {name: (mean, p95) for name, (mean, p95) in zip([*own, "overall"], rows, strict=True)}
