"""Drives a `LearnedState` as the service does, without the service."""

from dataclasses import replace

import numpy as np

from policies.core.problem import Query
from policies.core.sampler import draw_slates
from policies.learning.events import Events
from policies.learning.learned_state import LearnedState
from policies.learning.windows import MOST_BUCKETS, bucket_of

WINDOW = 100.0


class Serving:
    def __init__(self, policy, problem, seed=0):
        self.learned = LearnedState(policy, problem)
        self.rng, self.now = np.random.default_rng(seed), 1000.0
        self.recorded = []

    @property
    def problem(self):
        return self.learned.learner.problem

    def shares(self, contexts=None):
        strategy = self.learned.strategy(self.now, np.random.default_rng(0))
        contexts = contexts or self.problem.neutral_contexts(1)
        return strategy.probabilities(Query(np.ones((1, self.problem.arms), bool), 64, contexts))

    def choose(self, rows, slots=1, contexts=None, default=None):
        """The events of these decisions, once recorded. `default` is else the worst reward."""
        learned, problem = self.learned, self.problem
        eligible = np.ones((1, problem.arms), bool)
        query = Query(eligible, rows, contexts if problem.has_context else None)
        drawn = draw_slates(learned.strategy(self.now, self.rng), query, self.rng, rows, slots)
        ones, position = np.ones(rows * slots), np.tile(np.arange(slots), rows)
        if learned.learner.policy.needs_full_feedback:
            default = np.nan
        deadline = (self.now + WINDOW) * ones
        made = Events(
            number=learned.made + np.arange(rows * slots),
            time=self.now * ones,
            arm=drawn.arm.ravel(),
            probability=drawn.probability.ravel(),
            least=0 * ones,
            restricted=position > 0,
            held_out=ones < 0,
            position=position,
            margin=ones,
            default=(problem.worst if default is None else default) * ones,
            counted=ones,
            before=np.nan * ones,
            after=np.nan * ones,
            created=ones > 0,
            heard=self.now * ones,
            deadline=deadline,
            bucket=bucket_of(deadline, WINDOW * ones, MOST_BUCKETS),
            note=drawn.note.ravel(),
            exposure=learned.exposure.by_slot(slots)[position],
            contexts=contexts and contexts.take(np.arange(rows).repeat(slots)),
        )
        self.record(made)
        return made

    def answer(self, made, rewards):
        """One reward for each decision, or a row of every arm's."""
        each = np.arange(len(rewards))
        full = {"rewards": rewards, "full": each >= 0} if rewards.ndim == 2 else {}
        after = 1.0 * (rewards[each, made.arm] if full else rewards)
        heard = np.full(len(each), self.now)
        self.record(
            replace(made, created=each < 0, counted=0.0 * each, after=after, heard=heard, **full)
        )

    def redefine(self, policy=None, problem=None, rows=None):
        """Returns what is lost. The state is then stored and read again, as by a restart."""
        old = self.learned
        change = policy or old.learner.policy, problem or self.problem
        rows = np.arange(self.problem.arms) if rows is None else rows
        old.advance(0, self.now)
        lost = old.plan_migration(*change, rows).lost
        old.redefine(*change, rows)
        self.learned = LearnedState(*change)
        self.learned.restore(old.arrays())
        return lost

    def record(self, events):
        self.recorded.append(events)
        self.learned.record(events if self.problem.has_context else replace(events, contexts=None))

    def close(self):
        self.now += 2 * WINDOW
        self.learned.close(self.now)
