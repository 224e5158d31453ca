"""How long feedback takes, and so how much an unanswered decision of a given age should count.

Let G(a) be the share of decisions that are answered by age a, and F(a) = G(a) / G(forever). An
unanswered decision of age a counts as the default reward with weight (F - G) / (1 - G). That weight
makes the mean over all decisions unbiased.
"""

from typing import NamedTuple

import numpy as np

from policies.core.problem import Floats
from policies.learning.events import Events

_EDGES = np.concatenate([[0.0], 0.001 * np.sqrt(2.0) ** np.arange(80)])
"""The edges of the histogram's bins, in seconds: from a millisecond to twenty years."""
_POOLED_ANSWERS = 10
"""An arm's delays are taken to be those of all arms until it has about this many of its own."""
_LEAST_AT_RISK = 0.05
"""No answer is scaled up as if fewer than this share of decisions were old enough to give it."""


class Ages(NamedTuple):
    """Groups of decisions, each spread evenly between two ages."""

    youngest: Floats
    oldest: Floats

    def past(self, low: Floats, high: Floats) -> Floats:
        """(groups, bins): the share of each group that is older than a delay from each bin."""
        width = (self.oldest - self.youngest)[:, None] + (high - low)
        ahead = self.oldest[:, None] - low + 1e-9
        return np.minimum(np.maximum(ahead / (width + 1e-9), 0.0), 1.0)


class Delays:
    """A histogram of the time from a decision to its first answer."""

    def __init__(self, arms: int) -> None:
        self.answers = np.zeros((arms, 1))
        """By arm and bin, up to the longest delay seen."""
        self.moments = np.zeros((3, 1))
        """By bin, for all arms together: the count, sum and sum of squares of the delays."""
        self.stalled, self.backlog = 0, np.zeros(1)
        """A stall held up the answers to decisions numbered below `stalled`. Such answers say
        nothing about the usual delays, so they are counted only in `backlog`, by bin."""
        self.excused = np.zeros(arms)
        """How many decisions of each arm are left out because of stalls."""

    def add(self, events: Events) -> None:
        if not len(first := events.first_answer.nonzero()[0]):
            return
        delay = events.heard[first] - events.time[first]
        bins = _EDGES[1:-1].searchsorted(delay, side="right")
        if (more := int(bins.max()) + 1 - self.answers.shape[1]) > 0:
            self.answers = np.pad(self.answers, ((0, 0), (0, more)))
            self.moments = np.pad(self.moments, ((0, 0), (0, more)))
            self.backlog = np.pad(self.backlog, (0, more))
        if self.stalled and (late := events.number[first] < self.stalled).any():
            np.add.at(self.backlog, bins[late], 1.0)
            first, bins, delay = first[~late], bins[~late], delay[~late]
        for power, sums in enumerate(self.moments):
            sums += np.bincount(bins, delay**power, len(sums))
        np.add.at(self.answers.reshape(-1), events.arm[first] * self.answers.shape[1] + bins, 1.0)

    def histogram(self) -> tuple[Floats, Floats]:
        """The upper edges of the bins, in seconds, and the answers in each."""
        return _EDGES[1 : self.answers.shape[1] + 1], self.answers.sum(axis=0) + self.backlog

    def weights(self, decisions: Floats, ages: Ages, unanswered: Ages, by_arm: bool) -> Floats:
        """The weight of each group of `unanswered`: K columns if `by_arm`, otherwise one.

        `decisions` counts all that were made, answered or not, for each group of `ages` and arm.
        """
        totals = self.answers.sum(axis=0)
        if not len(used := totals.nonzero()[0]):
            return np.ones((len(unanswered.oldest), len(self.answers) if by_arm else 1))
        # A bin's delays are taken to be spread evenly, with their mean and variance. Feedback with
        # a fixed delay fills little of a bin, and would otherwise seem overdue before it is due.
        mean, square = self.moments[1:, used] / self.moments[0, used]
        reach = np.sqrt(3 * np.maximum(square - mean * mean, 0.0))
        # G is flat beyond the oldest decision, so a bin ends there at the latest.
        high = np.minimum(np.clip(mean + reach, 0.0, _EDGES[used + 1]), ages.oldest.max())
        low = np.minimum(np.maximum(mean - reach, _EDGES[used]), high)
        at_risk = decisions.T @ ages.past(low, high)
        if self.excused.any():
            most = np.maximum(at_risk.max(axis=1, keepdims=True), 1.0)
            at_risk *= np.clip(1 - self.excused[:, None] / most, 0.0, 1.0)
        least = max(_LEAST_AT_RISK * (decisions.sum() - self.excused.sum()), 1.0)
        mass = (totals[used] / np.maximum(at_risk.sum(axis=0), least))[None]
        if by_arm:
            own = self.answers[:, used]
            level = (own.sum(axis=1, keepdims=True) + 1) / (at_risk @ mass.T + 1)
            borrowed = _POOLED_ANSWERS / mass.sum()
            mass = (own + borrowed * mass) / (at_risk + borrowed / level)
        ever = mass.sum(axis=1)
        elapsed = unanswered.past(low, high) @ mass.T / ever
        answered = elapsed * np.minimum(ever, 1.0)
        weights: Floats = (elapsed - answered) / np.maximum(1 - answered, 1e-9)
        return np.minimum(weights, 1.0)
