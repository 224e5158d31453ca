"""All that an experiment has learned from delayed feedback: a fold over its events."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from policies.core.base import Migration, Policy, State, Strategy
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem, Progress
from policies.core.reward_transform import RewardTransform
from policies.core.totals import EXPOSURE, add_totals, as_observations, likely_squares
from policies.learning import migration
from policies.learning.events import Events
from policies.learning.exposure import Exposure
from policies.learning.learner import Learner
from policies.learning.past_settings import EarlierTerms
from policies.learning.slots import by_slot, groups_of, known_effects
from policies.learning.stalls import freeze
from policies.learning.windows import Windows, settled, weighted, with_arms, with_run

_STORED = ("totals", "history", "observed", "lower_groups")
_MOST_LOWER_BYTES = 32 * 2**20
"""For the runs of `lower_groups`. Imports beyond it keep the exposure that they arrived with."""


class LearnedState:
    def __init__(self, policy: Policy, problem: Problem) -> None:
        self.learner = Learner(policy, problem)
        self.windows = Windows(problem.arms)
        self.totals = np.zeros((1, problem.arms, 4))
        self.history: Floats | None = None
        """The part of `totals` that is from before this policy took over."""
        self.observed = np.zeros(1)
        """By run, the decisions that have a reward or a default."""
        self.exposure = Exposure(problem.arms)
        self.lower_groups = np.zeros(0, dtype=np.int64)
        """The policy's tables end in a run for each of these groups of slots, which holds its
        imported rows without their rewards. The rows themselves are learned as if in the top slot,
        and `view` takes off the exposure that they lacked. So it is always the latest estimate."""
        self.prior: tuple[Floats, Floats] | None = None
        """Each arm's count and mean, in the caller's units. It is never forgotten."""
        self.made, self.time = 0, 0.0
        """The decisions made, and the time of the last event."""
        self.since, self.since_time = 0, 0.0
        """The same, when this policy took over."""
        self.earlier_terms = EarlierTerms()

    def record(self, events: Events) -> None:
        for part in freeze.parts_of(self, events):
            self._record(part)

    def _record(self, events: Events) -> None:
        now, earlier = max(self.time, float(events.heard.max())), self.made
        self.close(now)
        run = self.windows.open(events, now)
        self.fit_runs()
        self.windows.count(events, run)
        made = events.number[events.created]
        if len(made):
            self.made = int(made[-1]) + 1
            arm, note = events.arm[events.created], events.note[events.created]
            learner = self.learner
            learner.policy.served(learner.problem, learner.state, np.zeros_like(arm), arm, note)
            if events.contexts is not None:
                self.learner.observe_contexts(events.contexts.take(events.created))
        self.exposure.notice(events)
        self.advance(self.made - earlier, now)
        self._learn(events, run, earlier)
        if events.rewards is not None and events.full is not None:
            self._learn_full(events, events.full.nonzero()[0], events.rewards)

    def advance(self, decisions: int, now: float) -> None:
        """Age what is known, so that what is added next is as of now."""
        now = max(now, self.time)
        freeze.advance(self, decisions, now - self.time if self.time else 0.0)
        self.time = now

    def close(self, now: float) -> None:
        if due := self.windows.close(now):
            self.totals, self.observed = settled(self.totals, due), settled(self.observed, due)
            if self.history is not None:
                self.history = settled(self.history, due)
            for name, table in self.learner.sums.items():
                self.learner.state[name] = settled(table, due)

    def strategy(self, now: float, rng: np.random.Generator) -> Strategy:
        state, pending = self.weighted_state(now)
        progress = Progress(self.made - self.since, pending[None])
        strategy = self.learner.policy.strategy(self.learner.problem, state, progress, rng)
        return freeze.with_probes(self, strategy)

    def weighted_state(self, now: float, with_totals: bool = True) -> tuple[State, Floats]:
        """The state with silence weighted by age, as one run, and the weight still pending.

        Priors and earlier policies' history are only totals, and are left out on request.
        """
        now = max(now, self.time)
        self.close(now)
        policy, problem = self.learner.policy, self.learner.problem
        pending = self.windows.pending
        weights = None
        if policy.learns_from_open_windows:
            weights = self.windows.weights(now, by_arm=policy.separable)
        if weights is not None:
            pending = pending - (weights[1:] * self.totals[1:, :, 0]).sum(axis=0)
        view, runs, heeded = copy(self.learner), len(self.totals), freeze.weights(self, weights)
        view.state = self.learner.state | {
            name: weighted(table[:runs], heeded, view.tables[name].per_arm)
            for name, table in self.learner.sums.items()
        }
        self._expose_imports(view.state)
        view.advance(0, now - self.time)
        if with_totals and self.history is not None:
            self._recall(view, weighted(self.history, heeded, per_arm=True)[0], now)
        if self.exposure.has_slates:
            factors = self.exposure.correction(self.totals)
            latest = RewardTransform(exposure=factors, origin=problem.origin)
            view.state = policy.transform(problem, view.state, latest) or view.state
        if with_totals and self.prior is not None:
            rows = self._prior_totals(now)
            view.warm_start(as_observations(problem, np.arange(problem.arms), rows))
        return view.state, np.maximum(freeze.pending(self, pending), 0.0)

    def weighted_totals(self, now: float) -> Floats:
        """(K, 4), with silence weighted by age, and the latest estimate of the exposure."""
        totals = self._exposed_totals(now, by_arm=True)
        if self.exposure.has_slates:
            totals[:, EXPOSURE] *= self.exposure.correction(self.totals)
        return totals

    @property
    def imported(self) -> Floats:
        """(K, 4): the part of the totals that was imported, with its latest exposure."""
        return self.exposure.with_imports_exposed(self.exposure.imported_totals)

    def exposures(self, slots: int) -> Floats:
        """Of the first `slots` slots: the best guess, which is what decisions are weighted by."""
        return by_slot(self.exposure.effects.exposures, slots)

    def slot_effects(self, slots: int) -> list[float | None] | None:
        """The same for a report, and of imported slots too. None where the data leave it open."""
        if (slots := max(slots, self.exposure.imported.longest)) < 2:
            return None
        known = known_effects(slots, self.exposure.served, self.exposure.imported)
        return [None if np.isnan(each) else each for each in known.tolist()]

    def add_history(
        self, arm: Ints, totals: Floats, position: Ints, contexts: Contexts | None
    ) -> None:
        """Learn from rows of totals, (n, 4), that were gathered elsewhere. None is empty."""
        np.add.at(self.totals[0], arm, totals)
        if contexts is not None:
            self.learner.observe_contexts(contexts)
        seen = replace(as_observations(self.learner.problem, arm, totals), contexts=contexts)
        self.exposure.add_imported(seen, totals, position, self.learner.problem.origin)
        freeze.warm_start(self, seen)
        self._add_lower(seen, groups_of(position))

    def plan_migration(self, policy: Policy, problem: Problem, rows: Ints) -> Migration:
        """What `redefine` would keep, and what it would lose."""
        view = self.weighted_state(self.time)[0]
        totals = self._exposed_totals(self.time, policy.separable) + self._prior_totals(self.time)
        return migration.plan_migration(policy, problem, rows, self.learner, view, totals)

    def redefine(self, policy: Policy, problem: Problem, rows: Ints) -> None:
        """Go on with the arms in those old rows (-1: a new arm), keeping all that can be kept."""
        passed, old = self.plan_migration(policy, problem, rows), self.learner
        self.windows.keep_arms(rows)
        self.totals = with_arms(self.totals, rows)
        self.exposure.redefine(old.problem, problem, rows, self.made)
        if passed.from_totals:
            self._start_from_totals(policy, problem)
            for name, table in passed.state.items():
                self.learner.state[name][:1] += table
            freeze.carry_over(self, passed)
        else:
            self.history = None if self.history is None else with_arms(self.history, rows)
            self.learner = Learner(policy, problem, len(self.totals) + len(self.lower_groups))
            self.learner.state |= passed.state
            self._fit_lower_runs()
        self.earlier_terms.end(old, self.learner, self.made, self.time, passed.notes)

    def arrays(self) -> dict[str, Floats]:
        """All that was learned. `prior` is not: it belongs to the definition."""
        return {
            "earlier_terms": self.earlier_terms.rows,
            "clocks": np.array([self.made, self.time, self.since, self.since_time]),
            **{name: getattr(self, name) for name in _STORED if getattr(self, name) is not None},
            **self.exposure.arrays(),
            **self.windows.arrays(),
            **{f"policy.{name}": array for name, array in self.learner.state.items()},
        }

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        made, self.time, since, self.since_time = arrays["clocks"].tolist()
        self.made, self.since = int(made), int(since)
        self.totals, self.observed = arrays["totals"], arrays["observed"]
        self.history = arrays.get("history")
        policy, problem = self.learner.policy, self.learner.problem
        if is_format_1 := "slots" in arrays:
            self.exposure.restore_format_1(arrays["slots"], problem.origin, self.made)
        else:
            self.exposure.restore(arrays)
            self.earlier_terms.rows = arrays["earlier_terms"]
            self.lower_groups = arrays["lower_groups"].astype(np.int64)
        self.windows.restore(arrays)
        self.learner = Learner(policy, problem, len(self.totals) + len(self.lower_groups))
        stored = {
            k.removeprefix("policy."): v for k, v in arrays.items() if k.startswith("policy.")
        }
        if _shapes(stored) == _shapes(self.learner.state):
            self.learner.state = stored
        elif is_format_1:
            # Before the first release, `auto` had other tables.
            self._start_from_totals(policy, problem)
        else:
            raise ValueError(f"the stored tables are not those of {policy.name}: {_shapes(stored)}")

    def _exposed_totals(self, now: float, by_arm: bool) -> Floats:
        totals = weighted(self.totals, self.windows.weights(now, by_arm), per_arm=True)[0]
        return self.exposure.with_imports_exposed(totals)

    def _prior_totals(self, now: float) -> Floats:
        count, mean = self.prior or np.zeros((2, self.learner.problem.arms))
        known = self.weighted_totals(now)
        squares = likely_squares(self.learner.problem, known, count, count * mean)
        return np.column_stack([count, count * mean, squares, count])

    def _room_for_lower_runs(self) -> int:
        return _MOST_LOWER_BYTES // max(sum(x[0].nbytes for x in self.learner.sums.values()), 1)

    def _add_lower(self, seen: Observations, group: Ints) -> None:
        """Give imported rows their runs of `lower_groups`, adding those that there is room for."""
        if not group.any():
            return
        room = self._room_for_lower_runs() - len(self.lower_groups)
        new, run = np.setdiff1d(group, [0, *self.lower_groups])[:room], np.zeros_like(group)
        self.lower_groups = np.concatenate([self.lower_groups, new])
        for name, table in self.learner.sums.items():
            self.learner.state[name] = with_run(table, len(new))
        for index, each in enumerate(self.lower_groups, len(self.totals)):
            run[group == each] = index
        unseen = np.full(len(group), self.learner.problem.origin)
        lower = replace(seen, layer=run, reward=unseen, square=unseen**2)
        self.learner.warm_start(lower.take(run > 0))
        if (rest := (group > 0) & (run == 0)).any():
            lacked = 1 - self.exposure.effects.exposures[group]
            freeze.warm_start(self, replace(lower, weight=-lacked * seen.weight).take(rest))

    def _expose_imports(self, state: State, runs: int | list[int] = 0) -> None:
        """Take from these runs of a state the exposure that imported rows lacked."""
        if len(self.lower_groups):
            lacked = 1 - self.exposure.effects.exposures[self.lower_groups]
            for name, table in self.learner.sums.items():
                state[name][runs] -= np.tensordot(lacked, table[len(self.totals) :], 1)

    def _fit_lower_runs(self) -> None:
        """Give them up if more arms have left no room for them."""
        if len(self.lower_groups) > self._room_for_lower_runs():
            self._expose_imports(self.learner.state, [0, self.windows.held])
            self.lower_groups = self.lower_groups[:0]
            for name, table in self.learner.sums.items():
                self.learner.state[name] = table[: len(self.totals)].copy()

    def _start_from_totals(self, policy: Policy, problem: Problem) -> None:
        self.learner = Learner(policy, problem, len(self.totals))
        self.since, self.since_time = self.made, self.time
        self.history = self.totals.copy() if self.totals.any() else None
        self.lower_groups, counts = self.lower_groups[:0], self.exposure.imported.counts
        arm, group = counts.nonzero()
        self._add_lower(Observations.of(arm, np.zeros(len(arm)), weight=counts[arm, group]), group)

    def fit_runs(self) -> None:
        if more := len(self.windows.spans) - (runs := len(self.totals)):
            self.totals, self.observed = with_run(self.totals, more), with_run(self.observed, more)
            if self.history is not None:
                self.history = with_run(self.history, more)
            for name, table in self.learner.sums.items():
                self.learner.state[name] = np.insert(table, [runs] * more, 0.0, axis=0)

    def _learn(self, events: Events, run: Ints, earlier: int) -> None:
        """Each event may add or take back a silence, take back a reward, and add one."""
        silenced = events.silenced.copy()
        # Most decisions are answered soon: a silence that is taken back here is never added.
        new = events.number >= earlier
        net = np.bincount(events.number[new] - earlier, silenced[new])
        silenced[new] = 0
        silenced[events.created] = net[events.number[events.created] - earlier]
        after = events.after if events.full is None else np.where(events.full, np.nan, events.after)
        count = len(run)
        reward = np.concatenate([events.default, events.before, after])
        weight = np.concatenate([silenced, np.full(count, -1.0), np.ones(count)])
        picked = (~np.isnan(reward) & (weight != 0)).nonzero()[0]
        if not len(picked):
            return
        rows, reward, weight = picked % count, reward[picked], weight[picked]
        run = np.where(picked < count, run[rows], 0)
        arm, exposure = events.arm[rows], events.exposure[rows]
        np.add.at(self.observed, run, weight)
        add_totals(self.totals, run, arm, weight, reward, exposure)
        # Not held to the range: one from before a change must be taken back as it was added.
        seen = self._observations(events, rows, run, weight, self.learner.problem.rescale(reward))
        if self.exposure.has_slates:
            origin = self.earlier_terms.origins(self.learner, events.number[rows])
            self.exposure.add_served(seen, events.position[rows], origin, events.number[rows])
            seen = seen.exposed(exposure, origin)
        if (first := max(self.since, self.windows.skipped)) and events.number.min() < first:
            number = events.number[rows]
            if (old := (self.windows.skipped <= number) & (number < self.since)).any():
                add_totals(self._history(), *(x[old] for x in (run, arm, weight, reward, exposure)))
            seen, rows = seen.take(number >= first), rows[number >= first]
        if len(rows) and not self.learner.policy.needs_full_feedback:
            self._teach(seen, None, events, rows)

    def _learn_full(self, events: Events, rows: Ints, rewards: Floats) -> None:
        self.observed[0] += len(rows)
        old = events.number[rows] < self.since
        _add_full(self.totals, rewards)
        if old.any():
            _add_full(self._history(), rewards[old])
        rows, rescale = rows[~old], self.learner.problem.rescale
        if len(rows):
            played = np.clip(rescale(events.after[rows]), 0.0, 1.0)
            seen = self._observations(events, rows, np.zeros_like(rows), np.ones(len(rows)), played)
            every_arm = np.clip(rescale(rewards[~old]), 0.0, 1.0)
            self._teach(seen, every_arm, events, rows)

    def _teach(
        self, seen: Observations, rewards: Floats | None, events: Events, rows: Ints
    ) -> None:
        terms, number, time = self.earlier_terms, events.number[rows], events.time[rows]
        extra = None
        if terms.hold_for_any(number):
            seen = replace(seen, note=seen.note * terms.note_factors(number))
            extra = terms.extra_halvings(self.learner, number, time)
        self.learner.learn(seen, rewards, self.time - time, extra)

    def _observations(
        self, events: Events, rows: Ints, run: Ints, weight: Floats, reward: Floats
    ) -> Observations:
        eligible = None if self.learner.policy.separable else events.eligible
        return Observations(
            layer=run,
            arm=events.arm[rows],
            reward=reward,
            square=reward * reward,
            weight=weight,
            probability=events.probability[rows],
            note=events.note[rows],
            age=(self.made - 1 - events.number[rows]).astype(np.float64),
            eligible=eligible[rows] if eligible is not None and len(eligible) > 1 else eligible,
            contexts=events.contexts.take(rows) if events.contexts else None,
        )

    def _history(self) -> Floats:
        if self.history is None:
            self.history = np.zeros(self.totals.shape)
        return self.history

    def _recall(self, view: Learner, history: Floats, now: float) -> None:
        """Add what earlier policies saw, aged as if it were all from the day of the change."""
        past = copy(view)
        past.state = view.state | {name: np.zeros_like(sums) for name, sums in view.sums.items()}
        past.warm_start(as_observations(view.problem, np.arange(len(history)), history))
        then = np.array([self.since - 1]), np.array([self.since_time])
        extra = self.earlier_terms.extra_halvings(view, *then).item()
        past.advance(self.made - self.since, max(now - self.since_time, 0.0), extra)
        for name, sums in past.sums.items():
            view.state[name] += sums


def _shapes(state: State) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in state.items()}


def _add_full(table: Floats, rewards: Floats) -> None:
    count = (~np.isnan(rewards)).sum(axis=0)
    sums = np.nansum(rewards, axis=0), np.nansum(rewards**2, axis=0)
    table[0] += np.column_stack([count, *sums, count])
