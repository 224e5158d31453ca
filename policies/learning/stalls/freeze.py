"""Holding a policy at what it knew, while `gaps` finds out what a silence means.

What it knew is one more run of its tables. The other runs go on as ever, so a hold that is released
leaves no trace. Only a stall whose feedback is lost makes that run the whole state. The totals
behind the stats are never touched.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from policies.core.base import Migration, Strategy
from policies.core.problem import Floats, Observations, Query
from policies.core.shares import normalized
from policies.core.totals import COUNT, SUM
from policies.learning.events import Events
from policies.learning.stalls.gaps import Action
from policies.learning.windows import weighted

if TYPE_CHECKING:
    from policies.learning.learned_state import LearnedState


def parts_of(learned: "LearnedState", events: Events) -> Iterator[Events]:
    """The batch, cut where a hold begins or ends. Record each part before taking the next."""
    if not learned.made:
        _assume_feedback(learned, events.default[0])
    done = 0
    for place, action, lead in learned.windows.gaps.follow(events):
        if place > done:
            yield events.part(np.arange(done, place))
        done = place
        if action is Action.HOLD:
            _hold(learned, lead)
        elif action is Action.STALL:
            learned.windows.excuse(learned.made)
        else:
            _release(learned, skip=action is Action.SKIP and _can_be_held(learned))
    if done < (count := len(events.arm)):
        yield events.part(np.arange(done, count)) if done else events


def weights(learned: "LearnedState", usual: Floats | None) -> Floats | None:
    """(runs, K): how much each run of the policy's tables counts."""
    windows = learned.windows
    if not _holds_course(learned):
        return usual
    held = np.zeros(windows.silent.shape)
    held[windows.held] = 1.0
    return held


def pending(learned: "LearnedState", usual: Floats) -> Floats:
    """All that a held policy has not seen is pending. Else an arm due a retry would stay due."""
    if not _holds_course(learned):
        return usual
    windows = learned.windows
    unseen: Floats = windows.decisions.sum(axis=0) - windows.excused - windows.known
    return np.maximum(usual, unseen)


def with_probes(learned: "LearnedState", strategy: Strategy) -> Strategy:
    """In a stall every arm gets a little traffic, or a leader that has failed would never lose."""
    share = learned.windows.gaps.probes
    if not (share and _can_be_held(learned)):
        return strategy

    def probabilities(query: Query) -> Floats:
        return normalized(
            np.maximum(strategy.probabilities(query), share * normalized(query.eligible))
        )

    return replace(strategy, probabilities=probabilities)


def advance(learned: "LearnedState", decisions: int, seconds: float) -> None:
    """`Learner.advance`, but a `half_life` takes nothing from what is held."""
    learner, held = learned.learner, learned.windows.held
    if not held:
        return learner.advance(decisions, seconds)
    spared = learner.state | {name: table[[held]] for name, table in learner.sums.items()}
    learner.policy.forget(learner.problem, spared, decisions)
    learner.advance(decisions, seconds)
    for name, table in learner.sums.items():
        table[held] = spared[name][0]


def warm_start(learned: "LearnedState", seen: Observations) -> None:
    """An import counts at once, during a hold too."""
    for run in {0, learned.windows.held}:
        learned.learner.warm_start(replace(seen, layer=np.full_like(seen.layer, run)))


def carry_over(learned: "LearnedState", passed: Migration) -> None:
    """A policy that starts from the totals during a hold is held at what they say now."""
    if not (passed.from_totals and (held := learned.windows.held)):
        return
    if learned.history is not None:
        # With their exposure as stored, since `LearnedState.view` brings that up to date.
        now = learned.windows.weights(learned.time, by_arm=True)
        learned.history[held] = weighted(learned.totals, now, per_arm=True)[0]
    for name, table in learned.learner.sums.items():
        if len(passed.state.get(name, ())) == 1:
            table[held] = table[0]


def _tables(learned: "LearnedState") -> list[tuple[Floats, bool]]:
    """All that the policy chooses from, and whether each is by arm."""
    learner, history = learned.learner, learned.history
    own = [(table, learner.tables[name].per_arm) for name, table in learner.sums.items()]
    return own if history is None else [*own, (history, True)]


def _holds_course(learned: "LearnedState") -> bool:
    return learned.windows.gaps.holds_course and _can_be_held(learned)


def _can_be_held(learned: "LearnedState") -> bool:
    """A policy that waits for windows to close keeps to a schedule of its own."""
    return learned.learner.policy.learns_from_open_windows


def _assume_feedback(learned: "LearnedState", default: float) -> None:
    """A prior or an import whose mean is not the default can have come only from answers."""
    problem, (count, total) = learned.learner.problem, learned.totals[0, :, [COUNT, SUM]]
    if learned.prior is not None:
        count, total = count + learned.prior[0], total + np.multiply(*learned.prior)
    answers = np.abs(total - default * count).sum() / abs(problem.best - problem.worst)
    learned.windows.gaps.assume(answers, count.sum())


def _hold(learned: "LearnedState", lead: float) -> None:
    windows, learner = learned.windows, learned.learner
    runs = len(windows.spans)
    then = windows.weights(learned.time, learner.policy.separable, lead)
    windows.hold(then)
    learned.fit_runs()
    for table, per_arm in _tables(learned):
        table[runs] = weighted(table[:runs], then, per_arm)[0]


def _release(learned: "LearnedState", skip: bool) -> None:
    windows = learned.windows
    for table, _ in _tables(learned):
        if skip:
            table[0] = table[windows.held]
            table[1 : len(windows.spans)] = 0.0
        table[windows.held] = 0.0
    if skip:
        windows.skipped = learned.made
    windows.release()
    learned.close(learned.time)
