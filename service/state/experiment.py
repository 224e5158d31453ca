"""One version of an experiment's design, in the forms that serving needs. It never changes."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from policies.core.problem import Bools, Floats, Ints, Problem
from policies.core.sampler import Mixing
from policies.learning.learner import shape_of
from policies.learning.windows import MOST_BUCKETS
from service.domain import limits
from service.domain.definition import Arm
from service.domain.errors import InvalidRequest, LimitExceeded
from service.domain.stored_definition import Design
from service.state.contexts import ContextCodec
from service.store.format.records import ANSWERED, RANGE_SHIFT, RANGES, TERMS, unpack_ids

_BUCKET_BYTES = 8 * 2**20
"""Each bucket is a copy of the state, so a large state gets fewer of them."""
_FEWEST_BUCKETS = 3


class Experiment:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.name = design.name
        self.definition = definition = design.definition
        self.policy, self.reward = definition.policy, definition.reward
        self.arms = list(design.arms().values())
        """By row, the removed ones too."""
        self.row_of = {arm.name: row for row, arm in enumerate(self.arms)}
        self.ids: Ints = np.array([member.id for member in design.members.values()])
        self.row_of_id: dict[int, int] = {id_: row for row, id_ in enumerate(self.ids.tolist())}
        self.listed = {arm.name: self.row_of[arm.name] for arm in definition.arms}
        self.available = self.available_at(design.version)
        self.any_available = bool(self.available.any())
        self.margins: Floats | None = (
            np.array([arm.margin for arm in self.arms]) if definition.priced else None
        )
        self.contexts = ContextCodec(definition.context)
        self.problem = self._problem()
        control = None if definition.control is None else self.row_of[definition.control]
        self.mixing = Mixing(definition.explore, definition.holdout, control)
        self.replies = [_reply(arm) for arm in self.arms]
        payloads = [arm.payload for arm in definition.arms if arm.payload is not None]
        self.payload_bytes = max(map(len, map(to_json, payloads)), default=0)
        self.prices = [(arm.price or 0.0, arm.unit_cost or 0.0) for arm in self.arms]
        self.default = None if self.policy.needs_full_feedback else self.reward.default
        # Plain attributes, since a pydantic model's are several times slower to read.
        self.version, self.aggregate = design.version, self.reward.aggregate
        self.tolerates_lag = self.policy.tolerates_lag
        self.needs_full_feedback = self.policy.needs_full_feedback
        self.needs_binary_rewards = self.policy.needs_binary_rewards
        self.sticky_ms = round(1000 * definition.sticky)
        self.range_flags = next(reversed(design.ranges)) << RANGE_SHIFT
        self._ranges = np.array(
            [design.ranges.get(i, (-np.inf, np.inf)) for i in range(RANGES + 1)]
        )
        self.needs_lessons = (
            self.problem.has_context or definition.priced or not self.policy.separable
        )
        """Whether learning needs more of a decision than its record."""
        self.state_bytes = self._state_bytes()
        buckets = min(max(_BUCKET_BYTES // self.state_bytes, _FEWEST_BUCKETS), MOST_BUCKETS)
        self._terms = TERMS.pack(
            *(b"", b"", design.version, math.nan if self.default is None else self.default),
            *(self.sticky_ms, round(1000 * self.reward.window), buckets, definition.confirm),
        )[8:]

    @cached_property
    def stored(self) -> str:
        return self.design.model_dump_json()

    def terms(self, epoch: bytes, token: bytes) -> bytes:
        return epoch + token + self._terms

    def available_at(self, version: int) -> Bools:
        return np.array([member.available_at(version) for member in self.design.members.values()])

    def rows_of(self, ids: Ints) -> Ints:
        """-1 for an arm that is no longer remembered."""
        rows = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        return np.where(self.ids[rows] == ids, rows, -1)

    def mask_of(self, packed_ids: bytes) -> Bools:
        mask = np.zeros(len(self.ids) + 1, dtype=np.bool_)
        mask[self.rows_of(unpack_ids(packed_ids))] = True
        return mask[:-1]

    def rewards_in(self, flags: NDArray[np.uint8], totals: Floats) -> Floats:
        """What cells count as: NaN if unanswered, else the total, held in range."""
        held = flags >> RANGE_SHIFT
        if held.any():
            totals = np.clip(totals, *self._ranges[held].T)
        return np.where(flags & ANSWERED, totals, np.nan)

    def prior(self) -> tuple[Floats, Floats] | None:
        if not any(arm.prior for arm in self.arms):
            return None
        pairs = np.array([(a.prior.count, a.prior.mean) if a.prior else (0, 0) for a in self.arms])
        return pairs[:, 0], pairs[:, 1]

    def _problem(self) -> Problem:
        contextual = self.policy.uses_context
        sizes = [codes and len(codes) for codes in self.contexts.categories.values()]
        return Problem(
            arms=len(self.arms),
            prices=None if self.margins is None else np.array([arm.price for arm in self.arms]),
            margins=self.margins,
            low=self.reward.min,
            high=self.reward.max,
            minimize=self.reward.goal == "minimize",
            features=self._features() if contextual else None,
            numbers=len(self.contexts.numbers) if contextual else 0,
            categories=tuple(size or None for size in sizes) if contextual else (),
            names=tuple(self.row_of),
            resolution=self.design.resolution,
        )

    def _features(self) -> Floats | None:
        names = sorted({name for arm in self.definition.arms for name in arm.features or ()})
        if not names and not self.design.described:
            return None
        return np.array(
            [[(a.features or {}).get(name, np.nan) for name in names] for a in self.arms]
        )

    def _state_bytes(self) -> int:
        try:
            tables = self.policy.tables(self.problem).values()
        except ValueError as error:
            raise InvalidRequest(f"policy: {error}") from None
        size = 8 * sum(math.prod(shape_of(table, 1, len(self.arms))) for table in tables)
        if (listed := size * len(self.listed) / len(self.arms)) > limits.STATE_BYTES:
            raise LimitExceeded(
                f"{self.policy.name} would keep {listed / 2**20:.1f} MiB for these arms and this "
                f"context, over the limit of {limits.STATE_BYTES >> 20} MiB; use fewer of either."
            )
        # So that a catalogue which fits can always be replaced by another.
        if size > 2 * limits.STATE_BYTES:
            raise LimitExceeded(
                f"arms: with {len(self.arms) - len(self.listed)} removed that may still get "
                "feedback, the state is over "
                f"{limits.STATE_BYTES >> 19} MiB. Try again once their windows have closed."
            )
        return size + 48 * len(self.arms)


def _reply(arm: Arm) -> dict[str, Any]:
    """A decision's fields in the order that they are sent, with those of its arm filled in."""
    blank = {"decision_id": None, "arm": arm.name, "probability": 1.0, "reason": "policy"}
    return blank | {"payload": arm.payload} | ({} if arm.price is None else {"price": arm.price})
