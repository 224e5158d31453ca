"""What happens to decisions: they are made, answered, revised and voided."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from policies.core.base import Policy
from policies.core.problem import Bools, Contexts, Floats, Ints, Observations


@dataclass(frozen=True)
class Changes:
    """What the estimators need to know of a batch of events. Each array is (n,)."""

    number: Ints
    """The decision's place in the experiment's traffic, from 0."""
    time: Floats
    """When the decision was made, in seconds since 1970."""
    arm: Ints
    probability: Floats
    least: Floats
    """The least probability that any eligible arm had."""
    restricted: Bools
    """Whether the request, or the slots above, ruled some available arms out."""
    held_out: Bools
    position: Ints
    """The slot in its slate, from 0."""
    margin: Floats
    """Price less unit cost at the decision's time; 1 without prices."""
    default: Floats
    """The reward that it counts as while unanswered; NaN if it does not count until answered."""
    counted: Floats
    """+1 when the decision starts to count, -1 when an unanswered one is voided, else 0."""
    before: Floats
    after: Floats
    """Its reward before and after the event, in the caller's units; NaN if it has none."""


@dataclass(frozen=True)
class Events(Changes):
    """A batch of events in full detail. They are in the journal's order, which stalls depend on."""

    created: Bools
    """The event is the making of the decision. Such events come in order of their numbers."""
    heard: Floats
    """When the event arrived."""
    deadline: Floats
    bucket: Floats
    """See `policies.learning.windows.bucket_of`."""
    note: Floats
    exposure: Floats
    """What the decision's slot was thought to multiply rewards by."""
    eligible: Bools | None = None
    """(n, K) or (1, K). Given for restricted decisions as they start to count, and for every event
    if the policy is not separable."""
    contexts: Contexts | None = None
    rewards: Floats | None = None
    """Full feedback: a row of K for each event in `full`, NaN where not eligible."""
    full: Bools | None = None
    with_control: Bools | bool = True
    """False where the request ruled the control out."""
    unconfirmed: int = 0
    """The change in the number of decisions that wait to be reported shown."""

    def take(self, rows: Bools) -> Changes:
        return Changes(**{each.name: getattr(self, each.name)[rows] for each in fields(Changes)})

    def part(self, rows: Ints) -> "Events":
        part: dict[str, Any] = {
            each.name: column[rows]
            for each in fields(self)
            if isinstance(column := getattr(self, each.name), np.ndarray)
            and len(column) == len(self.created)
        }
        if self.rewards is not None and self.full is not None:
            part["rewards"] = self.rewards[self.full.cumsum()[rows][part["full"]] - 1]
        return replace(self, **part, contexts=self.contexts and self.contexts.take(rows))

    @cached_property
    def first_answer(self) -> Bools:
        return np.isnan(self.before) & ~np.isnan(self.after)

    @cached_property
    def unanswered_change(self) -> Floats:
        """+1 where a decision starts to count as unanswered, and -1 where it stops."""
        return self.counted - self.first_answer

    def counted_rewards(self) -> tuple[Floats, Floats]:
        """What each decision counts as before and after its event. NaN where it does not count."""
        before = np.where(np.isnan(self.before), self.default, self.before)
        after = np.where(np.isnan(self.after), self.default, self.after)
        # An event that leaves a decision unanswered, and no more or less counted, changes nothing.
        idle = (self.counted == 0) & np.isnan(self.after)
        before[(self.counted > 0) | idle], after[(self.counted < 0) | idle] = np.nan, np.nan
        return before, after

    def updates(self, layer: Ints, first_new: int) -> tuple[Ints, Ints, Floats, Floats]:
        """The rewards to add or subtract: for each, its event's row, a layer, a weight and a value.

        A default goes to its decision's `layer`, and a real reward to layer 0. Decisions numbered
        from `first_new` were made in this batch. Full feedback is left out.
        """
        # A default that would be added and subtracted within this batch is never added.
        default, new = self.unanswered_change.copy(), self.number >= first_new
        net = np.bincount(self.number[new] - first_new, default[new])
        default[new] = 0
        default[self.created] = net[self.number[self.created] - first_new]
        after = self.after if self.full is None else np.where(self.full, np.nan, self.after)
        count = len(layer)
        reward = np.concatenate([self.default, self.before, after])
        weight = np.concatenate([default, np.full(count, -1.0), np.ones(count)])
        picked = (~np.isnan(reward) & (weight != 0)).nonzero()[0]
        rows = picked % count
        return rows, np.where(picked < count, layer[rows], 0), weight[picked], reward[picked]

    def observations(
        self, rows: Ints, layer: Ints, weight: Floats, reward: Floats, made: int, policy: Policy
    ) -> Observations:
        """These rows with rescaled rewards, as the policy sees them after `made` decisions."""
        eligible = None if policy.separable else self.eligible
        return Observations(
            layer=layer,
            arm=self.arm[rows],
            reward=reward,
            square=reward * reward,
            weight=weight,
            probability=self.probability[rows],
            note=self.note[rows],
            age=(made - 1 - self.number[rows]).astype(np.float64),
            eligible=eligible[rows] if eligible is not None and len(eligible) > 1 else eligible,
            contexts=self.contexts and self.contexts.take(rows),
        )
