"""Players: our policies, or anything else that can choose and learn in a simulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.random import Generator

from policies.core.base import Policy, Strategy
from policies.core.problem import (
    Bools,
    Contexts,
    Floats,
    Ints,
    Observations,
    Problem,
    Progress,
    Query,
)
from policies.core.sampler import Draws, draw
from policies.learning.learner import Learner


@dataclass(frozen=True)
class Offer:
    """What a player may know before it chooses for the next turns."""

    turns: int
    eligible: Bools
    """(R, turns or 1, K)"""
    contexts: Contexts | None
    """R x turns rows, run by run."""


class Player(Protocol):
    """Plays R independent runs at once. Each `choose` is followed by one `learn`."""

    def choose(self, offer: Offer) -> Ints:
        """(R, turns) arms."""

    def learn(self, rewards: Floats, every_reward: Floats | None) -> None:
        """The (R, turns) rewards of those arms and, under full feedback, all (R, turns, K)."""


NewPlayer = Callable[[Problem, int, Generator], Player]
"""Makes a player from the problem, the number of runs and a generator of its own."""


def playing(policy: Policy) -> NewPlayer:
    return partial(PolicyPlayer, policy)


class PolicyPlayer:
    """A policy behind the learner and the sampler that the service uses."""

    def __init__(self, policy: Policy, problem: Problem, runs: int, rng: Generator) -> None:
        self.learner = Learner(policy, problem, runs)
        self.decisions = 0
        self._rng = rng
        self._nothing_pending = np.zeros((runs, problem.arms))

    def choose(self, offer: Offer) -> Ints:
        learner = self.learner
        progress = Progress(self.decisions, self._nothing_pending)
        strategy = learner.policy.strategy(learner.problem, learner.state, progress, self._rng)
        self._offer, self.draws = offer, draw_turns(strategy, offer, self._rng)
        return self.draws.arm

    def learn(self, rewards: Floats, every_reward: Floats | None) -> None:
        seen = observations(self._offer, self.draws, rewards)
        self.decisions += self._offer.turns
        if seen.contexts:
            self.learner.observe_contexts(seen.contexts)
        self.learner.policy.served(
            self.learner.problem, self.learner.state, seen.layer, seen.arm, seen.note
        )
        self.learner.advance(self._offer.turns)
        if every_reward is not None:
            every_reward = np.where(self._offer.eligible, every_reward, np.nan)
            every_reward = every_reward.reshape(len(seen.arm), -1)
        self.learner.learn(seen, every_reward)


def draw_turns(strategy: Strategy, offer: Offer, rng: Generator) -> Draws:
    """(R, turns) draws from one strategy."""
    runs, masks, arms = offer.eligible.shape
    if masks == 1 and offer.contexts is None:
        return draw(strategy, Query(offer.eligible[:, 0], offer.turns), rng, offer.turns)
    eligible = np.broadcast_to(offer.eligible, (runs, offer.turns, arms))
    if runs == 1:
        queries = [Query(eligible[0], offer.turns, offer.contexts)]
    else:
        queries = [
            Query(
                eligible[:, turn],
                offer.turns,
                offer.contexts and offer.contexts.take(slice(turn, None, offer.turns)),
            )
            for turn in range(offer.turns)
        ]
    drawn = [vars(draw(strategy, query, rng)).values() for query in queries]
    return Draws(*(np.hstack(parts).reshape(runs, -1) for parts in zip(*drawn, strict=True)))


def observations(offer: Offer, draws: Draws, rewards: Floats) -> Observations:
    """The outcome of (R, turns) draws, run by run, as it stands after the last turn."""
    runs, turns = rewards.shape
    run, turn = np.divmod(np.arange(runs * turns), turns)
    seen = Observations.of(
        draws.arm.ravel(),
        rewards.ravel(),
        layer=run,
        probability=draws.probability.ravel(),
        note=draws.note.ravel(),
        age=turns - 1.0 - turn,
        contexts=offer.contexts,
    )
    if offer.eligible.all():
        return seen
    return replace(seen, eligible=offer.eligible[run, turn % offer.eligible.shape[1]])
