"""Players whose feedback comes late, or only with a click. Time is counted in decisions."""

from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from policies.core.base import Policy
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem
from policies.learning.events import Events
from policies.learning.learned_state import LearnedState
from policies.learning.windows import MOST_BUCKETS, bucket_of
from policies.simulation.players import NewPlayer, Offer, PolicyPlayer, draw_turns, observations


@dataclass(frozen=True)
class FeedbackTiming:
    """How an application reports rewards, after exponentially distributed delays."""

    mean_delay: float
    window: int
    clicks_only: bool = True

    def delays(self, arms: Ints, rng: Generator) -> Floats:
        return rng.exponential(self.mean_delay, arms.shape)

    def arrivals(self, made: Floats, happened: Floats) -> Floats:
        """When each outcome reaches the service; infinite if it never does."""
        return np.where(happened - made < self.window, happened, np.inf)

    def weighing_unanswered(self, policy: Policy) -> NewPlayer:
        return partial(WeighingUnanswered, policy, self)

    def waiting_for_the_window(self, policy: Policy) -> NewPlayer:
        return partial(WaitingForTheWindow, self, policy)


class WeighingUnanswered:
    """Learns as the service does: an unanswered decision counts as the default, by its age."""

    def __init__(
        self, policy: Policy, timing: FeedbackTiming, problem: Problem, runs: int, rng: Generator
    ) -> None:
        self._timing, self._rng, self._problem = timing, rng, problem
        self.states = [LearnedState(policy, problem) for _ in range(runs)]
        self._answer = np.dtype(
            [("number", np.int64), ("arm", np.int64)]
            + [(name, np.float64) for name in ("probability", "note", "reward", "heard")]
            + [("numbers", np.float64, (problem.numbers,))]
            + [("categories", np.int64, (len(problem.categories),))]
        )
        self._on_their_way = [np.empty(0, self._answer) for _ in range(runs)]
        self._made = 0

    def choose(self, offer: Offer) -> Ints:
        turns, contexts = offer.turns, offer.contexts
        self._offers = [
            Offer(turns, eligible[None], contexts and contexts.take(run * turns + np.arange(turns)))
            for run, eligible in enumerate(offer.eligible)
        ]
        self._draws = [
            draw_turns(learned.strategy(self._made, self._rng), own, self._rng)
            for learned, own in zip(self.states, self._offers, strict=True)
        ]
        return np.vstack([drawn.arm for drawn in self._draws])

    def learn(self, rewards: Floats, every_reward: Floats | None) -> None:
        timing, turns = self._timing, rewards.shape[1]
        number = self._made + np.arange(turns)
        time = (number + 1).astype(np.float64)
        self._made += turns
        for run, (drawn, reward) in enumerate(zip(self._draws, rewards, strict=True)):
            heard = timing.arrivals(time, time + timing.delays(drawn.arm[0], self._rng))
            made = np.empty(turns, self._answer)
            columns = [number, drawn.arm, drawn.probability, drawn.note, reward, heard]
            if contexts := self._offers[run].contexts:
                columns += [contexts.numbers, contexts.categories]
            for name, column in zip(self._answer.names or (), columns, strict=False):
                made[name] = column
            sent = np.isfinite(heard) & ((reward > 0) | (not timing.clicks_only))
            answers = np.concatenate([self._on_their_way[run], made[sent]])
            due = answers["heard"] <= self._made
            self._on_their_way[run] = answers[~due]
            made["reward"], made["heard"] = np.nan, time
            events = np.concatenate([made, answers[due]])
            in_order = events[events["heard"].argsort(kind="stable")]
            self.states[run].record(self._events(in_order))

    def _events(self, rows: np.ndarray) -> Events:
        problem, window = self._problem, self._timing.window
        ones, never = np.ones(len(rows)), np.zeros(len(rows), dtype=np.bool_)
        created, time = np.isnan(rows["reward"]), rows["number"] + 1.0
        return Events(
            number=rows["number"],
            time=time,
            arm=rows["arm"],
            probability=rows["probability"],
            least=0 * ones,
            restricted=never,
            held_out=never,
            position=0 * rows["arm"],
            margin=ones,
            default=problem.worst * ones,
            counted=1.0 * created,
            before=np.nan * ones,
            after=problem.worst + (problem.best - problem.worst) * rows["reward"],
            created=created,
            heard=rows["heard"],
            deadline=time + window,
            bucket=bucket_of(time + window, window * ones, MOST_BUCKETS),
            note=rows["note"],
            exposure=ones,
            contexts=Contexts(rows["numbers"], rows["categories"]) if problem.has_context else None,
        )


class WaitingForTheWindow(PolicyPlayer):
    """Learns a decision's outcome only when its window has closed. That is unbiased, but slow."""

    def __init__(self, timing: FeedbackTiming, *player_arguments: Any) -> None:
        super().__init__(*player_arguments)
        self._timing = timing
        self._open: deque[tuple[int, Observations]] = deque()

    def learn(self, rewards: Floats, every_reward: Floats | None) -> None:
        window, turns = self._timing.window, rewards.shape[1]
        in_time = self._timing.delays(self.draws.arm, self._rng) < window
        self.decisions += turns
        self.learner.advance(turns)
        seen = observations(self._offer, self.draws, rewards * in_time)
        self._open.append((self.decisions, seen))
        while self._open and self._open[0][0] + window <= self.decisions:
            made, seen = self._open.popleft()
            self.learner.learn(replace(seen, age=seen.age + self.decisions - made))
