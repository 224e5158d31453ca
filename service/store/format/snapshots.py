"""The stored form of a snapshot, and the migration from format 1."""

from itertools import chain, pairwise
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Floats
from policies.estimators import lifetime_lift
from policies.estimators.periods import NEARLY_ALL, UNAVAILABLE, Stage, Stages
from service.domain.stored_definition import StoredDefinition
from service.store.format.item_parts import PartId
from service.store.format.records import FORMAT

Arrays = dict[str, NDArray[Any]]


class Snapshot(NamedTuple):
    """An experiment's `State` as of one journal entry. The field names are stored."""

    design: str
    """The `StoredDefinition`, as JSON."""
    time: int
    made: int
    tallies: dict[str, int]
    experience: Arrays
    evidence: Arrays
    voided: Floats
    extent: tuple[float, float]
    catalogue: Arrays
    """What a catalogue's items share. Empty in other experiments, as is `item_lift`."""
    item_lift: Arrays
    last_part: PartId | None
    """The last of the stored parts that hold the items as of this snapshot."""

    def pack(self) -> bytes:
        parts = {"format": FORMAT, **self._asdict(), "voided": self.voided.tobytes()}
        for part in _NAMED_ARRAYS:
            parts[part] = {n: (a.dtype.str, a.shape, a.tobytes()) for n, a in parts[part].items()}
        packed: bytes = msgpack.packb(parts)
        return packed

    @classmethod
    def unpack(cls, stored: bytes) -> "Snapshot":
        parts: dict[str, Any] = msgpack.unpackb(stored)
        for part in _NAMED_ARRAYS:
            parts[part] = {
                name: np.frombuffer(data, dtype).reshape(shape).copy()
                for name, (dtype, shape, data) in parts.get(part, {}).items()
            }
        if parts.pop("format", 1) == 1:
            _migrate_from_format_1(parts)
        parts |= {"voided": np.frombuffer(parts["voided"]).copy(), "extent": tuple(parts["extent"])}
        last_part = parts.pop("last_part", None)
        return cls(**parts, last_part=last_part and PartId(*last_part))


_NAMED_ARRAYS = ("experience", "evidence", "catalogue", "item_lift")


def _migrate_from_format_1(parts: dict[str, Any]) -> None:
    tallies, evidence = parts["tallies"], parts["evidence"]
    uncounted = tallies.pop("served", 0) - tallies.get("decisions", 0) - tallies.get("voided", 0)
    tallies["unconfirmed"] = max(uncounted, 0)
    stored = StoredDefinition.model_validate_json(parts["design"])
    evidence["stages"] = _stages_in(evidence, stored).rows()
    evidence["final"] = lifetime_lift.lifts_to_rows([])
    ends = list(chain(*stored.ranges.values()))
    parts["extent"] = min(ends), max(ends)


def _stages_in(evidence: Arrays, stored: StoredDefinition) -> Stages:
    """Format 1 had no stages, but its sums show the periods in which the control was missing."""
    stages, definition = Stages(), stored.definition
    if definition.control is None or "arm.listed" not in evidence:
        return stages
    control, holdout = list(stored.members).index(definition.control), definition.holdout
    contextual = definition.policy.uses_context and bool(definition.context)
    listed, traffic = evidence["arm.listed"][:, control], evidence["arm.served"].sum(axis=1)
    # A holdout needs the control throughout a period. A model needs it for only part of one.
    usable = listed >= NEARLY_ALL * traffic if holdout else listed > 0
    available_now = stored.members[definition.control].available_at(stored.version)
    ends = [*evidence["starts"][1:].tolist(), int(evidence["counts"][0])]
    for end, (served, next_too) in zip(ends, pairwise([*usable, available_now]), strict=True):
        if served != next_too:
            stages.end(Stage(control if served else UNAVAILABLE, holdout, contextual), end)
    return stages
