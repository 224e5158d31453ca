"""All that an experiment has learned from its decisions and their delayed feedback.

An unanswered decision counts for now as the default reward. When feedback arrives, we subtract
that and add the real one. Until its window closes, the default has only part of its weight.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from policies.core.base import Migration, Policy, State, Strategy
from policies.core.problem import Contexts, Floats, Ints, Observations, Problem, Progress, Query
from policies.core.reward_transform import RewardTransform
from policies.core.shares import normalized
from policies.core.totals import COUNT, EXPOSURE, SUM, add_totals, as_observations, likely_squares
from policies.learning.events import Events
from policies.learning.exposure import Exposure
from policies.learning.layers import LayeredLearner, settled, weighted, with_layers
from policies.learning.learner import Learner, with_arms
from policies.learning.migration import PastSettings, migration_to
from policies.learning.slots import groups_of
from policies.learning.stalls import Action
from policies.learning.windows import Windows

_NO_GROUPS = np.zeros(0, dtype=np.int64)


class LearnedState:
    """A policy's tables and each arm's totals, kept up to date from the experiment's events."""

    def __init__(self, policy: Policy, problem: Problem) -> None:
        self.windows, self.exposure = Windows(problem.arms), Exposure(problem.arms)
        self.learner = LayeredLearner(policy, problem, self.exposure, 1, _NO_GROUPS)
        self.past_settings = PastSettings()
        self.totals = np.zeros((1, problem.arms, 4))
        """See `policies.core.totals`. Neither forgetting nor a stall changes them."""
        self.observed = np.zeros(1)
        """For each layer, the decisions that have a reward or a default."""
        self.prior: tuple[Floats, Floats] | None = None
        """Each arm's count and mean, in the caller's units. It is never forgotten."""
        self.made, self.time = 0, 0.0
        """The decisions made, and the time of the last event."""
        self.since, self.since_time = 0, 0.0
        """The same two, when this policy took over."""

    def record(self, events: Events) -> None:
        """Learn from a batch of events. It is cut wherever the policy is frozen or unfrozen."""
        if not self.made:
            self._assume_answer_rate(events.default[0])
        done = 0
        for place, action, lead in self.windows.stalls.follow(events):
            if place > done:
                self._record(events.part(np.arange(done, place)))
            done = place
            self._act_on_stall(action, lead)
        if done < (count := len(events.arm)):
            self._record(events.part(np.arange(done, count)) if done else events)

    def add_history(
        self, arm: Ints, totals: Floats, position: Ints, contexts: Contexts | None
    ) -> None:
        """Learn from imported rows of totals, (n, 4). Every row has a count above zero."""
        learner, frozen = self.learner, self.windows.frozen_layer
        np.add.at(self.totals[0], arm, totals)
        if contexts is not None:
            learner.observe_contexts(contexts)
        seen = replace(as_observations(learner.problem, totals, arm), contexts=contexts)
        self.exposure.add_imported(seen, totals, position, learner.problem.origin)
        learner.add_import(seen, frozen)
        learner.add_import_slots(seen, groups_of(position), frozen)

    def advance(self, decisions: int, now: float) -> None:
        """Age what is known, so that what is added next is as of now."""
        now = max(now, self.time)
        seconds = now - self.time if self.time else 0.0
        self.learner.advance(decisions, seconds, frozen=self.windows.frozen_layer)
        self.time = now

    def close(self, now: float) -> None:
        if due := self.windows.close(now):
            self.totals, self.observed = settled(self.totals, due), settled(self.observed, due)
            self.learner.settle(due)

    def _record(self, events: Events) -> None:
        now, made_before = max(self.time, float(events.heard.max())), self.made
        self.close(now)
        layer, learner = self.windows.add(events, now), self.learner
        self._add_missing_layers()
        if len(made := events.number[events.created]):
            self.made = int(made[-1]) + 1
            arm, note = events.arm[events.created], events.note[events.created]
            learner.policy.served(learner.problem, learner.state, np.zeros_like(arm), arm, note)
            if events.contexts is not None:
                learner.observe_contexts(events.contexts.take(events.created))
        self.exposure.observe(events)
        self.advance(self.made - made_before, now)
        self._learn(events, *events.updates(layer, made_before))
        if events.rewards is not None and events.full is not None:
            self._learn_full(events, events.full.nonzero()[0], events.rewards)

    def _add_missing_layers(self) -> None:
        if more := len(self.windows.spans) - len(self.totals):
            self.totals = with_layers(self.totals, more)
            self.observed = with_layers(self.observed, more)
            self.learner.add_layers(more)

    def _learn(
        self, events: Events, rows: Ints, layer: Ints, weight: Floats, reward: Floats
    ) -> None:
        if not len(rows):
            return
        policy, problem = self.learner.policy, self.learner.problem
        number, arm, exposure = events.number[rows], events.arm[rows], events.exposure[rows]
        np.add.at(self.observed, layer, weight)
        add_totals(self.totals, layer, arm, weight, reward, exposure)
        # Not clipped: a reward from before a change of range must be subtracted as it was added.
        seen = events.observations(rows, layer, weight, problem.rescale(reward), self.made, policy)
        if self.exposure.has_slates:
            origin = self.past_settings.origins(self.learner, number)
            self.exposure.add_served(seen, events.position[rows], origin, number)
            seen = seen.exposed(exposure, origin)
        if (first := max(self.since, self.windows.skipped)) and events.number.min() < first:
            if (old := (self.windows.skipped <= number) & (number < self.since)).any():
                outcomes = weight[old], reward[old], exposure[old]
                add_totals(self.learner.ensure_history(), layer[old], arm[old], *outcomes)
            seen, rows = seen.take(number >= first), rows[number >= first]
        if len(rows) and not policy.needs_full_feedback:
            self._teach(seen, None, events, rows)

    def _learn_full(self, events: Events, rows: Ints, rewards: Floats) -> None:
        self.observed[0] += len(rows)
        self.totals[0] += _totals_of(rewards)
        if (old := events.number[rows] < self.since).any():
            self.learner.ensure_history()[0] += _totals_of(rewards[old])
        if len(rows := rows[~old]):
            rescale = self.learner.problem.rescale
            layer, weight = np.zeros_like(rows), np.ones(len(rows))
            played = rescale(events.after[rows]).clip(0.0, 1.0)
            seen = events.observations(rows, layer, weight, played, self.made, self.learner.policy)
            self._teach(seen, rescale(rewards[~old]).clip(0.0, 1.0), events, rows)

    def _teach(
        self, seen: Observations, rewards: Floats | None, events: Events, rows: Ints
    ) -> None:
        past, number, time = self.past_settings, events.number[rows], events.time[rows]
        extra = None
        if past.apply_to_any(number):
            seen = replace(seen, note=seen.note * past.note_factors(number))
            extra = past.extra_halvings(self.learner, number, time)
        self.learner.learn(seen, rewards, self.time - time, extra)

    def _act_on_stall(self, action: Action, lead: float) -> None:
        windows, policy = self.windows, self.learner.policy
        if action is Action.FREEZE:
            weights = windows.weights(self.time, policy.separable, lead)
            windows.freeze(weights)
            self._add_missing_layers()
            self.learner.freeze(weights)
        elif action is Action.STALL:
            windows.excuse(self.made)
        else:
            # A policy that waits for windows to close keeps to a schedule of its own.
            if skip := action is Action.SKIP and policy.learns_from_open_windows:
                windows.skipped = self.made
            self.learner.unfreeze(windows.frozen_layer, roll_back=skip)
            windows.unfreeze()
            self.close(self.time)

    def _assume_answer_rate(self, default: float) -> None:
        """A prior or an import whose mean is not the default can have come only from answers."""
        problem, (count, total) = self.learner.problem, self.totals[0, :, [COUNT, SUM]]
        if self.prior is not None:
            count, total = count + self.prior[0], total + np.multiply(*self.prior)
        answers = np.abs(total - default * count).sum() / (problem.high - problem.low)
        self.windows.stalls.assume(answers, count.sum())

    def strategy(self, now: float, rng: np.random.Generator) -> Strategy:
        state, pending = self.weighted_state(now)
        progress = Progress(self.made - self.since, pending[None])
        strategy = self.learner.policy.strategy(self.learner.problem, state, progress, rng)
        probes = self.windows.stalls.probes
        if not (probes and self.learner.policy.learns_from_open_windows):
            return strategy

        def with_probes(query: Query) -> Floats:
            least = probes * normalized(query.eligible)
            return normalized(np.maximum(strategy.probabilities(query), least))

        return replace(strategy, probabilities=with_probes)

    def weighted_state(self, now: float, with_totals: bool = True) -> tuple[State, Floats]:
        """The one layer that the policy chooses from, and each arm's weight that is still pending.

        Priors and `history` are known only as totals. Without `with_totals` they are left out.
        """
        now = max(now, self.time)
        self.close(now)
        policy, problem, windows = self.learner.policy, self.learner.problem, self.windows
        weights, pending = None, windows.pending
        if policy.learns_from_open_windows:
            if (weights := windows.weights(now, by_arm=policy.separable)) is not None:
                pending = pending - (weights[1:] * self.totals[1:, :, COUNT]).sum(axis=0)
            if windows.stalls.is_frozen:
                # Else an arm that was due a retry would stay due, and get all the traffic.
                pending = np.maximum(pending, windows.unexcused - windows.known)
                weights = np.zeros(windows.decisions.shape)
                weights[windows.frozen_layer] = 1.0
        flat = self.learner.flattened(weights)
        flat.advance(0, now - self.time)
        if with_totals and self.learner.history is not None:
            self._add_aged(flat, weighted(self.learner.history, weights)[0], now)
        if self.exposure.has_slates:
            factors = self.exposure.correction(self.totals)
            latest = RewardTransform(exposure=factors, origin=problem.origin)
            flat.state = policy.transform(problem, flat.state, latest) or flat.state
        if with_totals and self.prior is not None:
            flat.warm_start(as_observations(problem, self._prior_totals(now)))
        return flat.state, np.maximum(pending, 0.0)

    def weighted_totals(self, now: float) -> Floats:
        """(K, 4), with unanswered decisions weighted by age and with the latest exposures."""
        totals = self._stored_totals(now, by_arm=True)
        if self.exposure.has_slates:
            totals[:, EXPOSURE] *= self.exposure.correction(self.totals)
        return totals

    def _stored_totals(self, now: float, by_arm: bool) -> Floats:
        """As `weighted_totals`, but served decisions keep the exposure that they were made with."""
        totals = weighted(self.totals, self.windows.weights(now, by_arm))[0]
        return self.exposure.with_imports_discounted(totals)

    def _prior_totals(self, now: float) -> Floats:
        count, mean = self.prior or np.zeros((2, self.learner.problem.arms))
        known = self.weighted_totals(now)
        squares = likely_squares(self.learner.problem, known, count, count * mean)
        return np.column_stack([count, count * mean, squares, count])

    def _add_aged(self, flat: Learner, history: Floats, now: float) -> None:
        """Add what earlier policies saw, aged as if all of it came when this policy took over."""
        past = copy(flat)
        past.state = flat.state | {name: np.zeros_like(sums) for name, sums in flat.sums.items()}
        past.warm_start(as_observations(flat.problem, history))
        then = np.array([self.since - 1]), np.array([self.since_time])
        extra = self.past_settings.extra_halvings(flat, *then).item()
        past.advance(self.made - self.since, max(now - self.since_time, 0.0), extra)
        for name, sums in past.sums.items():
            flat.state[name] += sums

    def plan_migration(self, policy: Policy, problem: Problem, rows: Ints) -> Migration:
        """What `redefine` would keep, and what it would lose."""
        state, _ = self.weighted_state(self.time)
        totals = self._stored_totals(self.time, policy.separable) + self._prior_totals(self.time)
        return migration_to(policy, problem, rows, self.learner, state, totals)

    def redefine(self, policy: Policy, problem: Problem, rows: Ints) -> None:
        """Go on with the arms in those old rows (-1: a new arm), keeping all that can be kept."""
        migration, old = self.plan_migration(policy, problem, rows), self.learner
        self.windows.keep_arms(rows)
        self.totals, frozen = with_arms(self.totals, rows), self.windows.frozen_layer
        self.exposure.redefine(old.problem, problem, rows, self.made)
        if migration.from_totals:
            self._start_from_totals(policy, problem)
            for name, table in migration.state.items():
                self.learner.state[name][[0, frozen]] += table
            if frozen and self.learner.history is not None:
                # A policy that takes over during a freeze is frozen at what the totals say now.
                weights = self.windows.weights(self.time, by_arm=True)
                self.learner.history[frozen] = weighted(self.totals, weights)[0]
        else:
            self._new_learner(policy, problem, old.import_groups)
            self.learner.history = None if old.history is None else with_arms(old.history, rows)
            self.learner.state |= migration.state
            self.learner.limit_import_layers(frozen)
        self.past_settings.add(old, self.learner, self.made, self.time, migration.notes)

    def _new_learner(self, policy: Policy, problem: Problem, groups: Ints) -> None:
        self.learner = LayeredLearner(policy, problem, self.exposure, len(self.totals), groups)

    def _start_from_totals(self, policy: Policy, problem: Problem) -> None:
        self._new_learner(policy, problem, _NO_GROUPS)
        self.learner.history = self.totals.copy() if self.totals.any() else None
        self.since, self.since_time = self.made, self.time
        counts = self.exposure.imported.counts
        arm, group = counts.nonzero()
        rows = Observations.of(arm, np.zeros(len(arm)), weight=counts[arm, group])
        self.learner.add_import_slots(rows, group, self.windows.frozen_layer)

    def arrays(self) -> dict[str, Any]:
        """All that was learned. `prior` is left out, since it belongs to the definition."""
        return {
            "earlier_terms": self.past_settings.rows,
            "clocks": np.array([self.made, self.time, self.since, self.since_time]),
            "totals": self.totals,
            "observed": self.observed,
            **self.exposure.arrays(),
            **self.windows.arrays(),
            "lower_groups": self.learner.import_groups,
            **({} if self.learner.history is None else {"history": self.learner.history}),
            **{f"policy.{name}": table for name, table in self.learner.state.items()},
        }

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        made, self.time, since, self.since_time = arrays["clocks"].tolist()
        self.made, self.since = int(made), int(since)
        self.totals, self.observed = arrays["totals"], arrays["observed"]
        policy, problem, import_groups = self.learner.policy, self.learner.problem, _NO_GROUPS
        if is_format_1 := "slots" in arrays:
            self.exposure.restore_format_1(arrays["slots"], problem.origin, self.made)
        else:
            self.exposure.restore(arrays)
            self.past_settings.rows = arrays["earlier_terms"]
            import_groups = arrays["lower_groups"].astype(np.int64)
        self.windows.restore(arrays)
        self._new_learner(policy, problem, import_groups)
        self.learner.history = arrays.get("history")
        state = {k.removeprefix("policy."): v for k, v in arrays.items() if k.startswith("policy.")}
        shapes = {name: table.shape for name, table in state.items()}
        if shapes == {name: table.shape for name, table in self.learner.state.items()}:
            self.learner.state = state
        elif is_format_1:
            # Before the first release, `auto` had other tables.
            self._start_from_totals(policy, problem)
        else:
            raise ValueError(f"the stored tables are not those of {policy.name}: {shapes}")


def _totals_of(rewards: Floats) -> Floats:
    """(K, 4) totals of (n, K) full feedback."""
    count = (~np.isnan(rewards)).sum(axis=0)
    return np.column_stack([count, np.nansum(rewards, 0), np.nansum(rewards**2, 0), count])
