import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from policies.adversarial.costs import Horizon
from policies.core.base import Policy, State, Strategy, Table
from policies.core.moments import means_of
from policies.core.problem import Bools, Floats, Ints, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform
from policies.core.shares import places
from policies.stochastic.index import Index, turn_shares

Gap = Annotated[
    float | None,
    Field(
        ge=1e-9,
        le=1,
        description="The least difference in means that matters; the range counts as 1",
        examples=[0.2],
    ),
]

_PICKED, _COUNT, _TOTAL, _COMMITTED = range(4)
_LEAST_PICKED = Index(at=np.negative, pulls_at=np.negative)
_JITTER = 1e-9
_HALF = 0.5
"""The slack in comparing sums of weights with whole numbers."""


def observations_for(horizon: int, arms: int, gap: float | None) -> int:
    """The textbook's m, before it is fitted into the horizon."""
    if gap is None:
        return math.ceil(math.pow(horizon / arms, 2 / 3))
    return max(1, math.ceil(4 / gap**2 * math.log(horizon * gap**2 / 4)))


class CommittingPolicy(Policy):
    """Explore-then-commit in phases, each of which starts afresh.

    A decision's note is its phase + 1 if it explores, minus that if it commits, and otherwise 0.
    """

    learns_from_open_windows = False
    phases: ClassVar[int] = 1

    @abstractmethod
    def plan(self, problem: Problem, decisions: int) -> tuple[int, int]:
        """The phase after so many decisions, and its m."""

    def tables(self, problem: Problem) -> dict[str, Table]:
        # "unheard" counts the decisions that were served and have no outcome yet.
        return {"phases": Table((self.phases, 4)), "unheard": Table()}

    def served(self, problem: Problem, state: State, layer: Ints, arm: Ints, note: Floats) -> None:
        cells = (layer, arm, _phase_of(note), np.where(note > 0, _PICKED, _COMMITTED))
        np.add.at(state["phases"], cells, 1.0 * (note != 0))
        np.add.at(state["unheard"], (layer, arm), 1.0)

    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        cells, weight = (seen.layer, seen.arm, _phase_of(seen.note)), seen.weight * (seen.note > 0)
        np.add.at(state["phases"][..., _COUNT], cells, weight)
        np.add.at(state["phases"][..., _TOTAL], cells, weight * seen.reward)
        np.subtract.at(state["unheard"], (seen.layer, seen.arm), seen.weight)

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        unheard = state["unheard"].copy()
        super().learn_full(problem, state, seen, rewards)
        # However many arms it has rewards for, it answers one decision.
        np.subtract.at(unheard, (seen.layer, seen.arm), seen.weight)
        state["unheard"][:] = unheard

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        for column, amount in ((_PICKED, 1.0), (_COUNT, 1.0), (_TOTAL, seen.reward)):
            np.add.at(state["phases"][..., 0, column], (seen.layer, seen.arm), seen.weight * amount)

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State:
        """Exposures stay as they were, since the counts also say when exploring is done."""
        phases, in_range = state["phases"].copy(), RewardTransform(change.scale, change.shift)
        phases[..., _TOTAL] = in_range.totals(phases[..., _COUNT], phases[..., _TOTAL])
        return state | {"phases": phases}

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        return {"phases": f"How far {self.name} had explored is lost, and any commitment it made."}

    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        phase, m = self.plan(problem, progress.decisions)
        picked, count, total, committed = np.moveaxis(state["phases"][:, :, phase].copy(), 2, 0)
        # Where decisions can end with no observation, waiting for the picked ones might never end.
        lossy = state["unheard"] - progress.pending > _HALF
        # An earlier policy's totals lack the default rewards of its pending decisions.
        inherited = progress.pending - state["unheard"] > _HALF
        ready = ~inherited & (count > np.where(lossy, m, np.maximum(picked, m)) - _HALF)
        scores = problem.value(means_of(count, total)) + _JITTER * rng.random(count.shape)
        # Workers that commit at the same moment may differ; all then follow the majority.
        rank = np.where(committed > 0, committed + 1, ready) + np.tanh(scores) / 2
        favourite = _first(rank, np.ones((1, 1), dtype=np.bool_)) > 0
        winner = favourite & (committed > 0)

        def done(eligible: Bools) -> Bools:
            present = (winner & eligible).any(axis=1)
            finished: Bools = (present | (ready | ~eligible).all(axis=1))[:, None]
            return finished

        def probabilities(query: Query) -> Floats:
            finished, best = done(query.eligible), _first(rank, query.eligible)
            if finished.all():
                return best
            turns = np.full((1, 1), float(query.turns))
            exploring = turn_shares(_LEAST_PICKED, picked.round(), query.eligible, turns)
            return np.where(finished, best, exploring)

        def notes(query: Query, drawn: Ints) -> Floats:
            finished = done(query.eligible)
            layer = np.arange(len(drawn))[:, None] % len(count)
            place = places((layer * problem.arms + drawn).ravel()).reshape(drawn.shape)
            explores = lossy[layer, drawn] | (picked[layer, drawn] + place < m - _HALF)
            return (phase + 1.0) * np.where(finished, -1.0 * favourite[layer, drawn], explores)

        return Strategy(probabilities, notes)


