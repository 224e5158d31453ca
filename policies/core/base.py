"""The interface of every policy: tables of sums, how observations add to them, and a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from policies.core.durations import HalfLife
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform

State = dict[str, Floats]


@dataclass(frozen=True)
class Table:
    """One array of a policy's state. It starts at zero, and so does the row of a new arm."""

    shape: tuple[int, ...] = ()
    per_arm: bool = True
    """The array is (L, K, *shape); otherwise (L, *shape)."""
    summed: bool = True
    """If not, it has no layers and never fades. Only `observe_contexts` and `forget` write it."""


@dataclass(frozen=True)
class Strategy:
    """How to choose until the state changes. Costly work is done once, when it is made."""

    probabilities: Callable[[Query], Floats]
    """Rows that sum to one and are zero where not eligible: (n, K), or (1, K) if all are alike.
    The same query always gets the same answer."""
    notes: Callable[[Query, Ints], Floats] | None = None
    """From the (rows, m) arms drawn, a number to keep with each: see `Observations.note`."""


@dataclass(frozen=True)
class Previous:
    """What was learned before a change of definition. Its arrays have the new arms' rows."""

    policy: "Policy"
    problem: Problem
    rows: Ints
    """Each new arm's row in `problem`, or -1."""
    state: State
    weighted: State
    """The one layer that the policy chose from: see `LearnedState.weighted_state`."""
    totals: Floats
    """The (K, 4) totals of all that is in `weighted`. See `policies.core.totals`."""


@dataclass(frozen=True)
class Migration:
    """What a policy starts from after a change of definition."""

    state: State
    """A table that is left out starts at zero."""
    from_totals: bool = False
    """The policy starts from the arms' totals, which also take the feedback of earlier decisions.
    `state` is then one layer, and holds only what the totals lack."""
    notes: float = 1.0
    """A factor on the notes of earlier decisions; 0 if they mean nothing now."""
    absorbed: tuple[str, ...] = ()
    """Earlier tables that live on under other names."""
    lost: tuple[str, ...] = ()
    """Sentences that tell the experiment's owner what is lost."""


class Policy(BaseModel, ABC):
    """A policy's fields are its parameters. It holds no state, and is shared between requests."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]
    needs_full_feedback: ClassVar[bool] = False
    """It refuses a lone reward, and learns nothing from an unanswered decision."""
    needs_binary_rewards: ClassVar[bool] = False
    """It refuses a reward that is not at one end of the range."""
    uses_context: ClassVar[bool] = False
    separable: ClassVar[bool] = True
    """An observation adds only to its own arm's rows, whatever the eligible arms and prices."""
    learns_from_open_windows: ClassVar[bool] = True
    """If not, an unanswered decision reaches its state only once its window has closed."""
    tolerates_lag: ClassVar[bool] = False
    """Its choice is a posterior draw, which a few missing observations among many barely move."""
    choosing_parameters: ClassVar[frozenset[str]] = frozenset()
    """Parameters that `learn` never reads, so that changing them keeps the state as it is."""

    @abstractmethod
    def tables(self, problem: Problem) -> dict[str, Table]:
        """The layout of the state. Raises ValueError, with the fix, for an unsuitable problem."""

    @abstractmethod
    def learn(self, problem: Problem, state: State, seen: Observations) -> None:
        """Add observations to the state, in place.

        What a row adds is proportional to its weight and depends on no summed table. So layers
        can be added up, and a default reward can be subtracted when the real one arrives.
        """

    @abstractmethod
    def strategy(
        self, problem: Problem, state: State, progress: Progress, rng: np.random.Generator
    ) -> Strategy:
        """How to choose from this state, which it may keep but must not change."""

    def learn_full(
        self, problem: Problem, state: State, seen: Observations, rewards: Floats
    ) -> None:
        """Add full feedback: (n, K) rewards, NaN where not eligible. It is never subtracted.

        `seen` describes the arms that were played.
        """
        self.learn(problem, state, of_every_arm(seen, rewards))

    def warm_start(self, problem: Problem, state: State, seen: Observations) -> None:
        """Add observations that this policy did not choose: priors, imports, earlier history.

        A row's weight is its count; its probability and note mean nothing.
        """
        self.learn(problem, state, seen)

    def observe_contexts(self, problem: Problem, state: State, contexts: Contexts) -> None:
        """See the contexts of decisions, in order and before `learn` does.

        It may write the tables that are not summed, such as a vocabulary. The result must not
        depend on how the rows were cut into batches.
        """

    def served(self, problem: Problem, state: State, layer: Ints, arm: Ints, note: Floats) -> None:
        """Count decisions as they are made, before any outcome. It is never subtracted."""

    def forget(self, problem: Problem, state: State, decisions: int) -> None:
        """Age the state by this many decisions, for a policy with forgetting rates of its own."""

    def beliefs(self, problem: Problem, state: State) -> dict[str, float | None]:
        """A few named figures that explain layer 0 of the state, for the stats."""
        return {}

    def over_contexts(
        self, problem: Problem, state: State, progress: Progress
    ) -> tuple[Floats, Floats] | None:
        """For the stats, from layer 0: each arm's mean if it were served in every context, and the
        effective sample size of that. None if the policy has no model of the context."""
        return None

    def transform(self, problem: Problem, state: State, change: RewardTransform) -> State | None:
        """The state that `learn` would have made of the changed rewards; None if it is unknown."""
        return None

    def migrate(self, problem: Problem, previous: Previous) -> Migration | None:
        """This policy's state after a change of definition; None to start from the arms' totals.

        Feedback for earlier decisions still reaches the state, so their default rewards must be in
        it. It may keep arrays of `previous`, but must not change them.
        """
        free = {*self.choosing_parameters, "half_life"}
        alike = (
            type(previous.policy) is type(self)
            and previous.policy.model_dump(exclude=free) == self.model_dump(exclude=free)
            and previous.policy.tables(previous.problem) == self.tables(problem)
        )
        return self.in_new_range(problem, previous, previous.state) if alike else None

    def in_new_range(self, problem: Problem, previous: Previous, state: State) -> Migration | None:
        """A migration from tables that are this policy's, but are still in the previous range."""
        change = RewardTransform.between(previous.problem, problem)
        moved = state if change == RewardTransform() else self.transform(problem, state, change)
        return None if moved is None else Migration(moved)

    def loss_warnings(self, problem: Problem) -> dict[str, str]:
        """For each table that knows more than the arms' totals, a sentence that says it is lost."""
        sentence = f"What {self.name} had learned is lost, but for each arm's count and mean."
        return dict.fromkeys(self.tables(problem), sentence)


def of_every_arm(seen: Observations, rewards: Floats) -> Observations:
    """Full feedback as one observation for each eligible arm of each decision."""
    rows, arms = np.nonzero(~np.isnan(rewards))
    reward = rewards[rows, arms]
    each = replace(seen.take(rows), arm=arms, reward=reward, square=reward * reward)
    return replace(each, probability=np.ones(len(rows)), eligible=None)


class ForgettingPolicy(Policy):
    """A policy that takes `half_life`. The `Learner` does the decaying."""

    half_life: HalfLife | None = Field(
        None, description="Halve old evidence every so many decisions, or a duration such as '6h'"
    )
