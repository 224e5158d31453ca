"""A /choose request, checked against its experiment; and the form of its answer."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from policies.core.problem import Bools
from policies.core.sampler import Draws
from service.domain.decisions import ChooseRequest
from service.domain.errors import InvalidRequest, NoEligibleArm, UnitRequired
from service.domain.parsing import suggestion
from service.state.experiment import Experiment
from service.store.format.contexts import StoredContext
from service.store.format.items import CheckedItem

Slot = tuple[bytes, int, float, str]
"""A drawn arm: its record, its row, its probability, and the reason. Plain tuples are quickest."""

_REASONS = ("policy", "holdout")


class CheckedRequest:
    """A request in the experiment's own terms: arms as rows, and context as it is stored."""

    __slots__ = ("context", "count", "forced", "item", "mask", "request", "unknown")

    def __init__(self, experiment: Experiment, request: ChooseRequest, ignored: list[str]) -> None:
        """Adds the context keys and values that the definition lacks to `ignored`."""
        self.request, self.count = request, request.get("count") or 1
        self.forced: int | None = None
        self.mask: Bools | None = None
        """The eligible arms, if the request rules any out."""
        self.unknown: list[str] = []
        self.context: StoredContext | None = None
        if context := request.get("context"):
            self.context = experiment.contexts.store(context, ignored)
        self.item: CheckedItem | None = None
        if (item := request.get("item")) and experiment.price_rules:
            self.item = experiment.price_rules.codec.check(item, ignored)
            if self.count > 1:
                raise InvalidRequest("count: an item has one price; for several, use a batch.")
        elif item or experiment.price_rules:
            raise misplaced_item(experiment, '{"id": ..., "price": ...}')
        if (force := request.get("force")) is not None:
            self.forced = experiment.listed.get(force)
            if self.forced is None:
                hint = suggestion(force, experiment.listed)
                raise InvalidRequest(f"force: {force!r} is not one of the arms{hint}.")
            return
        if request.get("unit") is None and experiment.sticky_ms:
            raise UnitRequired(
                "unit: this experiment is sticky, so send the user or session as `unit`, "
                "or define it with sticky: 0."
            )
        if not experiment.any_available:
            raise NoEligibleArm("Every arm of this experiment is paused; resume one.")
        if (names := request.get("eligible")) is not None:
            self._restrict(experiment, names)

    def eligible(self, experiment: Experiment) -> Bools:
        return experiment.available if self.mask is None else self.mask

    def _restrict(self, experiment: Experiment, names: list[str]) -> None:
        rows = list(map(experiment.listed.get, names))
        if None in rows:
            self.unknown = list(dict.fromkeys(n for n in names if n not in experiment.listed))
            rows = [row for row in rows if row is not None]
        mask = np.zeros(len(experiment.arms), dtype=np.bool_)
        mask[np.array(rows, dtype=np.int64)] = True
        mask &= experiment.available
        if not mask.any():
            raise NoEligibleArm(
                "eligible: it names no available arm"
                + (f"; {self.unknown[0]!r}, for one, is unknown." if self.unknown else ".")
            )
        if np.count_nonzero(mask) < np.count_nonzero(experiment.available):
            self.mask = mask


def misplaced_item(experiment: Experiment, form: str) -> InvalidRequest:
    """For a request that has an item but is not for a catalogue, or the reverse."""
    if experiment.price_rules:
        return InvalidRequest(f"item: this experiment prices a catalogue, so send {form}.")
    return InvalidRequest("item: this experiment is not a catalogue; define it with `items`.")


def slots_of(drawn: Draws, records: list[bytes]) -> list[Slot]:
    rows, probabilities = drawn.arm.ravel().tolist(), drawn.probability.ravel().tolist()
    reasons = map(_REASONS.__getitem__, drawn.held_out.ravel().tolist())
    return list(zip(records, rows, probabilities, reasons, strict=True))


def slot_reply(
    experiment: Experiment, row: int, id_: str | None, probability: float, reason: str
) -> dict[str, Any]:
    reply = experiment.replies[row].copy()
    reply["decision_id"], reply["probability"], reply["reason"] = id_, probability, reason
    return reply


def decision_reply(
    checked: CheckedRequest, slots: Sequence[dict[str, Any]], expires: int = 0
) -> dict[str, Any]:
    reply = slots[0] if checked.request.get("count") is None else slots[0] | {"slate": slots}
    if expires:
        reply["expires_at"] = time_text(expires)
    if checked.request.get("eligible") is not None:
        reply["unknown"] = checked.unknown
    return reply


@lru_cache(maxsize=64)
def time_text(milliseconds: int) -> str:
    whole = datetime.fromtimestamp(milliseconds // 1000, UTC)
    return f"{whole:%Y-%m-%dT%H:%M:%S}.{milliseconds % 1000:03}Z"
