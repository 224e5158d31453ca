"""The generator's own count of decisions and rewards, to check the service's stats against."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf, isclose
from typing import Any

Json = dict[str, Any]


@dataclass(slots=True)
class ArmTotals:
    """What the service should have counted for one arm."""

    decisions: int = 0
    answered: int = 0
    reward_sum: float = 0.0
    imported: int = 0


@dataclass(slots=True)
class ServedDecision:
    """One decision and its reward so far. It keeps its arm's totals up to date."""

    arm: ArmTotals
    max_reward: float = inf
    counted: bool = False
    answered: bool = False
    total: float = 0.0

    def count(self) -> None:
        self.arm.decisions += not self.counted
        self.counted = True

    def add(self, reward: float) -> None:
        self.count()
        self.arm.answered += not self.answered
        self.arm.reward_sum -= self._clipped_total()
        self.answered = True
        self.total += max(min(reward, self.max_reward), -self.max_reward)
        self.arm.reward_sum += self._clipped_total()

    def _clipped_total(self) -> float:
        return min(max(self.total, 0.0), self.max_reward)


@dataclass(slots=True)
class Event:
    """A body for /feedback. It is recorded once, however often it is delivered."""

    body: Json
    decision: ServedDecision
    recorded: bool = False

    def record(self) -> None:
        if self.recorded:
            return
        self.recorded = True
        if "reward" in self.body:
            self.decision.add(self.body["reward"])
        else:
            self.decision.count()


@dataclass(slots=True)
class TrueValues:
    """Sums of the expected rewards of some decisions, by the world's rates. Costs are negated."""

    decisions: int = 0
    earned: float = 0.0
    best: float = 0.0
    """What the best arm for each visitor would have earned."""
    baseline: float = 0.0
    """What the control would have earned, or an even split where there is none."""
    best_served: int = 0

    def add(self, earned: float, best: float, baseline: float) -> None:
        self.decisions += 1
        self.earned += earned
        self.best += best
        self.baseline += baseline
        self.best_served += earned >= best

    @property
    def regret(self) -> float:
        return self.best - self.earned


class OwnTotals:
    """Everything that the generator counts during one job."""

    def __init__(self) -> None:
        self.arms: dict[str, dict[str, ArmTotals]] = defaultdict(lambda: defaultdict(ArmTotals))
        """By experiment, then by arm."""
        self.periods: dict[int, TrueValues] = defaultdict(TrueValues)
        self.period = 0
        self.compared = TrueValues()
        """Only the decisions that the service's lift covers."""
        self.replies_lost = 0
        """Decisions that the service may have made, though its reply never came."""
        self.violations: Counter[str] = Counter()
        """Replies that break a promise of the API."""

    @property
    def regret(self) -> float:
        return sum(period.regret for period in self.periods.values())

    def served(self, experiment: str, arm: str, max_reward: float = inf) -> ServedDecision:
        return ServedDecision(self.arms[experiment][arm], max_reward)

    def earn(self, earned: float, best: float, baseline: float, compared: bool = True) -> None:
        self.periods[self.period].add(earned, best, baseline)
        if compared:
            self.compared.add(earned, best, baseline)

    def expect(self, holds: bool, violation: str) -> None:
        if not holds:
            self.violations[violation] += 1

    def differences(
        self, experiment: str, stats: Mapping[str, Any], default: float
    ) -> Iterator[str]:
        """Where the stats disagree. A decision whose window closed unanswered earns `default`."""
        own_arms = self.arms[experiment]
        decisions = sum(own.decisions for own in own_arms.values())
        if not decisions <= stats["decisions"] <= decisions + self.replies_lost:
            yield f"{experiment}: decisions are {stats['decisions']}, but {decisions} by our count"
        # An arm that was removed long ago is no longer listed.
        for name, arm in stats["arms"].items():
            own = own_arms[name]
            defaulted = arm["observations"] - own.imported - own.answered
            expected = own.reward_sum + defaulted * default
            if not 0 <= arm["decisions"] - own.decisions <= self.replies_lost:
                yield f"{experiment}, {name}: decisions are {arm['decisions']}, not {own.decisions}"
            elif defaulted < 0 or own.answered + defaulted + arm["pending"] != arm["decisions"]:
                yield f"{experiment}, {name}: observations and pending do not add up to decisions"
            elif not isclose(arm["reward_sum"], expected, rel_tol=1e-9, abs_tol=1e-6):
                yield f"{experiment}, {name}: rewards add up to {arm['reward_sum']}, not {expected}"
