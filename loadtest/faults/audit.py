"""The callers' own records, and the audit that compares them with the service's log and stats."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

LOST, TWICE, FAILED = "acknowledged rewards lost", "rewards counted twice", "/choose calls failed"
WRONG, DISAGREED, STUCK = "other wrong answers", "stats unlike the log", "faults not recovered from"
KINDS = LOST, TWICE, FAILED, WRONG, DISAGREED, STUCK

Row = Mapping[str, Any]
_GONE = {"stale", "unknown_decision"}


@dataclass(slots=True)
class SentReward:
    """One reward. Its value is random, so that a sum shows any that was lost or repeated."""

    value: int
    statuses: tuple[str, ...] = ()
    """What each sending of it was answered with, apart from a 503."""

    @property
    def acknowledged(self) -> bool:
        return "applied" in self.statuses or "duplicate" in self.statuses


@dataclass(slots=True)
class ReceivedDecision:
    """A decision that a caller got, and the rewards sent for it."""

    arm: str
    asked: float
    """When its request left, on the monotonic clock."""
    events: tuple[SentReward, ...] = ()


@dataclass
class ExperimentRecord:
    """The decisions that callers got from one experiment."""

    decisions: dict[str, ReceivedDecision] = field(default_factory=dict)
    replies_lost: int = 0
    """Decisions asked of a replica that never answered, and so may be stored unknown to us."""
    fallbacks: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By unit and item, in a sticky experiment."""
    erased: float = -math.inf
    """What was asked for before this moment may be gone, by a reset or a flush."""


class CallerRecords:
    """Everything that the callers saw. Their threads share it under `lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.experiments: defaultdict[str, ExperimentRecord] = defaultdict(ExperimentRecord)
        self.seen: Counter[str] = Counter()
        """How often callers met `fallbacks`, `refusals` (503) and `hang-ups`."""
        self.fallback_seconds: list[float] = []
        """How long each call that got a fallback took."""
        self.failures: list[tuple[str, str]] = []
        """Replies that no fault can excuse: the kind of violation, and the case."""


@dataclass
class Findings:
    """What audits found: violations, and counts of what they checked."""

    violations: list[tuple[str, str]] = field(default_factory=list)
    """One of `KINDS`, and the case."""
    counts: Counter[str] = field(default_factory=Counter)


def audit(
    record: ExperimentRecord,
    log: Iterable[Row],
    stats: Iterable[Row],
    findings: Findings,
    fails_over: bool = False,
) -> None:
    """Audits an idle experiment in which no window has closed. `stats` has one for each replica,
    and for a catalogue its items in `item_list`.

    With `fails_over`, a decision may be lost before its first reward is acknowledged.
    """
    flag, unseen, strays = findings.violations.append, dict(record.decisions), []
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_item: Counter[str] = Counter()
    for row in log:
        id_, reward = row["decision_id"], row["reward"]
        if row["status"] != "void":
            totals[row["arm"]].update(
                decisions=1, observations=reward is not None, reward_sum=reward or 0
            )
            by_item.update([row["item"]] if "item" in row else [])
        if decision := unseen.pop(id_, None):
            findings.counts["decisions"] += 1
            findings.counts["rewards"] += sum(event.acknowledged for event in decision.events)
            findings.violations += [(kind, f"{row}: {decision}") for kind in _check(decision, row)]
        elif id_ in record.decisions or reward is not None:
            flag((TWICE, f"{row} is in the log twice, or has a reward that nobody sent"))
        elif row["status"] == "void":
            findings.counts["voided"] += 1
        elif record.fallbacks[row.get("unit") or "", row.get("item")] > 1:
            # Repeating a decision protects it from voiding, even if that caller falls back too.
            findings.counts["repeated"] += 1
        else:
            strays.append(row)

    findings.counts["stray"] += len(strays)
    if len(strays) > record.replies_lost:
        flag((WRONG, f"{len(strays)} decisions count though nobody got them, as {strays[0]}"))
    for id_, decision in unseen.items():
        if decision.asked < record.erased:
            findings.counts["erased"] += 1
        elif any(event.acknowledged for event in decision.events):
            flag((LOST, f"{id_} is not in the log: {decision}"))
        elif fails_over:
            findings.counts["dropped"] += 1
        else:
            flag((WRONG, f"{id_} is not in the log: {decision}"))
    for report in stats:
        listed = Counter({item["id"]: item["decisions"] for item in report.get("item_list", ())})
        for item in (listed - by_item) | (by_item - listed):
            flag((DISAGREED, f"item {item}: {listed[item]} decisions / {by_item[item]}"))
        for arm in report["arms"].keys() | totals.keys():
            for figure in ("decisions", "observations", "reward_sum"):
                told, logged = report["arms"].get(arm, {}).get(figure, 0), totals[arm][figure]
                if told != logged:
                    flag((DISAGREED, f"{report['experiment']}, {arm}: {told} {figure} / {logged}"))


def _check(decision: ReceivedDecision, row: Row) -> list[str]:
    owed = [event.value for event in decision.events if event.acknowledged]
    logged = row["reward"] or 0
    verdicts = {
        LOST: logged < sum(owed),
        TWICE: logged > sum(owed) or any(e.statuses.count("applied") > 1 for e in decision.events),
        WRONG: row["arm"] != decision.arm
        or row["status"] == "void"
        or any(_GONE.intersection(event.statuses) for event in decision.events),
    }
    return [kind for kind, found in verdicts.items() if found]
