"""Targets: the fixed splits and policies that can be evaluated on a log."""

from collections.abc import Callable

import numpy as np

from policies.core.base import Policy
from policies.core.problem import Floats, Observations, Progress, Query
from policies.core.shares import normalized
from policies.estimators.offpolicy.log import Log
from policies.learning.learner import Learner

Target = Callable[[slice], Floats]
"""Takes rows of the log, in order. Returns its (rows, K) or (1, K) probabilities for them."""

_RARE = 0.05


def fixed_split(log: Log, shares: Floats) -> Target:
    """These (K,) shares among the eligible arms; an even split where none of them is eligible."""

    def probabilities(rows: slice) -> Floats:
        eligible = log.eligible(rows)
        wanted = eligible * shares
        return normalized(np.where(wanted.any(axis=1, keepdims=True), wanted, eligible))

    return probabilities


class Replay:
    """A policy that learns as it goes, from the logged decisions that it could have made itself.

    Rejection sampling picks those, so the policy sees what it would see if it were live. It is
    scored on every logged decision, but learns from only `decisions` of them.
    """

    def __init__(self, log: Log, policy: Policy, rng: np.random.Generator) -> None:
        if policy.needs_full_feedback:
            raise ValueError(f"{policy.name} needs every arm's reward, and a log has only one")
        self._rewards = log.problem.rescale(log.reward)
        if policy.needs_binary_rewards and not np.isin(self._rewards, (0, 1)).all():
            raise ValueError(f"{policy.name} needs rewards at the two ends of the range")
        self._log, self._rng = log, rng
        self._learner = Learner(policy, log.problem)
        # The minimum would make the sampling exact, but would keep almost no decisions.
        self._pace = float(np.quantile(log.probability, _RARE))
        self.decisions = 0

    def __call__(self, rows: slice) -> Floats:
        log, learner, rng = self._log, self._learner, self._rng
        policy, problem, arm = learner.policy, learner.problem, log.arm[rows]
        contexts = log.contexts.take(rows) if log.contexts and problem.has_context else None
        query = Query(log.eligible(rows), max(1, round(self._pace * len(arm))), contexts)
        progress = Progress(self.decisions, np.zeros((1, problem.arms)))
        strategy = policy.strategy(problem, learner.state, progress, rng)
        shares = strategy.probabilities(query)
        chance = log.at_logged_arm(rows, shares)
        kept = rng.random(len(arm)) * log.probability[rows] < self._pace * chance
        if kept.any():
            alike = len(query.eligible) == 1 and contexts is None
            drawn = arm[None] if alike else arm[:, None]
            seen = Observations.of(
                arm,
                self._rewards[rows],
                probability=chance,
                note=strategy.notes(query, drawn).ravel() if strategy.notes else 0.0 * arm,
                age=kept.sum() - kept.cumsum(dtype=np.float64),
                eligible=None if query.eligible.all() else query.eligible,
                contexts=contexts,
            ).take(kept)
            self.decisions += len(seen.arm)
            if seen.contexts:
                learner.observe_contexts(seen.contexts)
            policy.served(problem, learner.state, seen.layer, seen.arm, seen.note)
            learner.advance(len(seen.arm))
            learner.learn(seen)
        return shares
