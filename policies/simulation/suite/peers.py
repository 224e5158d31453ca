"""Other libraries' bandits, run from their own packages with their default settings.

Each uses its Thompson sampling where it has one that suits the rewards. They know nothing of
prices, so they are told each reward in money. Importing this needs the `bench` extra.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import bayesianbandits as bayesian
import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from numpy.random import Generator
from river import bandit, proba
from vowpalwabbit import Workspace

from policies.core.problem import Floats, Ints, Problem
from policies.simulation.players import NewPlayer, Offer

_CHOICES = 25
"""Between two updates a peer is asked this many times, and its answers are used in rotation."""


class Peer(Protocol):
    """One run of a library's policy."""

    def choose(self, eligible: list[int]) -> list[int]: ...

    def learn(self, arms: Ints, rewards: Floats) -> None: ...


NewPeer = Callable[[int, bool, int], Peer]
"""Takes the number of arms, whether rewards are 0 or 1, and a seed."""


class MabWiser:
    """MABWiser's Thompson sampling. That takes only 0 and 1, so amounts use epsilon-greedy."""

    def __init__(self, arms: int, binary: bool, seed: int) -> None:
        policy = LearningPolicy.ThompsonSampling() if binary else LearningPolicy.EpsilonGreedy()
        self._bandit = MAB(list(range(arms)), policy, seed=seed)
        self._bandit.fit(np.empty(0, dtype=np.int64), np.empty(0))

    def choose(self, eligible: list[int]) -> list[int]:
        scores = self._bandit.predict_expectations(np.zeros((_CHOICES, 1)))
        return [max(eligible, key=row.get) for row in scores]

    def learn(self, arms: Ints, rewards: Floats) -> None:
        self._bandit.partial_fit(arms, rewards)


class River:
    """River's Thompson sampling. Its Gaussian model has no prior, and so needs a burn-in."""

    _BURN_IN = 100

    def __init__(self, arms: int, binary: bool, seed: int) -> None:
        model, burn_in = (proba.Beta(), 0) if binary else (proba.Gaussian(), self._BURN_IN)
        self._bandit = bandit.ThompsonSampling(model, burn_in=burn_in, seed=seed)

    def choose(self, eligible: list[int]) -> list[int]:
        return [int(self._bandit.pull(eligible)) for _ in range(_CHOICES)]

    def learn(self, arms: Ints, rewards: Floats) -> None:
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            self._bandit.update(arm, reward)


class VowpalWabbit:
    """Vowpal Wabbit's epsilon-greedy `--cb_explore`. It numbers arms from 1, and minimizes."""

    def __init__(self, arms: int, binary: bool, seed: int) -> None:
        self._workspace = Workspace(cb_explore=arms, quiet=True)
        self._rng = np.random.default_rng(seed)

    def choose(self, eligible: list[int]) -> list[int]:
        offered = " ".join(str(arm + 1) for arm in eligible)
        weights = np.array(self._workspace.predict(f"{offered} | bias"))[eligible]
        self._shares = dict(zip(eligible, (weights / weights.sum()).tolist(), strict=True))
        return list(self._rng.choice(eligible, 10 * _CHOICES, p=weights / weights.sum()))

    def learn(self, arms: Ints, rewards: Floats) -> None:
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            self._workspace.learn(f"{arm + 1}:{-reward}:{self._shares[arm]} | bias")


class BayesianBandits:
    """bayesianbandits' Thompson sampling, on a gamma model of counts or a normal one of amounts."""

    def __init__(self, arms: int, binary: bool, seed: int) -> None:
        model = (
            partial(bayesian.GammaRegressor, 1, 1)
            if binary
            else bayesian.NormalInverseGammaRegressor
        )
        self._arms = [bayesian.Arm(arm, learner=model()) for arm in range(arms)]
        self._rng = np.random.default_rng(seed)
        self._eligible: list[int] = []

    def choose(self, eligible: list[int]) -> list[int]:
        if eligible != self._eligible:
            self._eligible, arms = eligible, [self._arms[arm] for arm in eligible]
            self._agent = bayesian.ContextualAgent(arms, bayesian.ThompsonSampling(), self._rng)
        return list(self._agent.pull(np.ones((_CHOICES, 1))))

    def learn(self, arms: Ints, rewards: Floats) -> None:
        for arm in np.unique(arms).tolist():
            own = rewards[arms == arm]
            self._agent.select_for_update(arm).update(np.ones((len(own), 1)), own)


class PeerPlayer:
    """A `Player` that keeps one instance of a peer for each run."""

    def __init__(self, make: NewPeer, problem: Problem, runs: int, rng: Generator) -> None:
        self._problem = problem
        binary = problem.prices is None and (problem.worst, problem.best) == (0, 1)
        seeds = rng.integers(2**31, size=runs).tolist()
        self._peers = [make(problem.arms, binary, seed) for seed in seeds]

    def choose(self, offer: Offer) -> Ints:
        offered = zip(self._peers, offer.eligible[:, 0], strict=True)
        answers = [peer.choose(eligible.nonzero()[0].tolist()) for peer, eligible in offered]
        self._arms: Ints = np.array([np.resize(arms, offer.turns) for arms in answers])
        return self._arms

    def learn(self, rewards: Floats, every_reward: Floats | None) -> None:
        problem = self._problem
        amounts = problem.value(rewards, self._arms) * abs(problem.best - problem.worst)
        if problem.prices is not None:
            amounts *= problem.prices.max()
        for peer, arms, earned in zip(self._peers, self._arms, amounts, strict=True):
            peer.learn(arms, earned)


PEERS: dict[str, NewPlayer] = {
    "MABWiser": partial(PeerPlayer, MabWiser),
    "River": partial(PeerPlayer, River),
    "Vowpal Wabbit": partial(PeerPlayer, VowpalWabbit),
    "bayesianbandits": partial(PeerPlayer, BayesianBandits),
}