def _first(rank: Floats, eligible: Bools) -> Floats:
    """All traffic to one arm, even in a tie."""
    top = np.where(eligible, rank, -np.inf).argmax(axis=1, keepdims=True)
    shares: Floats = 1.0 * (np.arange(rank.shape[1]) == top)
    return shares


def _phase_of(note: Floats) -> Ints:
    return np.maximum(np.abs(note).astype(np.int64) - 1, 0)


class Etc(CommittingPolicy):
    """Observe each arm m times, then play the best of those means for good.

    It assumes fixed arms. A good m needs the horizon and the gap, and even then `ucb` and `auto`
    lose less. Choose it when traffic must stop moving at a known point. An arm that is added after
    the commitment is served only where the winner is not eligible.

    The observations that count are picked when their decisions are made, and all are awaited:
    clicks arrive before windows close, so the first m outcomes would be nothing but clicks. The
    first decision for the winner records the commitment, and no later feedback can move it.

    From Lattimore and Szepesvari (2020), chapter 6.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Etc(m=2), {"a": [1, 1], "b": [0]})
    {'a': 0.0, 'b': 1.0}
    >>> probabilities_after(Etc(m=2), {"a": [1, 1], "b": [0, 1]})
    {'a': 1.0, 'b': 0.0}
    """

    name = "etc"

    horizon: Horizon = None
    gap: Gap = None
    m: int | None = Field(
        None,
        ge=1,
        le=10**12,
        description="Observations of each arm; worked out from `horizon` if left out",
        examples=[20],
        validate_default=True,
    )

    @field_validator("m")
    @classmethod
    def _m_or_horizon(cls, m: int | None, info: ValidationInfo) -> int | None:
        # A horizon that was refused is missing from the data, and has its own error.
        if m is None and info.data.get("horizon", 0) is None:
            raise ValueError(
                "give `m`, the observations of each arm, or a `horizon` to tune it for"
            )
        return m

    def plan(self, problem: Problem, decisions: int) -> tuple[int, int]:
        horizon = self.horizon or 1
        tuned = min(observations_for(horizon, problem.arms, self.gap), horizon // problem.arms)
        return 0, self.m or max(tuned, 1)


class EtcDoubling(CommittingPolicy):
    """Explore-then-commit, restarted in phases that double in length.

    Phase i = 1, 2, ... lasts 2^i rounds and runs `etc` afresh, with that as its horizon. It assumes
    fixed arms. Each phase throws away what the last one learned, so `ucb` and `auto`, which need no
    horizon either, lose several times less.

    Besson and Kaufmann (2018) show that doubling keeps a bound of order sqrt(T), but not of ln T.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(EtcDoubling(), {"a": [1, 1, 0, 1], "b": [0, 1, 0, 0]})
    {'a': 1.0, 'b': 0.0}
    """

    name = "etc_doubling"
    phases = 36
    """The last one begins after 68 billion decisions, and does not end."""

    gap: Gap = None

    def plan(self, problem: Problem, decisions: int) -> tuple[int, int]:
        number = min((decisions + 2).bit_length() - 1, self.phases)
        return number - 1, observations_for(2**number, problem.arms, self.gap)
