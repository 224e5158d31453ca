"""Teaches a policy a few rewards and reads its shares, for cases small enough for paper."""

import numpy as np

from policies.core.problem import Observations, Problem, Progress, Query
from policies.learning.learner import Learner


def having_seen(policy, counts, means, problem=None, squares=None):
    learner = Learner(policy, problem or Problem(len(counts)))
    means, counts = np.array(means, float), np.array(counts, float)
    squares = means if squares is None else np.array(squares)
    learner.learn(Observations.of(np.arange(len(counts)), means, square=squares, weight=counts))
    return learner


def strategy_of(learner, pending=0.0, seed=0):
    progress = Progress(0, np.zeros((1, learner.problem.arms)) + pending)
    rng = np.random.default_rng(seed)
    return learner.policy.strategy(learner.problem, learner.state, progress, rng)


def shares(learner, turns=1, pending=0.0, eligible=True, seed=0):
    eligible = np.ones((1, learner.problem.arms), bool) & eligible
    return strategy_of(learner, pending, seed).probabilities(Query(eligible, turns))[0]


def usual_shares(learner, tries=200):
    return np.mean([shares(learner, seed=seed) for seed in range(tries)], axis=0)


def tell(learner, arm, reward, **fields):
    fields = {name: np.array([value]) for name, value in fields.items()}
    learner.learn(Observations.of(np.array([arm]), np.array([reward], float), **fields))


def tell_all(learner, *rows):
    rewards = np.array(rows, float)
    learner.learn(Observations.of(np.zeros(len(rows), int), rewards[:, 0]), rewards)
