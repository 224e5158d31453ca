"""An experiment's figures at one moment: what the stats, the metrics and the console all show."""

import asyncio
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from policies.core.moments import NO_WEIGHT
from policies.core.problem import Bools, Floats, Progress
from policies.core.totals import COUNT, EXPOSURE, SQUARES, SUM
from policies.estimators.intervals import RewardSums, ratio, score_bounds
from policies.estimators.means import ArmMeans
from policies.estimators.report import Report
from service.reporting.schemas import Counts
from service.serving.engine import EXPERIMENTS_AT_ONCE, Engine
from service.state.state import State

T = TypeVar("T")

_TICK_SECONDS = 0.005
_IMPORTED_SHARE = 0.1


class Figures:
    """Each is worked out when it is first needed. Use them before the next await, as the state
    changes with the traffic."""

    def __init__(self, state: State, now_ms: int) -> None:
        state.fold()
        self.state, self.experiment, self.learned = state, state.experiment, state.learned
        self.learned.close(now_ms / 1000)
        # An unanswered decision counts for more as it ages. The time since the last commit is
        # rounded down to a power of two, so that workers asked at about the same time agree.
        quiet = max(now_ms - state.time, 0) / 1000
        step = 2 ** math.floor(math.log2(quiet)) if quiet > _TICK_SECONDS else 0.0
        self.now = state.time / 1000 + step

    @property
    def counts(self) -> Counts:
        tallies = self.state.tallies
        return {
            "decisions": tallies["decisions"],
            "observations": round(self.learned.observed[0]) + tallies["imported"],
            "pending": round(self.learned.windows.pending.sum()),
        }

    @property
    def decisions(self) -> Floats:
        decisions: Floats = self.learned.windows.decisions.sum(axis=0)
        return decisions

    @cached_property
    def totals(self) -> Floats:
        """(K, 4), with unanswered decisions weighted by their age."""
        return self.learned.weighted_totals(self.now)

    @cached_property
    def observed_means(self) -> Floats:
        """On the traffic that each arm got. NaN for an arm of which nothing is known."""
        count = self.totals[:, COUNT]
        means = self.totals[:, SUM] / np.where(count > NO_WEIGHT, count, np.nan)
        return means.clip(*self.state.extent)

    @cached_property
    def means(self) -> Floats:
        """On the same traffic for all arms that are `comparable`. NaN as in `observed_means`."""
        means, observed = self._in_range(self.report.means), self.observed_means
        # Rescaling there and back would otherwise turn a mean of 0.1 into 0.09999999999999998.
        same = np.isclose(self.report.means, self._rescaled(observed), rtol=0, atol=1e-12)
        return np.where(same | np.isnan(observed), observed, means)

    @property
    def comparable(self) -> Bools:
        return self.report.rates.count > 0

    @property
    def intervals(self) -> Floats:
        """(K, 2), around `means`. The whole range for an arm that is not comparable."""
        rates = self.report.rates
        low, high = map(self._in_range, score_bounds(rates.mean, rates.count))
        return np.column_stack([np.fmin(low, self.means), np.fmax(high, self.means)])

    @cached_property
    def report(self) -> Report:
        state, maturity = self.state, partial(self.state.maturity, self.now)
        lifts = state.pricing.lift.lifts(self.experiment.row_of_id) if state.pricing else None
        return state.periods.report(state.report_settings, maturity, self, lifts)

    @property
    def items(self) -> int | None:
        """How many a catalogue knows."""
        return len(self.state.pricing.catalogue.table) if self.state.pricing else None

    def observed(self) -> ArmMeans:
        """See `LearnedMeans`."""
        totals, origin = self.totals, self._from_policy(np.array(self.experiment.problem.origin))
        tally = RewardSums(*totals[:, [COUNT, SUM, SQUARES]].T).rescaled(*self.state.extent)
        mean = origin + (tally.mean - origin) * ratio(tally.count, totals[:, EXPOSURE])
        return ArmMeans(mean.clip(0, 1), totals[:, EXPOSURE] / tally.dispersion())

    def over_contexts(self) -> tuple[Floats, Floats] | None:
        """See `LearnedMeans`."""
        learned, problem = self.learned, self.experiment.problem
        if not problem.has_context:
            return None
        tables, pending = learned.weighted_state(self.now, with_totals=False)
        progress = Progress(learned.made - learned.since, pending[None])
        found = self.experiment.policy.over_contexts(problem, tables, progress)
        # Imports cannot be taken out of the model, and were not the same traffic. Format 1 did
        # not keep them by arm, so those may be any arm's.
        imported = learned.exposure.imported_totals[:, COUNT]
        imported = imported + round(self.state.tallies["imported"] - imported.sum())
        if found is None or (imported > _IMPORTED_SHARE * found[1]).any():
            return None
        return self._from_policy(found[0]), found[1]

    def _from_policy(self, rescaled: Floats) -> Floats:
        """Policies rescale from the worst reward to the best, and estimators over the extent."""
        problem = self.experiment.problem
        return self._rescaled(problem.worst + (problem.best - problem.worst) * rescaled)

    def _rescaled(self, reward: Floats) -> Floats:
        low, high = self.state.extent
        return (reward - low) / (high - low)

    def _in_range(self, rescaled: Floats) -> Floats:
        low, high = self.state.extent
        rewards: Floats = low + (high - low) * rescaled.clip(0, 1)
        return rewards


async def figures_of(engine: Engine, name: str) -> Figures:
    queue, state = await engine.synced(name)
    return Figures(state, queue.copy.now)


async def from_each(engine: Engine, prefix: str, take: Callable[[Figures], T]) -> list[T]:
    """Of the experiments whose names start so, in order of name. Raises if any cannot be read."""
    names = sorted(name for name in await engine.store.registered() if name.startswith(prefix))
    taken = []
    for start in range(0, len(names), EXPERIMENTS_AT_ONCE):
        queues = [engine.queue(name) for name in names[start : start + EXPERIMENTS_AT_ONCE]]
        await asyncio.gather(*[queue.sync() for queue in queues])
        for copy in (queue.copy for queue in queues):
            if copy.state:
                async with engine.pace.step():
                    taken.append(take(Figures(copy.state, copy.now)))
    return taken
