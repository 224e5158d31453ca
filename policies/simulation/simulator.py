"""Plays many independent runs of a world at once, and measures their regret."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policies.core.base import Policy
from policies.core.problem import Floats, Ints, Observations, Problem, Progress, Query
from policies.learning.learner import Learner
from policies.simulation.players import NewPlayer, Offer
from policies.simulation.worlds.base import World

_CHECKPOINTS = 100


@dataclass(frozen=True)
class Result:
    """What R runs lost and earned, at C checkpoints, in the units of `Problem.value`."""

    rounds: Ints
    """(C,): the rounds played by each checkpoint. The last is the end."""
    pseudo_regret: Floats
    """(R, C): against the eligible arm with the best mean in each round."""
    regret: Floats | None
    """(R, C): against the best single arm in hindsight, over the rounds it was eligible for."""
    pulls: Floats
    """(R, K)"""
    pseudo_regret_by_arm: Floats
    """(R, K): gap x pulls. It sums to the pseudo-regret."""
    reward: Floats
    """(R,): the total that was earned."""


def simulate(
    world: World,
    new_player: NewPlayer,
    rounds: int,
    runs: int = 1,
    *,
    seed: int = 0,
    learn_every: int = 1,
    full_feedback: bool = False,
    hindsight: bool = False,
    on_progress: Callable[[int], object] = lambda rounds: None,
) -> Result:
    """`hindsight` also measures `Result.regret`, which takes a reward for every arm each round."""
    if world.adaptive and learn_every > 1:
        raise ValueError("this world reacts to every decision, so learn after each one")
    if world.length is not None and rounds > world.length:
        raise ValueError(f"this world ends after round {world.length}")
    world_rng, player_rng = np.random.default_rng(seed).spawn(2)
    world.start(runs, rounds, world_rng)
    problem = world.problem
    player = new_player(problem, runs, player_rng)
    pulls, lost, forgone = np.zeros((3, runs, problem.arms))
    reward, checkpoints = np.zeros(runs), []
    run = np.arange(runs)[:, None]
    everything = np.ones((runs, 1, problem.arms), dtype=np.bool_)

    for played in range(0, rounds, learn_every):
        turns = min(learn_every, rounds - played)
        conditions = world.conditions(played, turns, world_rng)
        eligible = everything if conditions.eligible is None else everything & conditions.eligible
        arms = player.choose(Offer(turns, eligible, conditions.contexts))
        world.observe(arms)

        shape, chosen = (runs, turns, problem.arms), (run, np.arange(turns), arms)
        means = np.broadcast_to(conditions.means, shape)
        every = None if conditions.rewards is None else np.broadcast_to(conditions.rewards, shape)
        if every is None and (full_feedback or hindsight):
            every = world.pay(means, world_rng)
        rewards = world.pay(means[chosen], world_rng) if every is None else every[chosen]
        player.learn(rewards, every if full_feedback else None)

        values = problem.value(conditions.means)
        if conditions.eligible is not None:
            values = np.where(conditions.eligible, values, -np.inf)
        earned = problem.value(rewards, arms)
        gaps = values.max(axis=2) - problem.value(means[chosen], arms)
        cells = (run * problem.arms + arms).ravel()
        np.add.at(pulls.reshape(-1), cells, 1.0)
        np.add.at(lost.reshape(-1), cells, gaps.ravel())
        reward += earned.sum(axis=1)
        if hindsight and every is not None:
            forgone += (eligible * (problem.value(every) - earned[..., None])).sum(axis=1)
        if (played + turns) * _CHECKPOINTS // rounds > played * _CHECKPOINTS // rounds:
            checkpoints.append((played + turns, lost.sum(axis=1), forgone.max(axis=1)))
        on_progress(turns)

    ends, pseudo_regret, regret = (np.stack(each, -1) for each in zip(*checkpoints, strict=True))
    return Result(ends, pseudo_regret, regret if hindsight else None, pulls, lost, reward)


def expected_regret(policy: Policy, rewards: Floats) -> float:
    """Exact, for (rounds, K) rewards under full feedback, where chance never affects learning."""
    rounds, arms = rewards.shape
    learner, rng = Learner(policy, Problem(arms)), np.random.default_rng(0)
    query = Query(np.ones((1, arms), dtype=np.bool_))
    earned = 0.0
    for played in range(rounds):
        row, progress = rewards[played : played + 1], Progress(played, np.zeros((1, arms)))
        strategy = policy.strategy(learner.problem, learner.state, progress, rng)
        earned += float((strategy.probabilities(query) * row).sum())
        learner.advance(1)
        learner.learn(Observations.of(np.zeros(1, dtype=np.int64), row[:, 0]), row)
    return float(rewards.sum(axis=0).max()) - earned


def mean_and_error(samples: Floats) -> tuple[Floats, Floats]:
    """The mean over runs, and its standard error."""
    runs = len(samples)
    return samples.mean(axis=0), samples.std(axis=0) / np.sqrt(max(runs - 1, 1))
