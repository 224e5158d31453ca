"""The generator's own accounts: what it was served and has reported, and what that was worth."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf, isclose
from typing import Any

Json = dict[str, Any]


@dataclass(slots=True)
class Account:
    """Of one arm."""

    decisions: int = 0
    answered: int = 0
    reward_sum: float = 0.0
    imported: int = 0


@dataclass(slots=True)
class Entry:
    """Of one decision."""

    account: Account
    most: float = inf
    """What its events add up to at most."""
    counted: bool = False
    answered: bool = False
    total: float = 0.0

    def count(self) -> None:
        self.account.decisions += not self.counted
        self.counted = True

    def add(self, reward: float) -> None:
        self.count()
        self.account.answered += not self.answered
        self.account.reward_sum -= self._held()
        self.answered, self.total = True, self.total + reward
        self.account.reward_sum += self._held()

    def _held(self) -> float:
        return min(max(self.total, 0.0), self.most)


@dataclass(slots=True)
class Event:
    """A body for /feedback. However often it is delivered, it is entered once."""

    body: Json
    entry: Entry
    entered: bool = False

    def enter(self) -> None:
        if self.entered:
            return
        self.entered = True
        if "reward" in self.body:
            self.entry.add(max(min(self.body["reward"], self.entry.most), -self.entry.most))
        else:
            self.entry.count()


@dataclass(slots=True)
class Truth:
    """Sums of expected values, with costs negated."""

    decisions: int = 0
    earned: float = 0.0
    best: float = 0.0
    """What one who knew the world would have earned."""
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


class Books:
    def __init__(self) -> None:
        self.accounts: dict[str, dict[str, Account]] = defaultdict(lambda: defaultdict(Account))
        self.periods: dict[int, Truth] = defaultdict(Truth)
        self.period = 0
        self.compared = Truth()
        """Of the decisions that the service's lift speaks of."""
        self.unanswered = 0
        """Decisions that the service may have made, though their answer never came."""
        self.broken: Counter[str] = Counter()
        """Answers that the API rules out."""

    @property
    def regret(self) -> float:
        return sum(period.regret for period in self.periods.values())

    def entry(self, experiment: str, arm: str, most: float = inf) -> Entry:
        return Entry(self.accounts[experiment][arm], most)

    def earn(self, earned: float, best: float, baseline: float, compared: bool = True) -> None:
        self.periods[self.period].add(earned, best, baseline)
        if compared:
            self.compared.add(earned, best, baseline)

    def expect(self, kept: bool, otherwise: str) -> None:
        if not kept:
            self.broken[otherwise] += 1

    def differences(
        self, experiment: str, stats: Mapping[str, Any], default: float
    ) -> Iterator[str]:
        """Where the service's stats disagree. A window that closed in silence adds `default`."""
        accounts, arms = self.accounts[experiment], stats["arms"]
        decisions = sum(account.decisions for account in accounts.values())
        if not decisions <= stats["decisions"] <= decisions + self.unanswered:
            yield f"{experiment}: decisions are {stats['decisions']}, but {decisions} by our count"
        # An arm that was removed long ago is no longer listed.
        for name, arm in arms.items():
            own = accounts[name]
            silent = arm["observations"] - own.imported - own.answered
            unseen = arm["decisions"] - own.decisions
            expected = own.reward_sum + silent * default
            if not 0 <= unseen <= self.unanswered:
                yield f"{experiment}, {name}: decisions are {arm['decisions']}, not {own.decisions}"
            elif silent < 0 or own.answered + silent + arm["pending"] != arm["decisions"]:
                yield f"{experiment}, {name}: observations and pending do not add up to decisions"
            elif not isclose(arm["reward_sum"], expected, rel_tol=1e-9, abs_tol=1e-6):
                yield f"{experiment}, {name}: rewards add up to {arm['reward_sum']}, not {expected}"
