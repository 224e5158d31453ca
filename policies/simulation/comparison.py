"""Plays a policy in one world, and gives the results as plain data in the world's own units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policies.adversarial.costs import CostPolicy
from policies.core.base import Policy
from policies.core.problem import Floats
from policies.estimators.intervals import Z
from policies.simulation.players import playing
from policies.simulation.simulator import mean_and_error, simulate
from policies.simulation.worlds.base import World


@dataclass(frozen=True)
class Setup:
    """The size and seed of a simulation."""

    rounds: int
    runs: int
    seed: int = 0
    learn_every: int = 1
    full_feedback: bool = False
    """Give it to all policies. Those that need it get it anyway."""


@dataclass(frozen=True)
class Curve:
    """The mean over runs at each checkpoint, and half the width of its 95% interval."""

    mean: list[float]
    margin: list[float]

    @classmethod
    def of(cls, samples: Floats) -> "Curve":
        mean, error = mean_and_error(samples)
        return cls(mean.tolist(), (Z * error).tolist())


@dataclass(frozen=True)
class PolicyResult:
    """One policy's regret over time and its pulls of each arm, as means over the runs."""

    policy: str
    full_feedback: bool
    rounds: list[int]
    regret: Curve
    pseudo_regret: Curve | None
    bound: float | None
    """The policy's theoretical bound on its expected regret at the end."""
    pulls: list[float]
    gap_x_pulls: list[float] | None

    @property
    def headline(self) -> tuple[str, Curve]:
        """The curve to show, with its name. Pseudo-regret is preferred, as it has less noise."""
        if self.pseudo_regret:
            return "pseudo-regret", self.pseudo_regret
        return "regret", self.regret


def score(
    label: str, policy: Policy, world: World, setup: Setup, on_progress: Callable[[int], object]
) -> PolicyResult:
    full_feedback = setup.full_feedback or policy.needs_full_feedback
    result = simulate(
        world,
        playing(policy),
        setup.rounds,
        setup.runs,
        seed=setup.seed,
        learn_every=setup.learn_every,
        full_feedback=full_feedback,
        hindsight=True,
        on_progress=on_progress,
    )
    assert result.regret is not None
    by_arm = np.mean(result.pseudo_regret_by_arm * world.unit, axis=0).tolist()
    return PolicyResult(
        policy=label,
        full_feedback=full_feedback,
        rounds=result.rounds.tolist(),
        regret=Curve.of(result.regret * world.unit),
        pseudo_regret=Curve.of(result.pseudo_regret * world.unit) if world.stochastic else None,
        bound=bound_of(policy, world, setup.rounds) if setup.learn_every == 1 else None,
        pulls=result.pulls.mean(axis=0).tolist(),
        gap_x_pulls=by_arm if world.stochastic else None,
    )


def bound_of(policy: Policy, world: World, rounds: int) -> float | None:
    if not (isinstance(policy, CostPolicy) and policy.half_life is None and world.bounded):
        return None
    bound = policy.regret_bound(world.problem.arms, rounds)
    return bound and bound * world.unit
