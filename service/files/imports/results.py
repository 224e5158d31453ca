"""Turns a table of past counts, or a log of past decisions, into rows for the import endpoint."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from service.domain import limits
from service.files.decision_log import Record
from service.files.imports.file import Details, ImportFile, Json
from service.files.tables.row import Row


class ResultsFile(ImportFile[str]):
    """What each arm earned, for any experiment but a catalogue."""

    def entries(self) -> Iterator[Json]:
        for entry in self._grouped(self._counted()):
            arm = entry["arm"]
            self.observations += entry["count"]
            self._counts[arm] += entry["count"]
            self._reward_sums[arm] = self._reward_sums.get(arm, 0.0) + entry["reward_sum"]
            yield entry

    def summary(self) -> Json:
        return {
            "arms": {
                arm: {"count": count, "reward_sum": self._reward_sums[arm]}
                for arm, count in self._counts.most_common()
            }
        }

    def former_entries(self) -> Iterator[Json]:
        """What version 0.1.0 sent for the same file, which the service may have on record."""
        return self._grouped(
            (position, reward, (arm, totals, context, {}))
            for position, reward, (arm, totals, context, _) in self.log.unfiltered()
        )

    def _prepare(self, definition: Mapping[str, Any]) -> None:
        self._counts: Counter[str] = Counter()
        self._reward_sums: dict[str, float] = {}

    def _served(self, row: Row) -> str | None:
        return self._arm_of(row)

    def _grouped(self, records: Iterable[Record[Details[str]]]) -> Iterator[Json]:
        sums: dict[tuple[str, int], tuple[int, float, float]] = {}
        for position, reward, (arm, totals, context, corrected) in records:
            # The service has one estimate for all slots from this limit on.
            slot = position if position < limits.SLATE else limits.SLATE
            if totals is None:
                reward = self._clipped(reward)
                if not self._contexts:
                    # Without context, three sums say all that a log does, and fit in one call.
                    count, total, squares = sums.get((arm, slot), (0, 0.0, 0.0))
                    sums[arm, slot] = count + 1, total + reward, squares + reward * reward
                    continue
                totals = {"count": 1, "reward_sum": reward}
            if self._contexts:
                totals = totals | {"context": context | corrected}
            yield _entry(arm, slot, totals)
        for (arm, slot), (count, total, squares) in sums.items():
            yield _entry(
                arm, slot, {"count": count, "reward_sum": total, "reward_squares": squares}
            )


def _entry(arm: str, slot: int, totals: Json) -> Json:
    return {"arm": arm, **totals} if slot == 1 else {"arm": arm, **totals, "position": slot}
