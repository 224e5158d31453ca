"""The stored form of a snapshot, and how one of an earlier format becomes today's."""

from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from policies.estimators import lifetime_lift
from policies.estimators.periods import NEARLY_ALL, UNAVAILABLE, Stage, Stages
from service.domain.stored_definition import Design
from service.state.experiment import Experiment
from service.store.format.records import FORMAT

Arrays = dict[str, NDArray[Any]]

_ARRAYS = ("experience", "evidence")
"""The parts that are named arrays."""


def pack(parts: Mapping[str, Any]) -> bytes:
    arrays = {
        part: {name: (a.dtype.str, a.shape, a.tobytes()) for name, a in parts[part].items()}
        for part in _ARRAYS
    }
    packed: bytes = msgpack.packb({"format": FORMAT, **parts, **arrays})
    return packed


def unpack(snapshot: bytes) -> dict[str, Any]:
    parts: dict[str, Any] = msgpack.unpackb(snapshot)
    for part in _ARRAYS:
        parts[part] = {
            name: np.frombuffer(data, dtype).reshape(shape).copy()
            for name, (dtype, shape, data) in parts[part].items()
        }
    if "format" not in parts:
        _from_format_1(parts)
    return parts


def _from_format_1(parts: dict[str, Any]) -> None:
    tallies, evidence = parts["tallies"], parts["evidence"]
    uncounted = tallies.pop("served", 0) - tallies.get("decisions", 0) - tallies.get("voided", 0)
    tallies["unconfirmed"] = max(uncounted, 0)
    experiment = Experiment(Design.model_validate_json(parts["design"]))
    evidence["stages"] = _stages_in(evidence, experiment).rows()
    evidence["final"] = lifetime_lift.lifts_to_rows([])
    ends = list(chain(*experiment.design.ranges.values()))
    parts["extent"] = min(ends), max(ends)


def _stages_in(evidence: Arrays, experiment: Experiment) -> Stages:
    """Format 1 had none, but its sums show the periods in which the control could not be served."""
    stages, (control, holdout) = Stages(), (experiment.mixing.control, experiment.mixing.holdout)
    if control is None or "arm.listed" not in evidence:
        return stages
    listed, traffic = evidence["arm.listed"][:, control], evidence["arm.served"].sum(axis=1)
    # A holdout is spoilt by getting another arm for long. A model allows for that.
    usable = listed >= NEARLY_ALL * traffic if holdout else listed > 0
    ends = [*evidence["starts"][1:].tolist(), int(evidence["counts"][0])]
    pairs = pairwise([*usable, experiment.available[control]])
    for end, (served, next_too) in zip(ends, pairs, strict=True):
        if served != next_too:
            column = control if served else UNAVAILABLE
            stages.end(Stage(column, holdout, experiment.problem.has_context), end)
    return stages
