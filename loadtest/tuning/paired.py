"""Compares two versions of `auto` on the same worlds and the same luck."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from policies.auto import Auto
from policies.core.problem import Floats, Ints
from policies.simulation.comparison import Setup
from policies.simulation.simulator import simulate
from policies.simulation.suite.trials import Trial
from policies.simulation.worlds.base import Conditions, World

Regrets = dict[str, Floats]
"""For each world, the final pseudo-regret of each run."""

_SHARE_OF_RUNS = {"many-arms": 1 / 8, "long-tail": 1 / 2, "delayed": 1 / 8, "upworthy": 5}
"""Slow worlds get fewer runs. In `upworthy`, each short run is another headline test."""
_STREAM_LENGTH = 2**22


class SameLuck(World):
    """A world of 0 or 1 rewards in which the nth pull of an arm always gets the same random number.

    Two policies then meet the same lucky and unlucky arms, even after their choices have diverged.
    """

    def __init__(self, world: World) -> None:
        self._world, self.problem = world, world.problem

    def start(self, runs: int, rounds: int, rng: np.random.Generator) -> None:
        self._world.start(runs, rounds, rng)
        # Each arm of each run reads this one stream, from a random place of its own.
        self._stream = rng.random(_STREAM_LENGTH, dtype=np.float32)
        self._next = rng.integers(_STREAM_LENGTH, size=runs * self.problem.arms)

    def conditions(self, played: int, turns: int, rng: np.random.Generator) -> Conditions:
        return self._world.conditions(played, turns, rng)

    def observe(self, arms: Ints) -> None:
        cells = (arms + self.problem.arms * np.arange(len(arms))[:, None]).ravel()
        pulls = np.bincount(cells, minlength=len(self._next))
        # Small integers sort much faster.
        order = cells.astype(np.min_scalar_type(len(pulls))).argsort(kind="stable")
        places = (self._next - (pulls.cumsum() - pulls)).repeat(pulls) + np.arange(len(cells))
        self._luck = np.empty(len(cells))
        self._luck[order] = self._stream.take(places, mode="wrap")
        self._next += pulls

    def pay(self, means: Floats, rng: np.random.Generator) -> Floats:
        return (self._luck.reshape(means.shape) < means).astype(np.float64)


def play(trials: dict[str, Trial], setup: Setup) -> Regrets:
    """Play `auto`, as it is at this moment, in each world."""
    return {
        name: simulate(
            SameLuck(trial.world) if trial.world.binary else trial.world,
            trial.player(Auto()),
            max(round(setup.rounds * trial.length), 1),
            max(int(setup.runs * _SHARE_OF_RUNS.get(name, 1)), 2),
            seed=setup.seed,
            learn_every=setup.learn_every,
        ).pseudo_regret[:, -1]
        for name, trial in trials.items()
    }


@dataclass(frozen=True)
class RegretChange:
    """A relative change in regret: the geometric mean over worlds, and its standard error."""

    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.mean:+.1%} ± {self.error:.1%}"


def change(before: Regrets, after: Regrets, worlds: Iterable[str]) -> RegretChange:
    """A world that `after` lacks counts as unchanged. The error is by the delta method."""
    names = list(worlds)
    log_ratio = variance = 0.0
    for name in (name for name in names if name in after):
        old, new = before[name] + 1e-9, after[name] + 1e-9
        log_ratio += np.log(new.mean() / old.mean())
        variance += np.var(new / new.mean() - old / old.mean(), ddof=1) / len(new)
    return RegretChange(np.expm1(log_ratio / len(names)), np.sqrt(variance) / len(names))
