"""What happens to decisions, in the full detail that a policy learns from."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from policies.core.problem import Bools, Contexts, Floats, Ints


@dataclass(frozen=True)
class Changes:
    """Changes to decisions, in the order stored. Each array is (n,).

    A decision first counts as silent; feedback makes it answered, and may later revise its reward.
    """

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
    """What its silence counts as; NaN if silence teaches nothing."""
    counted: Floats
    """+1 when the decision starts to count, -1 when a silent one is voided, else 0."""
    before: Floats
    """The reward that it had; NaN if it had none."""
    after: Floats
    """The reward that it has now; NaN if it has none."""


@dataclass(frozen=True)
class Events(Changes):
    """In the order of the journal, on which the following of stalls depends."""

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
    """(n, K) or (1, K). Of restricted decisions as they start to count; of all, if the policy
    is not separable."""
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
        """Some of the rows, as a batch of their own."""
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
        first: Bools = np.isnan(self.before) & ~np.isnan(self.after)
        return first

    @cached_property
    def silenced(self) -> Floats:
        """+1 where a decision becomes silent, -1 where it stops being so."""
        return self.counted - self.first_answer

    @cached_property
    def starts_silence(self) -> Bools:
        """Where a decision starts to count, and its silence will count as a default."""
        starts: Bools = (self.counted > 0) & ~np.isnan(self.default)
        return starts
