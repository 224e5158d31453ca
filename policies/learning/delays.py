"""How long feedback takes, and so how much a silence of a given age says.

With G(a) the share of decisions answered by age a, and F(a) = G(a) / G(forever), a silent decision
of age a will stay silent with probability (1 - G(forever)) / (1 - G(a)). It counts as the default
reward with weight (F - G) / (1 - G), which makes the weighted mean of all decisions unbiased.
"""

from dataclasses import dataclass

import numpy as np

from policies.core.problem import Floats, Ints

EDGES = np.concatenate([[0.0], 0.001 * np.sqrt(2.0) ** np.arange(80)])
"""Of the bins that delays are counted in, in seconds: from a millisecond to twenty years."""

_POOLED_ANSWERS = 10
"""An arm's delays are taken to be those of all arms until it has about this many of its own."""
_LEAST_AT_RISK = 0.05
"""No answer is scaled up as if fewer than this share of decisions were old enough to give it."""


def bins_of(delay: Floats) -> Ints:
    return EDGES[1:-1].searchsorted(delay, side="right")


def _spans(moments: Floats, bins: Ints) -> tuple[Floats, Floats]:
    """Where in these bins the delays lie: the even spread with their mean and variance.

    Feedback that takes a fixed time fills a small part of a bin. Spread over all of it, younger
    silence would count before any reward could have come, and look like a sudden fall.
    """
    mean, square = moments[1:, bins] / moments[0, bins]
    reach = np.sqrt(3 * np.maximum(square - mean * mean, 0.0))
    return np.maximum(mean - reach, EDGES[bins]), np.clip(mean + reach, 0.0, EDGES[bins + 1])


@dataclass(frozen=True)
class Ages:
    """Groups of decisions, each spread evenly between two ages."""

    youngest: Floats
    oldest: Floats

    def past(self, low: Floats, high: Floats) -> Floats:
        """(groups, bins): the share of each group that is older than a delay from each bin."""
        width = (self.oldest - self.youngest)[:, None] + (high - low)
        ahead = self.oldest[:, None] - low + 1e-9
        return np.minimum(np.maximum(ahead / (width + 1e-9), 0.0), 1.0)


def silence_weights(
    answers: Floats,
    moments: Floats,
    decisions: Floats,
    excused: Floats,
    ages: Ages,
    silent: Ages,
    by_arm: bool,
) -> Floats:
    """(groups of `silent`, K), or one column unless `by_arm`.

    `answers` is (K, bins), and `moments` (3, bins): see `Windows`.
    `decisions` is (groups of `ages`, K), answered or not, and each arm has `excused` too many.
    """
    totals = answers.sum(axis=0)
    used = totals.nonzero()[0]
    if not len(used):
        return np.ones((len(silent.oldest), len(answers) if by_arm else 1))
    # G is flat beyond the oldest decision, so a bin ends there at the latest.
    low, high = _spans(moments, used)
    high = np.minimum(high, ages.oldest.max())
    low = np.minimum(low, high)
    at_risk = decisions.T @ ages.past(low, high)
    if excused.any():
        most = np.maximum(at_risk.max(axis=1, keepdims=True), 1.0)
        at_risk *= np.clip(1 - excused[:, None] / most, 0.0, 1.0)
    least = max(_LEAST_AT_RISK * (decisions.sum() - excused.sum()), 1.0)
    mass = (totals[used] / np.maximum(at_risk.sum(axis=0), least))[None]
    if by_arm:
        own = answers[:, used]
        level = (own.sum(axis=1, keepdims=True) + 1) / (at_risk @ mass.T + 1)
        borrowed = _POOLED_ANSWERS / mass.sum()
        mass = (own + borrowed * mass) / (at_risk + borrowed / level)
    ever = mass.sum(axis=1)
    elapsed = silent.past(low, high) @ mass.T / ever
    answered = elapsed * np.minimum(ever, 1.0)
    weights: Floats = (elapsed - answered) / np.maximum(1 - answered, 1e-9)
    return np.minimum(weights, 1.0)
