"""One version of an experiment, in the forms that serving and learning need."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic_core import to_json

from policies.core.problem import Bools, Contexts, Floats, Ints, Problem
from policies.core.sampler import Mixing
from policies.items.prices import ItemTerms, PriceSteps
from policies.items.table import FeatureKinds
from policies.learning.learner import shape_of
from policies.learning.windows import MOST_BUCKETS
from policies.stochastic.uniform import Uniform
from service.domain import limits
from service.domain.definition import Arm, Definition
from service.domain.errors import InvalidRequest, LimitExceeded
from service.domain.items import Rounding
from service.domain.outcomes import RewardRules
from service.domain.stored_definition import REMEMBERED_RANGES, StoredDefinition
from service.store.format.contexts import ContextCodec, StoredContext
from service.store.format.items import ItemCodec, Terms
from service.store.format.records import pack_terms, unpack_ids

_BUCKET_BYTES = 8 * 2**20
"""Each bucket is a copy of the state, so a large state gets fewer of them."""
_FEWEST_BUCKETS = 3


class PriceRules:
    """A catalogue's listed arms as price steps. A column is a place among those arms."""

    def __init__(self, definition: Definition, row_of: dict[str, int]) -> None:
        self.codec = ItemCodec(definition.items or {})
        names, rounding = [arm.name for arm in definition.arms], definition.rounding or Rounding()
        self.rows: Ints = np.array([row_of[name] for name in names])
        """By column."""
        self.idle = definition.sticky + definition.reward.window + limits.ITEM_IDLE_SECONDS
        """The seconds after its last decision at which an item is forgotten."""
        self.control = names.index(definition.control or "")
        self.mixing = Mixing(definition.explore, definition.holdout, self.control)
        multipliers = np.array([arm.multiplier for arm in definition.arms])
        self.steps = PriceSteps(multipliers, rounding.step, rounding.ending, self.control)

    def price_of(self, terms: Terms, arm: Arm) -> float:
        steps = PriceSteps(np.array([arm.multiplier]), self.steps.step, self.steps.ending)
        return float(steps.prices(ItemTerms(*np.array(terms)[:, None])).item())


class Experiment:
    """Everything that follows from a `StoredDefinition`, worked out once. It never changes.

    An arm has a name, which callers use; an id, which is stored; and a row in the state's tables.
    """

    def __init__(self, stored: StoredDefinition) -> None:
        self.stored = stored
        self.name = stored.name
        self.definition = definition = stored.definition
        self.reward = definition.reward
        self.policy = definition.policy if definition.items is None else Uniform()
        """The one that learns by arm. A catalogue learns by item, and only counts by arm."""
        self.arms = list(stored.arms().values())
        """By row, the removed ones too."""
        self.row_of = {arm.name: row for row, arm in enumerate(self.arms)}
        self.ids: Ints = np.array([member.id for member in stored.members.values()])
        self.row_of_id: dict[int, int] = {id_: row for row, id_ in enumerate(self.ids.tolist())}
        self.listed = {arm.name: self.row_of[arm.name] for arm in definition.arms}
        self.available = self.available_at(stored.version)
        self.any_available = bool(self.available.any())
        self.price_rules = None if definition.items is None else PriceRules(definition, self.row_of)
        priced_arms = definition.priced and not self.price_rules
        self.margins: Floats | None = (
            np.array([arm.margin for arm in self.arms]) if priced_arms else None
        )
        self.contexts = ContextCodec(definition.context)
        self.problem = self._problem()
        control = None if definition.control is None else self.row_of[definition.control]
        self.mixing = Mixing(definition.explore, definition.holdout, control)
        self.replies = [_reply(arm) for arm in self.arms]
        payloads = [arm.payload for arm in definition.arms if arm.payload is not None]
        self.payload_bytes = max(map(len, map(to_json, payloads)), default=0)
        self.prices = [(arm.price or 0.0, arm.unit_cost or 0.0) for arm in self.arms if priced_arms]
        # Plain attributes, since a pydantic model's are several times slower to read.
        self.version, self.tolerates_lag = stored.version, definition.policy.tolerates_lag
        self.priced = definition.priced
        self.uses_context = definition.policy.uses_context and bool(definition.context)
        self.needs_full_feedback = self.policy.needs_full_feedback
        self.sticky_ms = round(1000 * definition.sticky)
        reward, range_key = self.reward, next(reversed(stored.ranges))
        binary_for = self.policy.name if self.policy.needs_binary_rewards else None
        self.rules = RewardRules(
            reward.aggregate, reward.min, reward.max, reward.clip, range_key, binary_for
        )
        self.ranges: Floats = np.array(
            [stored.ranges.get(key, (-np.inf, np.inf)) for key in range(REMEMBERED_RANGES + 1)]
        )
        self.needs_details = (
            self.problem.has_context or definition.priced or not self.policy.separable
        )
        """Whether learning needs `ChangeDetails` for every decision."""
        self.state_bytes = self._state_bytes()
        buckets = min(max(_BUCKET_BYTES // self.state_bytes, _FEWEST_BUCKETS), MOST_BUCKETS)
        default = None if self.needs_full_feedback else reward.default
        window_ms = round(1000 * reward.window)
        self.terms = pack_terms(
            self.version, default, self.sticky_ms, window_ms, buckets, definition.confirm
        )

    @cached_property
    def json(self) -> str:
        return self.stored.model_dump_json()

    def available_at(self, version: int) -> Bools:
        return np.array([member.available_at(version) for member in self.stored.members.values()])

    def rows_of(self, ids: Ints) -> Ints:
        """-1 for an arm that is no longer remembered."""
        rows = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        return np.where(self.ids[rows] == ids, rows, -1)

    def mask_of(self, packed_ids: bytes) -> Bools:
        mask = np.zeros(len(self.ids) + 1, dtype=np.bool_)
        mask[self.rows_of(unpack_ids(packed_ids))] = True
        return mask[:-1]

    def context_arrays(self, stored: Sequence[StoredContext | None]) -> Contexts | None:
        """None if the policy does not use context."""
        return self.contexts.arrays(stored) if self.uses_context else None

    def prior(self) -> tuple[Floats, Floats] | None:
        if not any(arm.prior for arm in self.arms):
            return None
        pairs = np.array([(a.prior.count, a.prior.mean) if a.prior else (0, 0) for a in self.arms])
        return pairs[:, 0], pairs[:, 1]

    def _problem(self) -> Problem:
        contextual = self.policy.uses_context
        numbers, categories = self.contexts.kinds if contextual else FeatureKinds()
        return Problem(
            arms=len(self.arms),
            prices=None if self.margins is None else np.array([arm.price for arm in self.arms]),
            margins=self.margins,
            low=self.reward.min,
            high=self.reward.max,
            minimize=self.reward.goal == "minimize",
            features=self._features() if contextual else None,
            numbers=numbers,
            categories=categories,
            names=tuple(self.row_of),
            resolution=self.stored.resolution,
        )

    def _features(self) -> Floats | None:
        names = sorted({name for arm in self.definition.arms for name in arm.features or ()})
        if not names and not self.stored.described:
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
