"""Holding a policy at what it knew, while `gaps` finds out what a silence means.

What it knew is one more run of its tables. The other runs go on as ever, so a hold that is released
leaves no trace. Only a stall whose feedback is lost makes that run the whole state. The totals
behind the stats are never touched.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from policies.core.base import Inheritance, Strategy
from policies.core.problem import Floats, Observations, Query
from policies.core.shares import normalized
from policies.core.totals import COUNT, SUM
from policies.learning.events import Events
from policies.learning.stalls.gaps import Action
from policies.learning.windows import weighted

if TYPE_CHECKING:
    from policies.learning.experience import Experience


def parts_of(experience: "Experience", events: Events) -> Iterator[Events]:
    """The batch, cut where a hold begins or ends. Record each part before taking the next."""
    if not experience.made:
        _assume_feedback(experience, events.default[0])
    done = 0
    for place, action, lead in experience.windows.gaps.follow(events):
        if place > done:
            yield events.part(np.arange(done, place))
        done = place
        if action is Action.HOLD:
            _hold(experience, lead)
        elif action is Action.STALL:
            experience.windows.excuse(experience.made)
        else:
            _release(experience, skip=action is Action.SKIP and _can_be_held(experience))
    if done < (count := len(events.arm)):
        yield events.part(np.arange(done, count)) if done else events


def weights(experience: "Experience", usual: Floats | None) -> Floats | None:
    """(runs, K): how much each run of the policy's tables counts."""
    windows = experience.windows
    if not _holds_course(experience):
        return usual
    held = np.zeros(windows.silent.shape)
    held[windows.held] = 1.0
    return held


def pending(experience: "Experience", usual: Floats) -> Floats:
    """All that a held policy has not seen is pending. Else an arm due a retry would stay due."""
    if not _holds_course(experience):
        return usual
    windows = experience.windows
    unseen: Floats = windows.decisions.sum(axis=0) - windows.excused - windows.known
    return np.maximum(usual, unseen)


def with_probes(experience: "Experience", strategy: Strategy) -> Strategy:
    """In a stall every arm gets a little traffic, or a leader that has failed would never lose."""
    share = experience.windows.gaps.probes
    if not (share and _can_be_held(experience)):
        return strategy

    def probabilities(query: Query) -> Floats:
        return normalized(
            np.maximum(strategy.probabilities(query), share * normalized(query.eligible))
        )

    return replace(strategy, probabilities=probabilities)


def advance(experience: "Experience", decisions: int, seconds: float) -> None:
    """`Learner.advance`, but a `half_life` takes nothing from what is held."""
    learner, held = experience.learner, experience.windows.held
    if not held:
        return learner.advance(decisions, seconds)
    spared = learner.state | {name: table[[held]] for name, table in learner.sums.items()}
    learner.policy.forget(learner.problem, spared, decisions)
    learner.advance(decisions, seconds)
    for name, table in learner.sums.items():
        table[held] = spared[name][0]


def warm_start(experience: "Experience", seen: Observations) -> None:
    """An import counts at once, during a hold too."""
    for run in {0, experience.windows.held}:
        experience.learner.warm_start(replace(seen, run=np.full_like(seen.run, run)))


def carry_over(experience: "Experience", passed: Inheritance) -> None:
    """A policy that starts from the totals during a hold is held at what they say now."""
    if not (passed.from_totals and (held := experience.windows.held)):
        return
    if experience.history is not None:
        # With their exposure as stored, since `Experience.view` brings that up to date.
        now = experience.windows.weights(experience.time, by_arm=True)
        experience.history[held] = weighted(experience.totals, now, per_arm=True)[0]
    for name, table in experience.learner.sums.items():
        if len(passed.state.get(name, ())) == 1:
            table[held] = table[0]


def _tables(experience: "Experience") -> list[tuple[Floats, bool]]:
    """All that the policy chooses from, and whether each is by arm."""
    learner, history = experience.learner, experience.history
    own = [(table, learner.tables[name].per_arm) for name, table in learner.sums.items()]
    return own if history is None else [*own, (history, True)]


def _holds_course(experience: "Experience") -> bool:
    return experience.windows.gaps.holds_course and _can_be_held(experience)


def _can_be_held(experience: "Experience") -> bool:
    """A policy that waits for windows to close keeps to a schedule of its own."""
    return experience.learner.policy.learns_from_open_windows


def _assume_feedback(experience: "Experience", default: float) -> None:
    """A prior or an import whose mean is not the default can have come only from answers."""
    problem, (count, total) = experience.learner.problem, experience.totals[0, :, [COUNT, SUM]]
    if experience.prior is not None:
        count, total = count + experience.prior[0], total + np.multiply(*experience.prior)
    answers = np.abs(total - default * count).sum() / abs(problem.best - problem.worst)
    experience.windows.gaps.assume(answers, count.sum())


def _hold(experience: "Experience", lead: float) -> None:
    windows, learner = experience.windows, experience.learner
    runs = len(windows.spans)
    then = windows.weights(experience.time, learner.policy.separable, lead)
    windows.hold(then)
    experience.fit_runs()
    for table, per_arm in _tables(experience):
        table[runs] = weighted(table[:runs], then, per_arm)[0]


def _release(experience: "Experience", skip: bool) -> None:
    windows = experience.windows
    for table, _ in _tables(experience):
        if skip:
            table[0] = table[windows.held]
            table[1 : len(windows.spans)] = 0.0
        table[windows.held] = 0.0
    if skip:
        windows.skipped = experience.made
    windows.release()
    experience.close(experience.time)
